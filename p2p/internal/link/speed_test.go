package link

import (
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
func newRequester(k *Link, nbytes int) func() error {
	header, payload, list := make([]byte, headerBytes), noise(0, nbytes), make([][]byte, 2)
	binary.LittleEndian.PutUint32(header, uint32(nbytes))
	k.Hold(payload)
	return func() error {
		list[0], list[1] = header, payload
		if err := k.Write(list); err != nil {
			return err
		}
		list[0] = header
		return k.Read(list[:1])
	}
}

// BenchmarkRequest has one request in flight to another process.
func BenchmarkRequest(b *testing.B) {
	for _, kind := range []Kind{Unix, TCP, UCX} {
		for _, nbytes := range []int{0, 64 << 10, 1 << 20} {
			b.Run(fmt.Sprintf("%v/%dKiB", kind, nbytes>>10), func(b *testing.B) {
				if kind == UCX {
					needUCX(b)
				}
				p, k := meetPeer(b, kind)
				p.order("serve")
				request := newRequester(k, nbytes)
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
