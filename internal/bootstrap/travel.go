package bootstrap

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/tutti/tutti/internal/launcher"
	"github.com/tutti/tutti/internal/tcpstore"
	"github.com/tutti/tutti/internal/transport/gate"
)

// An ID leads to another machine by the addresses that its maker wrote into it, and by a few ports that
// follow from it. The maker may be C code that cannot keep a port open, so the leader takes the first
// of them that is free, and its card tells it from whatever holds the others.

const idPorts = 3

func (id *ID) port(i int) int {
	key := derive("port "+strconv.Itoa(i), id[:])
	return launcher.Port(binary.LittleEndian.Uint32(key[:]))
}

// ownAddresses lists the addresses by which other machines might reach this one.
func ownAddresses() []netip.Addr {
	var own []netip.Addr
	all, _ := net.InterfaceAddrs() // without them, an ID serves one machine
	for _, address := range all {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

// elsewhere returns where a leader on another machine may be: at hint, if that is valid, or at one of
// the ID's addresses. This machine's own are left out, since a container bridge has the same on all.
func (a *attempt) elsewhere(id *ID, hint netip.Addr) []netip.Addr {
	addresses := id.addresses()
	if hint.IsGlobalUnicast() {
		addresses = slices.Insert(slices.DeleteFunc(addresses, func(addr netip.Addr) bool { return addr == hint }), 0, hint)
	}
	return slices.DeleteFunc(addresses, func(addr netip.Addr) bool { return slices.Contains(a.ownAddresses(), addr) })
}

// receiveTravellers lets guests on other machines in, until the gathering ends.
func (g *gathering) receiveTravellers(ctx context.Context, id *ID) *refusal {
	var host string // every interface
	if g.cfg.Interface != "" {
		on, err := gate.Choose(g.cfg.Interface, netip.Addr{})
		if err != nil {
			return g.unable("choose a network interface", err)
		}
		host = on.Addr.String()
	}
	var err error
	for i := range idPorts {
		if g.outward, err = new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", net.JoinHostPort(host, strconv.Itoa(id.port(i)))); err == nil {
			g.door.listenTCP(g.outward, true)
			return nil
		}
	}
	return g.unable("listen for ranks on other machines", err)
}

// travel makes one try at reaching the ID's leader at one of the addresses.
func (a *attempt) travel(ctx context.Context, id *ID, addresses []netip.Addr, remedy string) (line, error) {
	if len(addresses) == 0 {
		return line{}, errAgain
	}
	turn := 0
	if a.tries++; time.Since(a.began) > a.limits.linger { // the first port is nearly always the one
		turn = a.tries % idPorts
	}
	targets := make([]string, len(addresses))
	for i, addr := range addresses {
		targets[i] = net.JoinHostPort(addr.String(), strconv.Itoa(id.port(turn)))
	}
	conns, errs := dialAll(ctx, targets, a.limits.silence)
	found := line{socket: id.socket(), token: id.token()}
	for _, conn := range conns {
		if conn == nil {
			continue
		}
		if found.conn == nil {
			if c, _ := readAnswer(ctx, conn, a.limits.silence); c != nil && c.Socket == found.socket {
				_, _ = io.WriteString(conn, tcpstore.Greeting) // a failure shows in the handshake
				found.conn = conn
				continue
			}
		}
		_ = conn.Close()
	}
	if found.conn != nil {
		a.setObstacle(nil)
		return found, nil
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 && turn == 0 {
		a.noteDialError(ctx, targets[i], remedy, errs[i])
	}
	return line{}, errAgain
}

// dialAll dials the targets at once, since some may lead nowhere. Once a machine has answered, the
// others get a little longer, so that ranks agree on a network by its order and not by a race.
func dialAll(ctx context.Context, targets []string, timeout time.Duration) ([]*net.TCPConn, []error) {
	conns, errs := dialEach(ctx, targets, timeout)
	// Rank 0 may have begun to listen between two of the dials.
	first := slices.IndexFunc(conns, func(conn *net.TCPConn) bool { return conn != nil })
	for i := range max(first, 0) {
		if errors.Is(errs[i], syscall.ECONNREFUSED) {
			again, err := dialEach(ctx, targets[i:i+1], grace)
			conns[i], errs[i] = again[0], err[0]
		}
	}
	return conns, errs
}

func dialEach(ctx context.Context, targets []string, timeout time.Duration) ([]*net.TCPConn, []error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conns, errs := make([]*net.TCPConn, len(targets)), make([]error, len(targets))
	cutOff := time.AfterFunc(timeout, cancel)
	defer cutOff.Stop()
	var dialers sync.WaitGroup
	for i, target := range targets {
		dialers.Go(func() {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", target)
			conns[i], _ = conn.(*net.TCPConn)
			switch errs[i] = err; {
			case err == nil && i == 0:
				cutOff.Reset(tick)
			case err == nil, errors.Is(err, syscall.ECONNREFUSED):
				cutOff.Reset(grace)
			}
		})
	}
	dialers.Wait()
	return conns, errs
}
