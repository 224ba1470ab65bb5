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

// answerReader returns a function that reads the next answer of serve.
func answerReader(k *Link) func() error {
	answer, list := make([]byte, headerBytes), make([][]byte, 1)
	return func() error { list[0] = answer; return k.Read(list) }
}

// relayed is answerReader through another goroutine.
func relayed(t testing.TB, k *Link) func() error {
	answers, read := make(chan error, 1), answerReader(k)
	go func() {
		defer close(answers)
		for k.Err() == nil {
			answers <- read()
		}
	}()
	t.Cleanup(func() {
		k.Break(nil)
		for range answers { //nolint:revive // only their end matters
		}
	})
	return func() error { return cmp.Or(<-answers, k.Err()) }
}

// newRequester returns a function that makes one request of serve, and waits for its answer.
func newRequester(k *Link, nbytes int, answer func() error) func() error {
	header, payload, list := make([]byte, headerBytes), noise(0, nbytes), make([][]byte, 2)
	binary.LittleEndian.PutUint32(header, uint32(nbytes))
	k.Hold(payload)
	return func() error {
		list[0], list[1] = header, payload
		if err := k.Write(list); err != nil {
			return err
		}
		return answer()
	}
}

// BenchmarkRequest has one request in flight to another process. The requester reads the answer itself,
// or sleeps until another goroutine has.
func BenchmarkRequest(b *testing.B) {
	for _, kind := range []Kind{Unix, TCP, UCX} {
		for _, nbytes := range []int{64 << 10, 1 << 20} {
			for _, reader := range []string{"itself", "another"} {
				b.Run(fmt.Sprintf("%v/%dKiB/%s", kind, nbytes>>10, reader), func(b *testing.B) {
					if kind == UCX {
						needUCX(b)
					}
					p, k := meetPeer(b, kind)
					p.order("serve")
					answer := answerReader(k)
					if reader == "another" {
						answer = relayed(b, k)
					}
					request := newRequester(k, nbytes, answer)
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
}
