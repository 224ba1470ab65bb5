package p2p

import (
	"fmt"

	"github.com/tutti/tutti"
)

// ErrClosed matches the error of a call on an endpoint, region, connection or prepared transfer that this side has closed.
// Such an error matches [tutti.ErrClosed] too.
var ErrClosed error = closedError{}

type closedError struct{}

func (closedError) Error() string { return "tutti: p2p: closed" }
func (closedError) Unwrap() error { return tutti.ErrClosed }

func closed(what string) error { return fmt.Errorf("%w: the %s", ErrClosed, what) }

// A PeerError reports that a peer has died, left or cannot be reached, or could not do its part.
type PeerError struct {
	Peer Peer // zero if no connection was made
	Err  error
}

func (e *PeerError) Error() string {
	if e.Peer == (Peer{}) {
		return fmt.Sprintf("tutti: p2p: cannot connect: %v; check that the metadata is the peer's latest", e.Err)
	}
	return fmt.Sprintf("tutti: p2p: peer %v %v", e.Peer, e.Err)
}

func (e *PeerError) Unwrap() error { return e.Err }

// A TokenError reports a token that its peer has revoked, or never gave out.
type TokenError struct {
	Peer    Peer
	Problem string
}

func (e *TokenError) Error() string {
	return fmt.Sprintf("tutti: p2p: peer %v refuses a token: %s; ask it for a new one", e.Peer, e.Problem)
}

// The problems of a token.
const (
	revoked  = "it has been revoked"
	forged   = "it is not one that was advertised"
	cutShort = "it was revoked in mid-transfer, so part of the data has moved"
	foreign  = "it is from another endpoint, or from before a restart"
)

// A FallbackError reports a slower path that [WithoutFallback] forbids.
type FallbackError struct {
	Peer Peer
	Path Path
}

func (e *FallbackError) Error() string {
	return fmt.Sprintf("tutti: p2p: the path to peer %v would fall back to %v; remove the cause, or allow fall-backs", e.Peer, e.Path)
}

func refuse(op, remedy, format string, args ...any) error {
	return &tutti.ArgumentError{Op: "p2p." + op, Problem: fmt.Sprintf(format, args...), Remedy: remedy}
}
