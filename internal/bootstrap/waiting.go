package bootstrap

import (
	"fmt"
	"net"
)

// A replacement that has not been admitted when its job ends would wait for the whole timeout. So it
// holds a socket while it waits, by which the launcher can tell it from one that is at work.

func waitingAddress(job, secret string, rank int) *net.UnixAddr {
	name := socketName(derive("socket of replacement", fmt.Appendf(nil, "%q %q %d", job, secret, rank)))
	return &net.UnixAddr{Net: "unixgram", Name: name.String()}
}

// ShowWaiting makes IsWaiting true of a rank until stop is called. job and secret are the values of
// TUTTI_JOB and TUTTI_SECRET.
func ShowWaiting(job, secret string, rank int) (stop func()) {
	conn, err := net.ListenUnixgram("unixgram", waitingAddress(job, secret, rank))
	if err != nil { // the launcher then waits for the join's timeout
		return func() {}
	}
	return func() { _ = conn.Close() }
}

// IsWaiting reports whether a replacement is waiting to join.
func IsWaiting(job, secret string, rank int) bool {
	conn, err := net.DialUnix("unixgram", nil, waitingAddress(job, secret, rank))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
