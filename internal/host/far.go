package host

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A peer on another host gets the messages of a pipe, over a lane. Every header also returns the
// credit for whole sends; on a link that is otherwise one-way, a message of its own does.
const (
	creditOnly = data + 1
	farWindow  = 256 << 10
	farPiece   = 512 << 10
	// farPieces in flight keep the wire busy, and let an answer to the peer's offer in between.
	farPieces = 2
)

// network is the part of Transfers that reaches other hosts.
type network struct {
	lane   transport.Lane // nil if there are none
	ops    transport.Ops
	header transport.Header // scratch, like peers
	peers  []int

	dozing  atomic.Bool // the driver sleeps in the lane, with the lock
	wanting atomic.Int32
	relayed chan struct{}
}

type farLink struct {
	received uint32   // the cost of the whole sends that have found their receives
	credited uint32   // how much of that the peer has been told
	flights  []flight // in order
	vigil    roster.Vigil

	// The message being received: into buffer, or if it is data, into the first filling receive.
	receiving bool
	op        transport.Op
	envelope  shm.Envelope
	buffer    []byte
	nbytes    int
}

// A flight is a message that the lane has yet to take.
type flight struct {
	op   *transport.Op
	x    *transfer // whose data it carries, if any
	last bool
}

func encodeFar(e shm.Envelope, credit uint32) (h transport.Header) {
	h[0], h[1] = e.Kind, e.Type
	binary.LittleEndian.PutUint32(h[4:], uint32(e.Tag))
	binary.LittleEndian.PutUint64(h[8:], e.Count)
	binary.LittleEndian.PutUint32(h[16:], e.ID)
	binary.LittleEndian.PutUint32(h[20:], credit)
	return h
}

func decodeFar(h *transport.Header) (e shm.Envelope, credit uint32) {
	le := binary.LittleEndian
	return shm.Envelope{Kind: h[0], Type: h[1], Tag: int32(le.Uint32(h[4:])), Count: le.Uint64(h[8:]), ID: le.Uint32(h[16:])}, le.Uint32(h[20:])
}

// lock takes t.mu, from a dozing driver if need be.
func (t *Transfers) lock() {
	if t.lane == nil {
		t.mu.Lock()
		return
	}
	t.wanting.Add(1)
	if t.dozing.Load() {
		t.lane.Wake()
	}
	t.mu.Lock()
	t.wanting.Add(-1)
}

// Doze sleeps until the lane or a rank of this host has something for the driver.
func (b *Batch) Doze(ticket uint32, limit time.Duration) {
	t := b.owner
	t.lock()
	defer t.mu.Unlock()
	t.dozing.Store(true) // before the look at wanting, so that one side sees the other
	defer t.dozing.Store(false)
	if b.pending == 0 || b.moved.Load() || t.wanting.Load() > 0 || b.Bell().Rung(ticket) {
		return
	}
	if len(t.roster.Local) > 1 {
		defer t.relayBell(b.Bell(), ticket, limit)()
	}
	t.peers = t.peers[:0]
	for _, l := range t.links {
		if l.far != nil && l.listens() {
			t.peers = append(t.peers, l.peer)
		}
	}
	t.lane.Sleep(t.peers, t.anyRank > 0, limit)
}

// relayBell wakes the lane when a bell rings: no one system call waits for both a futex and sockets.
func (t *Transfers) relayBell(bell *shm.Bell, ticket uint32, limit time.Duration) (stop func()) {
	if t.relayed == nil {
		t.relayed = make(chan struct{})
	}
	go func() {
		if bell.Sleep(ticket, limit) && t.dozing.Load() {
			t.lane.Wake()
		}
		t.relayed <- struct{}{}
	}()
	return func() {
		t.dozing.Store(false)
		bell.Ring()
		<-t.relayed
	}
}

// The methods below are called with t.mu held.

func (l *link) listens() bool { return l.expected+len(l.offered)+len(l.filling) > 0 }

// progress advances the lane, and notes who has sent to a receive from any rank.
func (t *Transfers) progress() (moved bool) {
	moved = t.lane.Progress()
	if t.peers = t.peers[:0]; t.anyRank > 0 {
		t.peers = t.lane.Arrivals(t.peers)
	}
	for _, peer := range t.peers {
		t.linkTo(peer)
	}
	return moved
}

func (t *Transfers) sendFar(l *link, e shm.Envelope, payload block, x *transfer) {
	op := t.ops.Get()
	t.header, l.far.credited = encodeFar(e, l.far.received), l.far.received
	t.lane.Send(l.peer, &t.header, payload.bytes(), op)
	l.sent++
	if x != nil {
		x.rest = x.rest.cut(payload.nbytes, x.rest.nbytes)
	}
	l.far.flights = append(l.far.flights, flight{op, x, x != nil && x.rest.nbytes == 0})
}

func (t *Transfers) announceFar(l *link, x *transfer) {
	e := shm.Envelope{Kind: whole, Count: x.call.Signature.Count, Type: uint8(x.call.Signature.Type), Tag: int32(x.call.Tag)}
	x.seen = true
	short, spent := x.rest.nbytes <= transport.EagerBytes, l.spent+cost(x.rest.nbytes)
	if short && spent-l.credit > farWindow {
		t.readFar(l, true)
	}
	if short && spent-l.credit <= farWindow {
		l.spent = spent
		t.sendFar(l, e, x.rest, x)
		t.land(l)
		return
	}
	l.lastID++
	x.id, e.Kind, e.ID = l.lastID, offer, l.lastID
	l.offered = append(l.offered, x)
	t.sendFar(l, e, block{}, nil)
}

// creditFar counts a whole send that has found its receive.
func (t *Transfers) creditFar(l *link, nbytes int) {
	if l.far.received += cost(nbytes); l.far.received-l.far.credited >= farWindow/2 {
		t.sendFar(l, shm.Envelope{Kind: creditOnly}, block{}, nil)
	}
}

// land ends the flights that are over.
func (t *Transfers) land(l *link) (landed bool) {
	for f := l.far; len(f.flights) > 0 && f.flights[0].op.Done; landed = true {
		first := f.flights[0]
		f.flights = slices.Delete(f.flights, 0, 1)
		if t.ops.Put(first.op); first.last {
			t.finish(first.x)
		} else if first.x != nil {
			first.x.batch.moved.Store(true)
		}
	}
	return landed
}

func (t *Transfers) advanceFar(l *link) (moved bool) {
	moved = t.readFar(l, t.anyRank > 0 && slices.Contains(t.peers, l.peer))
	for _, x := range l.accepting {
		t.sendFar(l, shm.Envelope{Kind: accept, ID: x.id}, block{}, nil)
		l.filling = append(l.filling, x)
	}
	clear(l.accepting)
	l.accepting = l.accepting[:0]
	for moved = t.land(l) || moved; len(l.accepted) > 0 && len(l.far.flights) < farPieces; moved = true {
		x := l.accepted[0]
		if t.sendFar(l, shm.Envelope{Kind: data}, x.rest.cut(0, farPiece), x); x.rest.nbytes == 0 {
			l.accepted = slices.Delete(l.accepted, 0, 1)
		}
	}
	if moved = t.land(l) || moved; moved {
		l.far.vigil = roster.Vigil{}
	}
	return moved
}

// readFar takes messages while something here waits for the peer, or anyway, and at most one piece of data.
func (t *Transfers) readFar(l *link, anyway bool) (read bool) {
	f := l.far
	for f.receiving || ((anyway || l.listens()) && t.receiveFar(l)) {
		if !f.op.Done || t.roster.Err() != nil {
			break
		}
		read, f.receiving = true, false
		l.taken++
		switch f.envelope.Kind {
		case creditOnly:
		case accept:
			i := l.offerOf(f.envelope.ID)
			l.accepted, l.offered = append(l.accepted, l.offered[i]), slices.Delete(l.offered, i, i+1)
		case data:
			x := l.filling[0]
			if t.consume(x, f.nbytes); x.finished {
				l.filling = slices.Delete(l.filling, 0, 1)
			}
			f.vigil = roster.Vigil{}
			return true
		default:
			t.arrive(l, &f.envelope, f.buffer[:f.nbytes])
		}
	}
	return read
}

func (l *link) offerOf(id uint32) int {
	return slices.IndexFunc(l.offered, func(x *transfer) bool { return x.id == id })
}

// receiveFar starts to take the peer's next message, if there is one.
func (t *Transfers) receiveFar(l *link) bool {
	f := l.far
	header, nbytes := t.lane.Peek(l.peer)
	if header == nil {
		return false
	}
	if f.envelope, l.credit = decodeFar(header); !l.expects(&f.envelope, nbytes) {
		_ = t.roster.Raise(&fault.PeerError{ // Wait returns it
			Peer: t.roster.Global[l.peer], Cause: "sent a malformed message", Remedy: "run the same version of Tutti on all hosts",
		})
		return false
	}
	f.receiving, f.nbytes = true, nbytes
	if f.envelope.Kind == data {
		t.lane.Receive(l.peer, l.filling[0].rest.cut(0, nbytes).bytes(), &f.op)
	} else {
		if nbytes > cap(f.buffer) {
			f.buffer = t.roster.Debug.Scratch("message", slices.Grow(f.buffer[:0], nbytes))
		}
		t.lane.Receive(l.peer, f.buffer[:nbytes], &f.op)
	}
	return true
}

// expects reports whether a message from the network makes sense.
func (l *link) expects(e *shm.Envelope, nbytes int) bool {
	switch element := dtype.Type(e.Type); e.Kind {
	case whole:
		return element.Valid() && nbytes <= transport.EagerBytes && e.Count <= transport.EagerBytes && nbytes == int(e.Count)*element.Size()
	case offer, creditOnly:
		return element.Valid() && nbytes == 0
	case accept:
		return nbytes == 0 && l.offerOf(e.ID) >= 0
	}
	return e.Kind == data && len(l.filling) > 0 && nbytes <= l.filling[0].rest.nbytes
}

// lost returns an error if a transfer can never finish, unless a last look at the links finishes it.
func (t *Transfers) lost(subject roster.Subject) error {
	r, peer := t.roster, int(subject.Signature.Root)
	gone := r.Missed(subject.Signature)
	switch {
	case r.Spans() && r.Fatal() >= 0: // no message can help
	case r.Spans() && peer == call.AnyRank && gone < 0:
		r.Far.Suspect(subject)
	case peer != call.AnyRank && !r.IsLocal(peer):
		return t.lostFar(peer, subject)
	case r.Spans() && peer == call.AnyRank: // all have left, but their messages may still be on the way
		for rank := range r.Size() {
			if !r.IsLocal(rank) && t.lostFar(rank, subject) == nil {
				return nil
			}
		}
	}
	if gone >= 0 {
		return r.Departure(gone, r.Label(subject))
	}
	return nil
}

func (t *Transfers) lostFar(peer int, subject roster.Subject) error {
	l := t.linkTo(peer)
	if t.readFar(l, true) { // which is also how the end of a connection is found
		t.roster.Inbox(t.roster.Rank).Ring()
		return nil
	}
	return t.roster.Lost(&l.far.vigil, peer, t.lane.Broken(peer), subject)
}
