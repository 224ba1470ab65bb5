package link

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"testing"
)

const headerBytes = 48

// serve reads requests, each a header with a length and that many bytes, and answers with the header.
func serve(k *Link) error {
	header, payload, list := make([]byte, headerBytes), make([]byte, 1<<20), make([][]byte, 1)
	k.Hold(payload)
	defer k.Release(payload)
	move := func(call func([][]byte) error, b []byte) error { list[0] = b; return call(list) }
	for {
		err := move(k.Read, header)
		if err == nil {
			err = move(k.Read, payload[:binary.LittleEndian.Uint32(header)])
		}
		if err == nil {
			err = move(k.Write, header)
		}
		if err != nil {
			return err
		}
	}
}

// newRequester returns a function that makes one request of serve, and waits for its answer.
func newRequester(t testing.TB, k *Link, nbytes int) func() error {
	answers := make(chan error, 1)
	go func() {
		defer close(answers)
		for answer, list := make([]byte, headerBytes), make([][]byte, 1); k.Err() == nil; {
			list[0] = answer
			answers <- k.Read(list)
		}
	}()
	t.Cleanup(func() {
		k.Break(nil)
		for range answers { //nolint:revive // only their end matters
		}
	})
	header, payload, list := make([]byte, headerBytes), noise(0, nbytes), make([][]byte, 2)
	binary.LittleEndian.PutUint32(header, uint32(nbytes))
	k.Hold(payload)
	return func() error {
		list[0], list[1] = header, payload
		if err := k.Write(list); err != nil {
			return err
		}
		return cmp.Or(<-answers, k.Err())
	}
}

// BenchmarkRequest has one request in flight to another process. As in an endpoint, a goroutine of its
// own reads the answers.
func BenchmarkRequest(b *testing.B) {
	for _, kind := range []Kind{Unix, TCP, UCX} {
		for _, nbytes := range []int{0, 64 << 10, 1 << 20} {
			b.Run(fmt.Sprintf("%v/%dKiB", kind, nbytes>>10), func(b *testing.B) {
				if kind == UCX {
					needUCX(b)
				}
				p, k := meetPeer(b, kind)
				p.order("serve")
				request := newRequester(b, k, nbytes)
				b.SetBytes(int64(nbytes))
				for b.Loop() {
					if err := request(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
