package link

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/transport/shm"
)

func TestEachMessageGoesOnceToTheReaderOrToOneInItsStead(t *testing.T) {
	for _, kind := range []Kind{Unix, TCP} {
		a, b := pair(t, kind)
		if b.ReadInstead(2, nil, nil) {
			t.Fatal("a link without a waiting reader was lent")
		}
		head, read := make([]byte, 2), make(chan error, 1)
		go func() { read <- b.ReadHead([][]byte{head}) }()

		var taken []string
		take := func(message []byte) bool {
			wanted := message[0] == 'y'
			if wanted {
				taken = append(taken, string(message))
			}
			return wanted
		}
		// The messages are sent during the loan, or the reader might be first.
		sent := false
		sendOnce := func() bool {
			if !sent {
				sent = a.Write([][]byte{[]byte("y1y2n3y4")}) == nil
				awaitBytes(t, b)
			}
			return false
		}
		for !b.ReadInstead(2, take, sendOnce) {
			runtime.Gosched()
		}
		rest := make([]byte, 2)
		errs := []error{<-read, b.Read([][]byte{rest})}
		ranktest.Equal(t, "who got what", []any{taken, string(head), string(rest), errs, b.Moved()},
			[]any{[]string{"y1", "y2"}, "n3", "y4", []error{nil, nil}, uint64(8)})
	}
}

func awaitBytes(t *testing.T, k *Link) {
	if n, err := shm.Poll([]unix.PollFd{{Fd: int32(k.stream.(*socket).fd), Events: unix.POLLIN}}, time.Minute); n != 1 {
		t.Fatal("no bytes came:", err)
	}
}
