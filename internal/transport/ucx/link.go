package ucx

import (
	"fmt"

	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/lanekit"
)

// A link is what a lane knows of one peer. Each queue is in the order of the messages.
type link struct {
	peer     int
	endpoint endpoint // 0 before the peer is known to be there, and after err is set
	listed   bool     // in lane.busy

	unsent  lanekit.Queue[message]  // waiting for the endpoint or the window
	leaving lanekit.Queue[flight]   // envelopes that UCX is sending
	offered lanekit.Queue[transfer] // payloads that the peer has yet to fetch
	window  int                     // how much this rank may still send
	hasSent bool                    // a message, since the last farewell

	arriving lanekit.Queue[flight]   // envelopes that UCX is receiving
	inbox    lanekit.Queue[envelope] // untaken messages
	shown    bool                    // Peek has returned the first
	fetching lanekit.Queue[transfer]
	commits  int  // for the first so many of fetching
	charged  int  // what the peer has used of its window
	owed     int  // the part of that which is free again
	parting  bool // the peer waits for a farewell

	doom    error // why the link ends, once what has arrived has been read
	err     error // why it has ended
	severed bool  // a message was lost, so those behind it are not shown
}

type message struct {
	header  transport.Header
	payload []byte
	op      *transport.Op
}

type flight struct {
	request  request
	envelope envelope
}

// A transfer is the send or the receive of a long message's payload.
type transfer struct {
	request request
	payload []byte
	use     use
	op      *transport.Op
}

// hasMessage waits for the endpoint, which a Receive may need, unless there will be none.
func (k *link) hasMessage() bool {
	return k.inbox.Len() > 0 && !k.severed && (k.endpoint != 0 || k.err != nil)
}

func (k *link) awaitsFarewell() bool { return k.hasSent && k.err == nil }

// unfinished reports whether the link waits for one of UCX's requests, or for its end.
func (k *link) unfinished() bool {
	return k.err == nil && (k.doom != nil || k.parting || k.leaving.Len()+k.offered.Len()+k.arriving.Len()+k.fetching.Len() > 0)
}

// condemn notes the first reason why the link must end.
func (k *link) condemn(err error) {
	if k.doom == nil {
		k.doom = err
	}
}

// link returns the link to a peer, and starts to connect it if it is new.
func (l *lane) link(peer int) *link {
	if l.links[peer] == nil {
		l.links[peer] = &link{peer: peer, window: windowBytes}
		l.active = append(l.active, l.links[peer])
		l.consult(l.links[peer])
	}
	return l.links[peer]
}

func (l *lane) list(k *link) {
	if !k.listed && k.unfinished() {
		k.listed = true
		l.busy = append(l.busy, k)
	}
}

// consult acts on what the lifeline says of a link's peer.
func (l *lane) consult(k *link) {
	p := l.lifelines.watch(k.peer)
	l.worker = l.lifelines.worker.Load() // there is one by now if p has an address
	switch {
	case k.err != nil:
	case l.worker == nil:
		k.err = p.gone
	case !l.worker.alive():
		k.err = errDestroyed
	case p.gone != nil:
		k.condemn(p.gone)
	case p.address != nil:
		l.connect(k, p.address)
		l.issue(k)
	}
	if k.err != nil {
		k.unsent = lanekit.Queue[message]{}
	}
	l.list(k)
}

func (l *lane) connect(k *link, address []byte) {
	if k.endpoint != 0 || k.doom != nil {
		return
	}
	e, err := l.worker.connect(address)
	if err != nil {
		k.condemn(fmt.Errorf("UCX has no path to the peer; check UCX_TLS and UCX_NET_DEVICES on both hosts: %w", err))
		return
	}
	k.endpoint = e
	l.network.reportPaths(k.peer, l.worker.paths(e))
}

func (k *link) usable() bool { return k.endpoint != 0 && k.doom == nil }

// issue hands UCX as many messages as the window allows.
func (l *lane) issue(k *link) {
	for k.unsent.Len() > 0 && k.usable() {
		m := k.unsent.At(0)
		kind, inline := whole, m.payload
		if len(m.payload) > wholeBytes {
			kind, inline = offer, nil
		}
		cost := charge(headBytes + len(inline))
		if cost > k.window {
			return
		}
		k.window -= cost
		k.hasSent = true
		e := l.pool.get(headBytes + len(inline))
		e.encode(kind, len(m.payload))
		*e.header() = m.header
		copy(e.payload(), inline)
		if l.post(k, e); kind == offer {
			u := l.network.registry.acquire(m.payload)
			*k.offered.Push() = transfer{l.worker.send(k.endpoint, payloadTag|uint64(l.network.rank), m.payload, u.memory()), m.payload, u, m.op}
		} else {
			l.completed = append(l.completed, m.op)
		}
		k.unsent.Pop()
	}
}

func (l *lane) post(k *link, e envelope) {
	if r := l.worker.send(k.endpoint, uint64(l.network.rank), e, 0); r == request(statusOK) {
		l.pool.put(e)
	} else {
		*k.leaving.Push() = flight{r, e}
	}
}

// tell sends an envelope that is not a message.
func (l *lane) tell(k *link, kind kind, number int) {
	if k.usable() {
		e := l.pool.get(wordBytes)
		e.encode(kind, number)
		l.post(k, e)
	}
}

// take starts to receive the message that was shown.
func (l *lane) take(k *link, into []byte, op *transport.Op) {
	e := *k.inbox.At(0)
	k.inbox.Pop()
	k.shown = false
	switch kind, _, _ := e.decode(); {
	case kind == whole:
		copy(into, e.payload())
		op.Done = true
	case k.usable():
		u := l.network.registry.acquire(into)
		*k.fetching.Push() = transfer{l.worker.receive(payloadTag|uint64(k.peer), into, u.memory()), into, u, op}
	default:
		k.severed = true
		l.alarm.Ring()
	}
	if k.owed += charge(len(e)); k.owed >= windowBytes/4 {
		l.tell(k, credit, k.owed)
		k.charged, k.owed = k.charged-k.owed, 0
	}
	l.pool.put(e)
}
