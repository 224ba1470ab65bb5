package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/tutti/tutti/internal/transport/gate"
)

// An obstacle is why the last try did not reach rank 0 over the network. It does not end the join,
// since hosts, routes and names may all appear late, but it goes into the warning and the timeout.
type obstacle struct {
	address string
	toward  netip.Addr // invalid if the name did not resolve
	err     error
	remedy  string // may be empty
}

func (a *attempt) setObstacle(o *obstacle) { a.obstacle.Store(o) }

func (a *attempt) noteDialError(ctx context.Context, address, remedy string, err error) {
	if deadline, ok := ctx.Deadline(); (ctx.Err() != nil || ok && deadline.Before(time.Now())) && a.obstacle.Load() != nil {
		return // a try that was cut short says less than the one before
	}
	o := &obstacle{address: address, err: err, remedy: remedy}
	if op := new(net.OpError); errors.As(err, &op) {
		o.toward, o.err = addrOf(op.Addr), op.Err
	}
	a.setObstacle(o)
}

// hindrance returns a clause to append to a message, or nothing.
func (a *attempt) hindrance() string {
	o := a.obstacle.Load()
	if o == nil {
		return ""
	}
	goal := a.name(0)
	if a.Rank == 0 {
		goal = "the launcher's store"
	}
	text := fmt.Sprintf("; %s cannot reach %s at %s", a.name(a.Rank), goal, o.address)
	if o.toward.IsValid() {
		if on, err := gate.Choose("", o.toward); err == nil {
			text += fmt.Sprint(" from interface ", on)
		} else {
			text += " from any interface"
		}
	}
	if text += ": " + o.err.Error(); o.remedy != "" {
		text += "; " + o.remedy
	}
	return text
}

// addrOf returns the invalid address for anything but a TCP address.
func addrOf(addr net.Addr) netip.Addr {
	tcp, _ := addr.(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap()
}
