package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"
)

const filesAtOnce = 250 // the kernel takes 253

var (
	errNotUnix = errors.New("descriptors pass only over a Unix link")
	errNoRoom  = errors.New("this process cannot open so many files; raise its limit (ulimit -n)")
)

// SendFiles passes any number of descriptors over a Unix link, beside the stream. They stay open.
// A failure breaks the link, since the peer may be waiting for them.
func (k *Link) SendFiles(fds []int) error {
	if k.files == nil {
		return errNotUnix
	}
	k.sending.Lock()
	defer k.sending.Unlock()
	err := sendFiles(k.files, fds)
	if errors.Is(err, unix.EBADF) || errors.Is(err, unix.ETOOMANYREFS) {
		k.Break(fmt.Errorf("could not be passed %d descriptors (check ulimit -n): %w", len(fds), err))
	}
	return k.explain(err)
}

// ReceiveFiles takes the descriptors of the peer's next SendFiles, which has returned or is under way.
// If they are too many for this process, or not count, they are dropped and the link lives on.
func (k *Link) ReceiveFiles(count int) ([]int, error) {
	if k.files == nil {
		return nil, errNotUnix
	}
	k.receiving.Lock()
	defer k.receiving.Unlock()
	fds, err := receiveFiles(k.files)
	switch {
	case errors.Is(err, errNoRoom):
		return nil, err
	case err != nil:
		return nil, k.explain(err)
	case len(fds) != count:
		closeAll(fds)
		return nil, fmt.Errorf("the peer passed %d descriptors, not %d", len(fds), count)
	}
	return fds, nil
}

// sendFiles sends batches, each on a word that counts the descriptors still to come after it.
func sendFiles(conn *net.UnixConn, fds []int) error {
	for {
		batch := fds[:min(len(fds), filesAtOnce)]
		fds = fds[len(batch):]
		var rights []byte
		if len(batch) > 0 {
			rights = unix.UnixRights(batch...)
		}
		if _, _, err := conn.WriteMsgUnix(binary.LittleEndian.AppendUint32(nil, uint32(len(fds))), rights, nil); err != nil || len(fds) == 0 {
			return err
		}
	}
}

func receiveFiles(conn *net.UnixConn) (fds []int, err error) {
	word, rights := make([]byte, 4), make([]byte, unix.CmsgSpace(4*filesAtOnce))
	for more := true; more; more = binary.LittleEndian.Uint32(word) > 0 {
		n, rightsBytes, flags, _, readErr := conn.ReadMsgUnix(word, rights)
		messages, _ := unix.ParseSocketControlMessage(rights[:rightsBytes]) // the kernel wrote them
		for i := range messages {
			batch, _ := unix.ParseUnixRights(&messages[i])
			fds = append(fds, batch...)
		}
		if readErr != nil || n < len(word) {
			if err = readErr; err == nil {
				err = io.ErrUnexpectedEOF
			}
			break
		}
		if flags&unix.MSG_CTRUNC != 0 {
			err = errNoRoom
		}
	}
	if err != nil {
		closeAll(fds)
		return nil, err
	}
	return fds, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
