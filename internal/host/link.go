package host

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/shm"
)

// The messages on a pipe. A short send travels whole. A long one is offered, and its data follows
// once the receiver has accepted it, unless the receiver pulls it instead. So whatever is at the head
// of a pipe can always be taken, and a send that nobody receives yet never blocks one with another tag.
const (
	whole = iota
	offer
	accept // travels on the opposite pipe
	pulled // likewise
	data   // belongs to the oldest accepted offer
)

// ringBytes shares 4 MiB among the pipes that a rank writes.
func ringBytes(size int) int { return min(4<<20>>bits.Len(uint(size-1)), 1<<20) }

const pieceBytes = 64 << 10

type limits struct {
	piece int // of a long send; a send up to this long travels whole
	// window bounds the cost of whole sends that have found no receive, and with it the memory
	// that a receiver sets aside. Past it, short sends are offered too.
	window uint32
}

func cost(nbytes int) uint32 { return uint32(nbytes) + 64 }

// A link is this rank's state with one peer.
type link struct {
	peer  int       // its rank
	place int       // among the ranks of this host
	bell  *shm.Bell // the peer's
	out   shm.Writer
	in    shm.Reader
	far   *farLink // takes the place of those four for a peer on another host

	spent, credit uint32 // costs of whole sends: made, and known to be received
	lastID        uint32
	sent, taken   uint64 // messages of all kinds

	unsent   []*transfer // sends not yet on the pipe, in order
	offered  []*transfer
	accepted []*transfer // sends whose data may flow, in order

	expected  int         // posted receives that name this peer
	accepting []*transfer // receives that matched an offer and have yet to say so, in order
	filling   []*transfer // receives that have, in order
	early     []arrival   // in order
}

// An arrival is a whole send or an offer.
type arrival struct {
	shm.Envelope
	payload []byte
}

func newTransfers(mem []byte, base copier, lane transport.Lane) *Transfers {
	r := base.roster
	size, ring := len(r.Local), ringBytes(len(r.Local))
	piece := min(ring/4, pieceBytes)
	if r.Crowding.Cores { // every answer that a send waits for costs a round of context switches
		piece = ring / 2
	}
	pipe := func(from, to int) []byte { return mem[(from*size+to)*shm.PipeBytes(ring):] }
	t := &Transfers{
		copier: base, byRank: make([]*link, r.Size()), network: network{lane: lane},
		limits: limits{piece: piece, window: uint32(ring)},
	}
	for place, peer := range r.Local {
		t.byRank[peer] = &link{
			peer: peer, place: place, bell: r.Inbox(peer),
			out: shm.NewWriter(pipe(t.place, place), ring), in: shm.NewReader(pipe(place, t.place), ring),
		}
		t.links = append(t.links, t.byRank[peer])
	}
	return t
}

// The methods below are called with t.mu held.

func (t *Transfers) linkTo(peer int) *link {
	if t.byRank[peer] == nil {
		t.byRank[peer] = &link{peer: peer, far: new(farLink)}
		t.links = append(t.links, t.byRank[peer])
	}
	return t.byRank[peer]
}

func (l *link) commit(envelope shm.Envelope, nbytes int) {
	l.out.Commit(envelope, nbytes)
	l.sent++
}

func (t *Transfers) postSend(x *transfer) {
	l := t.linkTo(x.call.Peer)
	x.rest = blockOf(&x.call.Src)
	switch {
	case t.roster.Presence(l.peer) != roster.Present:
		_ = t.roster.Raise(t.roster.Departure(l.peer, t.roster.Label(roster.SubjectOf(x.call)))) // Wait returns it
	case l.far != nil:
		t.announceFar(l, x)
	case len(l.unsent) == 0 && t.announce(l, x):
		l.bell.Ring()
	default:
		l.unsent = append(l.unsent, x)
	}
}

func (t *Transfers) postRecv(x *transfer) {
	x.rest = blockOf(&x.call.Dst)
	if x.call.Peer != call.AnyRank {
		if l := t.linkTo(x.call.Peer); !t.takeEarly(l, x) {
			l.expected++
			t.posted = append(t.posted, x)
		}
		return
	}
	t.rotation = (t.rotation + 1) % len(t.links)
	for i := range t.links {
		if t.takeEarly(t.links[(t.rotation+i)%len(t.links)], x) {
			return
		}
	}
	t.anyRank++
	t.posted = append(t.posted, x)
}

func (t *Transfers) takeEarly(l *link, x *transfer) bool {
	for i := range l.early {
		if a := l.early[i]; int(a.Tag) == x.call.Tag {
			l.early = slices.Delete(l.early, i, i+1)
			t.match(l, x, &a.Envelope, a.payload)
			t.recycle(a.payload)
			return true
		}
	}
	return false
}

// withdraw forgets a transfer that no peer has seen.
func (t *Transfers) withdraw(x *transfer) {
	switch peer := x.call.Peer; {
	case x.call.Kind == call.Send:
		t.byRank[peer].unsent = remove(t.byRank[peer].unsent, x)
		return
	case peer == call.AnyRank:
		t.anyRank--
	default:
		t.byRank[peer].expected--
	}
	t.posted = remove(t.posted, x)
}

// advance moves at most one piece each way on every link, so that no transfer waits long for
// another and the lock is soon free. It reports whether anything moved.
func (t *Transfers) advance() (moved bool) {
	if t.lane != nil && t.roster.Err() == nil {
		moved = t.progress()
	}
	for i := range t.links {
		if t.roster.Err() != nil { // the buffers may already be back with their owners
			return false
		}
		if i += t.rotation; i >= len(t.links) {
			i -= len(t.links)
		}
		l := t.links[i]
		if l.far != nil {
			moved = t.advanceFar(l) || moved
			continue
		}
		wrote := len(l.accepting)+len(l.unsent)+len(l.accepted) > 0 && t.write(l)
		if read := t.read(l); wrote || read {
			l.bell.Ring()
			moved = true
		}
	}
	if moved { // there may be more to do, so the driver must not sleep
		t.roster.Inbox(t.roster.Rank).Ring()
	}
	return moved
}

func (t *Transfers) write(l *link) (wrote bool) {
	for len(l.accepting) > 0 && l.out.Reserve(0) != nil {
		x, answer := l.accepting[0], uint8(pulled)
		if wrote = true; !x.pulling {
			answer, l.filling = accept, append(l.filling, x)
		} else if t.pullOffer(l, x); !x.finished {
			break
		}
		l.commit(shm.Envelope{Kind: answer, ID: x.id}, 0)
		l.accepting = slices.Delete(l.accepting, 0, 1)
	}
	for len(l.unsent) > 0 && t.announce(l, l.unsent[0]) {
		l.unsent, wrote = slices.Delete(l.unsent, 0, 1), true
	}
	if len(l.accepted) == 0 {
		return wrote
	}
	x := l.accepted[0]
	if !t.push(l, x, shm.Envelope{Kind: data}, min(x.rest.nbytes, t.limits.piece)) {
		return wrote
	}
	if x.finished {
		l.accepted = slices.Delete(l.accepted, 0, 1)
	}
	return true
}

// pullOffer copies an offered send from the sender's own buffer.
func (t *Transfers) pullOffer(l *link, x *transfer) {
	if err := t.pull(l.place, x.rest, x.source, x.subject()); err != nil {
		_ = t.roster.Raise(err) // Wait returns it
		return
	}
	t.consume(x, x.rest.nbytes)
}

// announce puts a send on the pipe, whole or as an offer, if there is room.
func (t *Transfers) announce(l *link, x *transfer) bool {
	envelope := shm.Envelope{Kind: whole, Count: x.call.Signature.Count, Type: uint8(x.call.Signature.Type), Tag: int32(x.call.Tag)}
	if nbytes := x.rest.nbytes; nbytes <= t.limits.piece {
		spent := l.spent + cost(nbytes)
		if spent-l.credit > t.limits.window {
			l.credit = l.out.Credit()
		}
		if spent-l.credit <= t.limits.window {
			if t.push(l, x, envelope, nbytes) {
				l.spent = spent
			}
			return x.finished
		}
	}
	address := l.out.Reserve(8)
	if address == nil {
		return false
	}
	*(*uint64)(address) = uint64(uintptr(x.rest.data))
	l.lastID++
	x.id, x.seen = l.lastID, true
	envelope.Kind, envelope.ID = offer, x.id
	l.commit(envelope, 8)
	l.offered = append(l.offered, x)
	return true
}

// push sends the next nbytes of x, if there is room.
func (t *Transfers) push(l *link, x *transfer, envelope shm.Envelope, nbytes int) bool {
	to := l.out.Reserve(nbytes)
	if to == nil {
		return false
	}
	t.put(to, x.rest.cut(0, nbytes), true)
	l.commit(envelope, nbytes)
	t.consume(x, nbytes)
	return true
}

func (t *Transfers) fill(x *transfer, payload []byte) {
	t.get(x.rest.cut(0, len(payload)), unsafe.Pointer(unsafe.SliceData(payload)), x.call.Dst.Bytes() >= streamFrom)
	t.consume(x, len(payload))
}

func (t *Transfers) consume(x *transfer, nbytes int) {
	if x.rest = x.rest.cut(nbytes, x.rest.nbytes); x.rest.nbytes == 0 {
		t.finish(x)
	} else {
		x.batch.moved.Store(true)
	}
}

// read takes messages only while something here waits for the peer. The rest stay in the pipe,
// from where a later receive can copy them just once.
func (t *Transfers) read(l *link) (read bool) {
	for l.expected+t.anyRank+len(l.offered)+len(l.filling) > 0 {
		envelope, payload := l.in.Peek()
		if envelope == nil {
			break
		}
		read = true
		l.taken++
		switch envelope.Kind {
		case accept, pulled:
			i := l.offerOf(envelope.ID)
			if envelope.Kind == pulled {
				t.finish(l.offered[i])
			} else {
				l.accepted = append(l.accepted, l.offered[i])
			}
			l.offered = slices.Delete(l.offered, i, i+1)
		case data:
			if t.fill(l.filling[0], payload); l.filling[0].finished {
				l.filling = slices.Delete(l.filling, 0, 1)
			}
			l.in.Discard()
			return true
		default:
			t.arrive(l, envelope, payload)
		}
		l.in.Discard()
	}
	return read
}

func (t *Transfers) arrive(l *link, envelope *shm.Envelope, payload []byte) {
	for _, x := range t.posted {
		if x.call.Tag == int(envelope.Tag) && (x.call.Peer == l.peer || x.call.Peer == call.AnyRank) {
			t.withdraw(x)
			t.match(l, x, envelope, payload)
			return
		}
	}
	l.early = append(l.early, arrival{*envelope, t.keep(payload)})
}

func (t *Transfers) match(l *link, x *transfer, envelope *shm.Envelope, payload []byte) {
	x.seen = true
	sent := call.Signature{Type: dtype.Type(envelope.Type), Count: envelope.Count}
	if err := call.CompareTransfer(sent, x.call.Signature, l.peer, t.roster.Rank, x.call.Tag, t.roster.Global); err != nil {
		_ = t.roster.Raise(err) // Wait returns it
		return
	}
	if x.call.From != nil {
		*x.call.From = l.peer
	}
	if envelope.Kind == offer {
		if x.id = envelope.ID; l.far == nil {
			x.source, x.pulling = binary.NativeEndian.Uint64(payload), t.prefersPull(x.rest.nbytes) && t.canPull(l.place)
		}
		l.accepting = append(l.accepting, x)
		return
	}
	if t.fill(x, payload); l.far != nil {
		t.creditFar(l, len(payload))
	} else {
		l.in.AddCredit(cost(len(payload)))
	}
}

// keep copies a payload out of the pipe, into a spare buffer that fits it snugly if there is one.
func (t *Transfers) keep(payload []byte) []byte {
	if len(payload) == 0 {
		return nil
	}
	for i, spare := range slices.Backward(t.spare) {
		if cap(spare) >= len(payload) && cap(spare) <= len(payload)+len(payload)/4+16 {
			t.spare = slices.Delete(t.spare, i, i+1)
			return append(spare[:0], payload...)
		}
	}
	return t.roster.Debug.Scratch("early message", slices.Clone(payload))
}

// Spare buffers count as staging, so the oldest are dropped past these.
const maxSpares, maxSpareBytes = 32, 3 << 20

func (t *Transfers) recycle(buffer []byte) {
	if buffer == nil {
		return
	}
	t.spare = append(t.spare, buffer)
	held := 0
	for i, spare := range slices.Backward(t.spare) {
		if held += cap(spare); held > maxSpareBytes || len(t.spare)-i > maxSpares {
			t.spare = slices.Delete(t.spare, 0, i+1)
			return
		}
	}
}
