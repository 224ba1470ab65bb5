package link

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"time"
)

// A lifeline is a Unix or a TCP connection.
type lifeline interface {
	net.Conn
	syscall.Conn
	CloseRead() error
	CloseWrite() error
}

// After the handshake a lifeline carries notices, which start with one of these bytes.
const (
	beat    = 'b'
	end     = 'e' // then the bytes written (8), the reason's length (2) and the reason, if there is one
	goodbye = 'g' // the sender has left
)

const maxReason = 1000

var errGarbled = fmt.Errorf("%w: it sent something that is not of this protocol", ErrBroken)

func endNotice(reason error, written uint64) []byte {
	var text string
	if !errors.Is(reason, ErrDropped) {
		text = cmp.Or(reason.Error(), "no reason")
		text = text[:min(len(text), maxReason)]
	}
	notice := binary.LittleEndian.AppendUint64([]byte{end}, written)
	return append(binary.LittleEndian.AppendUint16(notice, uint16(len(text))), text...)
}

func readEnd(r io.Reader) (*ending, error) {
	var head struct {
		Written uint64
		Length  uint16
	}
	if err := binary.Read(r, binary.LittleEndian, &head); err != nil {
		return nil, err
	}
	text := make([]byte, head.Length)
	if _, err := io.ReadFull(r, text); err != nil {
		return nil, err
	}
	if len(text) == 0 {
		return &ending{err: ErrClosed, written: head.Written}, nil
	}
	return &ending{err: fmt.Errorf("%w: %s", ErrBroken, strings.ToValidUTF8(string(text), "")), written: head.Written}, nil
}

// tell needs k.telling. Notices are too few to fill the socket, and its failure shows in listen.
func (k *Link) tell(notice []byte) {
	_ = k.lifeline.SetWriteDeadline(time.Now().Add(linger))
	_, _ = k.lifeline.Write(notice)
}

// watch starts the goroutines that end a link. Each side has its own limit on silence, or 0 for none.
func (k *Link) watch(ourLimit, theirLimit time.Duration) {
	k.watchers.Go(func() {
		err := k.listen(ourLimit)
		k.deaf.Store(true)
		k.end(&ending{err: err})
		if k.Kind == Unix && (errors.Is(err, ErrClosed) || k.process.awaitEnd(k.closing)) {
			close(k.gone)
		}
	})
	if k.process.watchable() {
		k.watchers.Go(func() {
			k.process.awaitAbsence(k.closing)
			_ = k.lifeline.CloseRead() // listen then reads the peer's last words, and the end
		})
	}
	if theirLimit > 0 {
		k.watchers.Go(func() { k.beat(max(theirLimit/8, time.Millisecond)) })
	}
}

func (k *Link) beat(period time.Duration) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for notice := []byte{beat}; ; {
		select {
		case <-k.ended:
			return
		case <-ticker.C:
			k.telling.Lock()
			k.tell(notice)
			k.telling.Unlock()
		}
	}
}

// listen reads notices until there can be no more, and returns why: ErrClosed only after a goodbye.
func (k *Link) listen(limit time.Duration) error {
	for kind := make([]byte, 1); ; {
		err := k.hear(kind, limit)
		if err == nil {
			switch kind[0] {
			case beat:
			case goodbye:
				return ErrClosed
			case end:
				var e *ending
				if e, err = readEnd(k.lifeline); err == nil {
					k.deaf.Store(true)
					k.end(e)
				}
			default:
				return errGarbled
			}
		}
		switch {
		case err == nil:
		case errors.Is(err, os.ErrDeadlineExceeded):
			return fmt.Errorf("%w: it has been silent for %v (TUTTI_HEARTBEAT_TIMEOUT)", ErrLost, limit)
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
			return ErrDied
		default:
			return fmt.Errorf("%w: %w", ErrLost, err)
		}
	}
}

// hear waits in two parts, since a deadline that passes while this process is paused says nothing of the peer.
func (k *Link) hear(into []byte, limit time.Duration) (err error) {
	last := min(limit/8, 100*time.Millisecond)
	for _, part := range [...]time.Duration{limit - last, last} {
		if limit > 0 {
			_ = k.lifeline.SetReadDeadline(time.Now().Add(part)) // if it is closed, the read fails too
		}
		if _, err = k.lifeline.Read(into); !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return err
}

// explain turns a stream's error into the link's. The lifeline knows more than "connection reset", and
// may be a moment behind.
func (k *Link) explain(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, syscall.EFAULT) {
		k.Break(fmt.Errorf("a buffer is not accessible memory: %w", err))
	}
	select {
	case <-k.ended:
	case <-time.After(linger / 2):
		k.Break(fmt.Errorf("%w: %w", ErrLost, err))
		<-k.ended
	}
	return k.Err()
}
