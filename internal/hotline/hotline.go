// Package hotline lets a rank tell `tutti run` of a fault. A rank whose streams stay held after a
// fault hangs instead of exiting, and one that runs PyTorch takes seconds to exit, so the launcher
// would otherwise learn of it late or never. A rank also deposits its flight recorder there.
//
// A report is one datagram to an abstract Unix socket. Ranks work out its name from their
// environment, which survives wrapper scripts as an inherited descriptor would not.
package hotline

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/fault"
)

const (
	// sendLimit bounds the wait for a launcher that has stopped reading.
	sendLimit = 250 * time.Millisecond
	// rankBytes is the size of the sender's rank, which comes before the encoded fault.
	rankBytes = 4
)

// address hashes the secret, because every user can list the names of sockets.
func address(job, secret string) *net.UnixAddr {
	digest := sha256.Sum256(fmt.Appendf(nil, "hotline %q %q", job, secret))
	return &net.UnixAddr{Net: "unixgram", Name: fmt.Sprintf("@tutti/hotline/%x", digest[:16])}
}

// Report tells the launcher of a job that rank has met err. The arguments are the values of
// TUTTI_JOB, TUTTI_SECRET and RANK. Without a launcher it does nothing. Once it has returned, the
// report no longer depends on this process.
func Report(job, secret string, rank int, err error) {
	if job == "" || err == nil {
		return
	}
	_ = send(address(job, secret), append(binary.LittleEndian.AppendUint32(nil, uint32(rank)), fault.Encode(err, rank)...), nil)
}

func send(to *net.UnixAddr, datagram, control []byte) error {
	conn, err := net.DialUnix("unixgram", nil, to)
	if err != nil {
		return err
	}
	defer conn.Close() //nolint:errcheck // a datagram is sent whole or not at all
	_ = conn.SetWriteDeadline(time.Now().Add(sendLimit))
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	// Package net refuses control messages on a datagram socket that is connected.
	waitErr := raw.Write(func(fd uintptr) bool {
		err = unix.Sendmsg(int(fd), datagram, control, nil, 0)
		return !errors.Is(err, unix.EAGAIN)
	})
	return errors.Join(waitErr, err)
}
