package bootstrap

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tutti/tutti/internal/tcpstore"
)

// A door is the leader's listening socket. It checks each connection on a goroutine of its own, so
// none can delay another, and passes the guests to the join in progress. It stays open while there
// is such a join, or a party that joined through it.
type door struct {
	socket    socketName
	token     string   // what the ranks know besides the secret, such as an ID; may be empty
	opener    *attempt // gives the secret, the limits and the log
	listeners []net.Listener
	ctx       context.Context // ends when the door closes
	cancel    context.CancelFunc
	workers   sync.WaitGroup
	warnOnce  sync.Once    // strangers must not be able to flood the log
	unproven  atomic.Int32 // TCP connections in their handshake
	trouble   chan error   // why connections cannot be accepted

	mu        sync.Mutex
	gathering *gathering
	parties   []seated // oldest first
	closed    bool
}

// seated is a party, with the attempt that led it.
type seated struct {
	party   *Party
	leader  *attempt
	members []Member // as they joined; the party of one host is widened afterwards
}

// A guest is a rank that has passed the door. Its holder must dismiss it.
type guest struct {
	link link
	claim
	hello              // zero if the guest has another protocol version
	lifeline lifelines // of its process, unless that is the leader's or on another machine
}

func (g *guest) dismiss() {
	_ = g.link.Close()
	g.lifeline.release()
}

func newDoor(socket socketName, token string, a *attempt) (*door, error) {
	listener, err := net.Listen("unix", socket.String())
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, errTaken
	}
	if err != nil {
		return nil, a.exhausted("open a socket", err).asError()
	}
	d := &door{socket: socket, token: token, opener: a, trouble: make(chan error)}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	d.listen(listener, func(conn net.Conn) {
		d.workers.Go(func() { d.answer(link{conn.(*net.UnixConn)}) })
	})
	return d, nil
}

// listenTCP takes over the listener, and gives the door's card to whoever connects. Unless the listener
// is public, that is all: on loopback, no other user gets in, even without a secret.
func (d *door) listenTCP(listener net.Listener, public bool) {
	frame := encode(&card{Version: d.opener.version, Host: d.opener.machine, HostName: HostName(), Socket: d.socket})
	d.listen(listener, func(conn net.Conn) {
		if d.unproven.Add(1) > maxUnproven { // a rank comes again
			d.unproven.Add(-1)
			_ = conn.Close()
			return
		}
		d.workers.Go(func() {
			defer d.unproven.Add(-1)
			_, _ = conn.Write(frame) // fits any socket's buffer, so it cannot block
			if d.greeted(conn) && public {
				d.answer(link{conn.(*net.TCPConn)})
			} else {
				_ = conn.Close()
			}
		})
	})
}

// maxUnproven bounds what stray connections can cost.
const maxUnproven = 2 * MaxRanks

func (d *door) greeted(conn net.Conn) bool {
	_ = conn.SetReadDeadline(time.Now().Add(d.opener.limits.silence))
	stop := interruptWith(d.ctx, conn)
	greeting := make([]byte, len(tcpstore.Greeting))
	_, err := io.ReadFull(conn, greeting)
	return stop() && err == nil && string(greeting) == tcpstore.Greeting
}

// listen takes over the listener, and gives each connection to serve, which must not block.
func (d *door) listen(listener net.Listener, serve func(net.Conn)) {
	d.listeners = append(d.listeners, listener)
	d.workers.Go(func() {
		var failingSince time.Time
		for {
			conn, err := listener.Accept()
			if err == nil {
				failingSince = time.Time{}
				serve(conn)
				continue
			}
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if failingSince.IsZero() {
				failingSince = time.Now()
			}
			// By now silent connections have been dropped, so it is ranks that use up the descriptors.
			if time.Since(failingSince) > d.opener.limits.silence+grace {
				select {
				case d.trouble <- err:
				default:
				}
			}
			if !pause(d.ctx, failingSince) {
				return
			}
		}
	})
}

func (d *door) answer(l link) {
	g, err := d.identify(l)
	if err != nil {
		if errors.As(err, new(stranger)) {
			d.warnOnce.Do(func() { d.opener.cfg.Log.Warn("tutti: join: refused a connection: " + err.Error()) })
		}
		_ = l.Close()
		return
	}
	for {
		current, reply := d.route(g)
		if current == nil {
			l.tell(reply)
			g.dismiss()
			return
		}
		select {
		case current.arrivals <- g:
			return
		case <-current.over:
		}
	}
}

// identify runs the handshake and reads the guest's hello. A real rank that is dropped for being slow
// simply comes again.
func (d *door) identify(l link) (*guest, error) {
	_ = l.SetReadDeadline(time.Now().Add(d.opener.limits.silence))
	defer interruptWith(d.ctx, l)()
	cl, err := challengeGuest(line{l, d.socket, d.token}, d.opener.cfg.Secret)
	if err != nil {
		return nil, err
	}
	g := &guest{link: l, claim: *cl, lifeline: lifelines{}}
	if cl.Version == d.opener.version {
		p := l.receive(maxGuestBytes)
		h, ok := p.message.(*hello)
		if !ok {
			closeAll(p.fds...)
			return nil, errAgain
		}
		g.hello = *h
		if !l.remote() {
			if err := g.lifeline.adopt(foreign(h.Member.Process), p.fds); err != nil {
				return nil, err
			}
		}
	}
	_ = l.SetReadDeadline(time.Time{})
	return g, nil
}

// route returns the join in progress or, if there is none, what to tell the guest.
func (d *door) route(g *guest) (*gathering, message) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.gathering != nil {
		return d.gathering, nil
	}
	if len(d.parties) == 0 {
		return nil, again
	}
	last := d.parties[len(d.parties)-1]
	if _, singleUse := last.leader.venue.(idVenue); !singleUse && last.party.mayPrecede(g) || last.mayReplace(g) {
		return nil, again
	}
	return nil, last.leader.conflict(g, last.members) // never nil, since no rank is vacant
}

// mayPrecede reports whether the guest may have come early for a later join, rather than late for
// this one: it is in one of the party's processes, or succeeds one that has ended.
func (p *Party) mayPrecede(g *guest) bool {
	if slices.ContainsFunc(p.Members, func(m Member) bool { return m.Process == g.Member.Process }) {
		return true
	}
	return g.Rank >= 0 && g.Rank < len(p.Members) && p.lifelines.ended(p.Members[g.Rank].Process)
}

// mayReplace reports whether the guest may have come to take the place of a rank that was lost.
func (s seated) mayReplace(g *guest) bool {
	vacant := s.party.vacant.Load()
	if vacant == nil || g.Size != len(s.party.Members) || g.Rank <= 0 || g.Rank >= g.Size {
		return false
	}
	return (*vacant)(g.Rank) || s.party.lifelines.ended(s.party.Members[g.Rank].Process)
}

// begin sends guests to g from now on, unless the door is closed or busy.
func (d *door) begin(g *gathering) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || d.gathering != nil {
		return false
	}
	d.gathering = g
	return true
}

// finish undoes begin. A party, if the join gave one, keeps the door open until forget.
func (d *door) finish(p *Party) {
	d.update(func() {
		if p != nil {
			p.door = d
			d.parties = append(d.parties, seated{p, d.gathering.attempt, p.Members})
		}
		close(d.gathering.over)
		d.gathering = nil
	})
}

func (d *door) forget(p *Party) {
	d.update(func() {
		d.parties = slices.DeleteFunc(d.parties, func(s seated) bool { return s.party == p })
	})
}

// update applies change under the lock, and closes the door if that leaves it unused.
func (d *door) update(change func()) {
	d.mu.Lock()
	change()
	unused := d.gathering == nil && len(d.parties) == 0
	d.closed = unused
	d.mu.Unlock()
	if unused {
		d.close()
	}
}

func (d *door) close() {
	if key, ok := d.opener.sharingKey(); ok {
		sharedDoors.CompareAndDelete(key, d)
	}
	d.cancel()
	for _, listener := range d.listeners {
		stopListening(listener)
	}
	d.workers.Wait()
}
