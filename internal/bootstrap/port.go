package bootstrap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/launcher"
	"github.com/tutti/tutti/internal/tcpstore"
)

// A portVenue is a launcher's meeting point. The leader's card sends the guests of its machine on to
// the Unix socket, and those of other machines stay on the connection. If PyTorch's store holds the
// port, every rank finds that out, and the attempt goes on at a storeVenue.
type portVenue struct {
	launcher.Point
	public bool // other machines can reach the address
}

func newPortVenue(point launcher.Point) portVenue {
	host, port, _ := net.SplitHostPort(point.Address)
	addr, _ := netip.ParseAddr(host)
	if host == "" || addr.IsUnspecified() { // means this machine; do not listen on every interface
		point.Address = net.JoinHostPort("127.0.0.1", port)
		return portVenue{Point: point}
	}
	return portVenue{point, !addr.IsLoopback() && firstLabel(host) != "localhost"}
}

func firstLabel(name string) string {
	label, _, _ := strings.Cut(strings.ToLower(name), ".")
	return label
}

func (portVenue) check() error { return nil }

func (v portVenue) open(ctx context.Context, a *attempt) (*door, error) {
	if v.Occupied {
		return v.openInStore(ctx, a)
	}
	address := v.Address
	if host, port, _ := net.SplitHostPort(address); v.public && net.ParseIP(host) == nil {
		address = ":" + port // a host's name often means 127.0.1.1 or nothing on that host itself
	}
	port, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return v.openInStore(ctx, a)
	}
	if err != nil {
		return nil, &fault.JoinError{
			Problem: fmt.Sprintf("rank 0 cannot listen at %s (from %s)", v.Address, v.Source),
			Err:     err,
			Remedy:  "name an address of rank 0's machine and a free port above 1023, there or in TUTTI_MASTER",
		}
	}
	d, err := newDoor(randomKey(), v.Token, a)
	if err != nil {
		_ = port.Close()
		return nil, err
	}
	d.listenTCP(port, v.public)
	return d, nil
}

// openInStore returns errTaken unless it is PyTorch's store that holds the port.
func (v portVenue) openInStore(ctx context.Context, a *attempt) (*door, error) {
	for {
		conn, c, err := v.hail(ctx, a)
		switch {
		case err == nil && c == nil:
			return v.moveToStore(a, conn).open(ctx, a)
		case err == nil:
			_ = conn.Close()
		case v.Occupied && !errors.Is(err, errNotTutti) && a.wait(ctx):
			continue
		}
		if v.Occupied && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, errTaken
	}
}

func (v portVenue) moveToStore(a *attempt, conn *net.TCPConn) venue {
	a.tcpStore = tcpstore.New(conn)
	a.venue = storeVenue{store: a.tcpStore, host: addrOf(conn.RemoteAddr()), public: v.public}
	return a.venue
}

func (v portVenue) dial(ctx context.Context, a *attempt) (line, error) {
	conn, c, err := v.hail(ctx, a)
	switch {
	case errors.Is(err, errNotTutti):
		return line{}, v.taken(err)
	case err != nil:
		return line{}, errAgain
	case c == nil:
		return v.moveToStore(a, conn).dial(ctx, a)
	case c.Host != a.machine && v.public:
		return line{link{conn}, c.Socket, v.Token}, nil
	}
	_ = conn.Close()
	if c.Host != a.machine {
		return line{}, &fault.JoinError{
			Problem: fmt.Sprintf("%s is on %s, but the rank 0 at the loopback address %s is on another machine or in another network namespace (%q)",
				a.name(a.Rank), HostName(), v.Address, c.HostName),
			Remedy: "give every rank an address of rank 0's machine that all of them can reach, in " + v.Source,
		}
	}
	// A leader of another version is visited all the same, so that it tells every rank.
	return a.dialUnix(c.Socket, v.Token)
}

var errNotTutti = errors.New("it does not answer as Tutti's rank 0 or PyTorch's store does")

// hail connects to the port, and returns the leader's card, or nil if a store answers. The error is
// errNotTutti if something there talks nonsense or, on loopback, keeps silent or keeps hanging up for
// limits.silence. A leader that is closing may hang up too, but not for long.
func (v portVenue) hail(ctx context.Context, a *attempt) (*net.TCPConn, *card, error) {
	for began := time.Now(); ; {
		conn, err := v.connect(ctx, a)
		if err != nil {
			return nil, nil, err
		}
		_, _ = io.WriteString(conn, tcpstore.Greeting) // a failure shows in the answer
		c, err := readAnswer(ctx, conn, a.limits.silence)
		if err == nil {
			a.setObstacle(nil)
			return conn, c, nil
		}
		_ = conn.Close()
		switch {
		case errors.Is(err, errMalformed):
			return nil, nil, errNotTutti
		case v.public || v.Occupied: // a network or a busy store may lose a connection
			a.setObstacle(&obstacle{address: v.Address, toward: addrOf(conn.RemoteAddr()), err: err})
			return nil, nil, err
		case errors.Is(err, os.ErrDeadlineExceeded) || time.Since(began) > a.limits.silence || !pause(ctx, began):
			return nil, nil, errNotTutti
		}
	}
}

func (v portVenue) connect(ctx context.Context, a *attempt) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: a.limits.silence, Resolver: a.resolver}
	conn, err := dialer.DialContext(ctx, "tcp", v.Address)
	if errors.As(err, new(*net.DNSError)) && ctx.Err() == nil {
		if host, port, _ := net.SplitHostPort(v.Address); a.Rank == 0 || firstLabel(host) == firstLabel(HostName()) {
			if conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", port)); err == nil {
				return conn.(*net.TCPConn), nil
			}
		}
		a.unresolved.Do(func() {
			a.cfg.Log.Warn(fmt.Sprintf("tutti: join: %s cannot resolve %s (from %s) yet, and keeps trying: %v", a.name(a.Rank), v.Address, v.Source, err))
		})
	}
	if err != nil {
		if v.public || v.Occupied {
			a.noteDialError(ctx, v.Address, "check "+v.Source+" and any firewall", err)
		}
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// readAnswer returns what a leader says first, or nil for what a store answers to its greeting.
func readAnswer(ctx context.Context, conn net.Conn, silence time.Duration) (*card, error) {
	_ = conn.SetReadDeadline(time.Now().Add(silence))
	stop := interruptWith(ctx, conn)
	var m message
	first := make([]byte, len(tcpstore.Echo))
	_, err := io.ReadFull(conn, first)
	if err == nil && string(first) != tcpstore.Echo {
		m, err = readMessage(io.MultiReader(bytes.NewReader(first), conn), maxStrangerBytes)
	}
	if !stop() {
		return nil, ctx.Err()
	}
	_ = conn.SetReadDeadline(time.Time{})
	c, isCard := m.(*card)
	if m != nil && !isCard {
		return nil, errMalformed
	}
	return c, err
}

func (v portVenue) taken(cause error) error {
	if errors.As(cause, new(stranger)) || errors.Is(cause, errEarly) {
		return &fault.JoinError{
			Problem: "port " + v.Address + " is in use by another Tutti rank 0",
			Err:     cause,
			Remedy:  "give each job its own port, in MASTER_PORT or TUTTI_MASTER",
		}
	}
	return &fault.JoinError{
		Problem: fmt.Sprintf("port %s is in use by another program (the address is from %s)", v.Address, v.Source),
		Err:     cause,
		Remedy:  "give every rank a free port, in MASTER_PORT or TUTTI_MASTER, or start the ranks with `tutti run`",
	}
}
