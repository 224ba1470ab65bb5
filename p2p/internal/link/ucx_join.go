package link

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/ucx"
)

// A progress is what one side tells the other after each step of starting UCX.
type progress struct {
	Gate    netip.AddrPort
	Problem string
	OverTCP bool
}

// tryUCX gives the link a UCX stream if both sides ask for that and it works. Otherwise, if either
// asks, it notes on both sides why not.
func (h *handshake) tryUCX() error {
	k := h.link
	fallBack := func(why string) { k.Reason, k.Fallback = k.Reason+", and "+why, true }
	if h.ours.UCX != h.theirs.UCX {
		fallBack("only one of the two has TUTTI_TRANSPORT=ucx")
	}
	if !h.ours.UCX || !h.theirs.UCX {
		return nil
	}
	s := &ucxStream{link: k}
	var ours, theirs progress
	for _, step := range []func() error{
		func() (err error) { ours.Gate, err = h.openUCX(s); return err },
		func() error { err := h.probeUCX(s, theirs.Gate); ours.OverTCP = s.network.OverTCP(); return err },
	} {
		if err := step(); err != nil {
			ours.Problem = fmt.Sprintf("%.1000v", err)
			s.close(0) // which ends the peer's probe
		}
		err := h.exchange(ours, &theirs)
		switch {
		case err != nil:
		case ours.Problem != "":
			fallBack("UCX failed on this side: " + ours.Problem)
		case theirs.Problem != "":
			fallBack("UCX failed on the peer's side: " + theirs.Problem)
		default:
			continue
		}
		s.close(0)
		return err
	}
	if k.Kind, k.stream = UCX, s; ours.OverTCP || theirs.OverTCP {
		fallBack("UCX has no path to it but TCP")
	} else {
		k.Reason += ", and TUTTI_TRANSPORT is ucx"
	}
	return nil
}

// rank is this side's in the link's own network of two, and the number of the lane that it writes to.
func (h *handshake) rank() int {
	if h.calling {
		return 0
	}
	return 1
}

func (h *handshake) openUCX(s *ucxStream) (at netip.AddrPort, err error) {
	l := h.listener
	if l.gate == nil {
		return at, fmt.Errorf("it listens on no network")
	}
	if s.gate, err = gate.Listen(l.on); err != nil {
		return at, err
	}
	if s.network, err = ucx.New(s.gate, h.rank(), 2, ucx.Config{Library: l.cfg.UCXLibrary, DialTimeout: l.limit, Log: l.cfg.Log}); err != nil {
		return at, err
	}
	s.peer = 1 - h.rank()
	s.out.Lane, s.in.Lane = s.network.Lane(h.rank()), s.network.Lane(s.peer)
	return s.gate.Address(), nil
}

// probeUCX sends a byte each way, so that a missing path shows now.
func (h *handshake) probeUCX(s *ucxStream, peer netip.AddrPort) error {
	gates, tickets := []netip.AddrPort{s.gate.Address(), peer}, [][]byte{h.ours.Ticket[:], h.theirs.Ticket[:]}
	if !h.calling {
		slices.Reverse(gates)
		slices.Reverse(tickets)
	}
	s.gate.Open(h.called.key(slices.Concat(tickets...)), h.rank(), gates, nil)
	if err := s.network.Start([][]byte{s.network.Address(), s.network.Address()}); err != nil {
		return err
	}
	// A stand-in takes the probe's counts, and its ending if time runs out.
	probe := &Link{stream: s, ended: make(chan struct{})}
	s.link = probe
	keep := context.AfterFunc(h.ctx, func() { probe.end(&ending{err: h.ctx.Err(), ours: true}) })
	defer func() {
		if !keep() {
			<-probe.ended
		}
		s.link = h.link
	}()
	sent := make(chan error, 1)
	go func() { sent <- s.write([][]byte{{0}}) }()
	err := s.read([][]byte{{0}})
	if err != nil {
		probe.end(&ending{err: err, ours: true})
	}
	if sendErr := <-sent; err == nil {
		return sendErr
	}
	return err
}
