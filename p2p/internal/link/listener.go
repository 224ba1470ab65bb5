package link

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transport/gate"
)

// Config is what a listener is made with.
type Config struct {
	settings.Settings
	Log   *slog.Logger
	Hello []byte      // what each peer learns of this side; at most MaxHello bytes
	Admit func(*Link) // gets each link that a peer has dialled, and must not block
}

// MaxHello bounds Config.Hello.
const MaxHello = 4096

// The gate's services.
const (
	lifelineService = gate.Gossip
	streamService   = gate.Data
)

// A ticket tells a listener which lifeline a TCP stream belongs to.
type ticket [16]byte

// A Listener is one endpoint's end of all its links.
type Listener struct {
	cfg     Config
	address Address
	limit   time.Duration // of a handshake
	local   *net.UnixListener
	gate    *gate.Gate // nil without a network
	on      gate.Interface

	life    context.Context // ends at Close
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	tickets map[ticket]chan *net.TCPConn
}

// Listen listens on an abstract Unix socket and, if there is a network, on a TCP port.
func Listen(cfg Config) (*Listener, error) {
	if len(cfg.Hello) > MaxHello {
		return nil, fmt.Errorf("a hello has at most %d bytes, not %d", MaxHello, len(cfg.Hello))
	}
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	l := &Listener{cfg: cfg, tickets: map[ticket]chan *net.TCPConn{}}
	l.limit = max(cmp.Or(cfg.HeartbeatTimeout, 30*time.Second), 5*time.Second)
	l.address.Host = thisHost(cfg.Settings)
	_, _ = rand.Read(l.address.ID[:]) // never fails
	_, _ = rand.Read(l.address.Key[:])

	var err error
	if l.local, err = net.ListenUnix("unix", &net.UnixAddr{Name: l.address.socket()}); err != nil {
		return nil, fmt.Errorf("cannot listen on a Unix socket: %w", err)
	}
	gate.KeepFromChildren(l.local)
	l.life, l.stop = context.WithCancel(context.Background())
	if err := l.listenOnNetwork(); err != nil {
		cfg.Log.Warn("only peers on this host can connect to this endpoint", "cause", err)
	}
	l.workers.Go(l.acceptLocally)
	return l, nil
}

func (l *Listener) listenOnNetwork() (err error) {
	if l.on, err = gate.Choose(l.cfg.Interface, netip.Addr{}); err != nil {
		return err
	}
	if l.gate, err = gate.Listen(l.on); err != nil {
		return err
	}
	l.address.TCP = l.gate.Address()
	l.gate.Handle(lifelineService, func(_ int, conn *net.TCPConn) { l.workers.Go(func() { l.admit(conn) }) })
	l.gate.Handle(streamService, func(_ int, conn *net.TCPConn) { l.workers.Go(func() { l.redeem(conn) }) })
	l.gate.Serve(l.address.key(nil), l.limit)
	return nil
}

// Address returns what peers dial.
func (l *Listener) Address() Address { return l.address }

// Close ends handshakes and admits nobody more. Links stay open. It may be called again, but not by Admit.
func (l *Listener) Close() {
	l.stop()
	gate.CloseListener(l.local)
	if l.gate != nil {
		l.gate.Close()
	}
	l.workers.Wait()
}

func (l *Listener) acceptLocally() {
	for l.life.Err() == nil {
		conn, err := l.local.AcceptUnix()
		if err != nil {
			pause(l.life.Done(), 20*time.Millisecond) // descriptors have run out
			continue
		}
		if peer, err := credentials(conn); err != nil || int(peer.Uid) != os.Geteuid() {
			_ = conn.Close() // that user must come by TCP, which exposes no memory
			continue
		}
		l.workers.Go(func() { l.admit(conn) })
	}
}

func (l *Listener) admit(conn lifeline) {
	ctx, cancel := context.WithTimeout(l.life, l.limit)
	defer cancel()
	h := handshake{listener: l, ctx: ctx, called: &l.address}
	k, err := h.run(conn)
	if err != nil {
		l.cfg.Log.Debug("a caller did not finish its handshake", "cause", err)
		return
	}
	l.cfg.Admit(k)
}

// expect returns where the stream with a ticket will arrive, and a function that ends the wait.
func (l *Listener) expect(t ticket) (arrival <-chan *net.TCPConn, forget func()) {
	c := make(chan *net.TCPConn, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tickets[t] = c
	return c, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if delete(l.tickets, t); len(c) > 0 {
			_ = (<-c).Close()
		}
	}
}

// redeem hands a stream to the handshake that waits for it.
func (l *Listener) redeem(conn *net.TCPConn) {
	keep := context.AfterFunc(l.life, func() { _ = conn.Close() })
	_ = conn.SetReadDeadline(time.Now().Add(l.limit)) // if conn is closed, the read fails too
	var t ticket
	_, err := io.ReadFull(conn, t[:])
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.tickets[t]; keep() && err == nil && c != nil {
		delete(l.tickets, t)
		c <- conn
		return
	}
	_ = conn.Close()
}
