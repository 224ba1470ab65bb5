package host

import (
	"testing"

	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/shm"
)

func FuzzHeadersFromOtherHosts(f *testing.F) {
	for kind := range uint8(creditOnly + 1) {
		header := encodeFar(shm.Envelope{Kind: kind, Type: uint8(dtype.Int32), Count: 2, ID: 9}, 1)
		f.Add(header[:], 0)
		f.Add(header[:], 8)
	}
	f.Fuzz(func(t *testing.T, raw []byte, nbytes int) {
		const room = 16
		var header transport.Header
		copy(header[:], raw)
		e, _ := decodeFar(&header)
		l := link{offered: []*transfer{{id: 9}}, filling: []*transfer{{rest: block{nbytes: room}}}}
		if nbytes < 0 || !l.expects(&e, nbytes) {
			return
		}
		fits := map[uint8]bool{
			whole: nbytes <= transport.EagerBytes && uint64(nbytes) >= e.Count, offer: nbytes == 0, creditOnly: nbytes == 0,
			accept: e.ID == 9, data: nbytes <= room,
		}
		if !fits[e.Kind] {
			t.Errorf("%+v with %d bytes passed", e, nbytes)
		}
	})
}
