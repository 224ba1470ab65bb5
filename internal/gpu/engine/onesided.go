package engine

import (
	"fmt"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/gpu/work"
)

// A route is the way of the signals from one rank to another's window.
type route struct{ from, to, window int }

// A link counts the signals on a route.
type link struct {
	delivered uint64 // and not yet taken by a wait

	// A wait counts as matched once its puts are posted, or if a graph may replay some at any time.
	promised, asked uint64
	inGraph         bool
}

func (p *post) link() *link {
	way, links := route{p.Rank, int(p.Signature.Root), p.Tag}, p.member.comm.links
	if kind := p.Signature.Kind; kind == call.GetSignal {
		way.from, way.to = way.to, way.from
	} else if kind == call.PutSignal {
		way.window = 0
	}
	if links[way] == nil {
		links[way] = new(link)
	}
	return links[way]
}

func (p *post) signals() bool {
	return p.Signature.Kind == call.PutSignal || p.Signature.Kind == call.Signal
}

// expose and conceal ignore a member that has left.
func (m *member) expose(window int, ref wire.Ref) {
	if m == nil {
		return
	}
	if r := m.client.regions[ref.Key]; r != nil {
		r.refs++
		m.windows[window] = work.Buffer{Post: &m.home, Memory: r, Offset: ref.Offset, Bytes: ref.Bytes}
	}
}

func (m *member) conceal(window int) {
	if m == nil {
		return
	}
	if b, ok := m.windows[window]; ok {
		delete(m.windows, window)
		b.Memory.(*region).release()
	}
}

func (e *engine) admitOneSided(p *post) {
	l := p.link()
	if p.Signature.Kind == call.GetSignal {
		l.asked += p.Scalar
		p.due = l.asked
	} else if p.aim() {
		if p.signals() {
			l.promised++
			l.inGraph = l.inGraph || p.Signature.Memory == call.Captured
		}
		p.setMatched(p.Rank)
	} else {
		e.retire(p)
		return
	}
	e.waiting = append(e.waiting, operation{comm: p.member.comm, match: p.member.comm.matcher.Alone(p)})
	for _, op := range e.waiting {
		if wait := op.signalWait(); wait != nil && wait.link() == l && (wait.due <= l.promised || l.inGraph) {
			wait.setMatched(int(wait.Signature.Root))
		}
	}
}

// aim gives a put its destination or a get its source, and reports whether there is one. If the target has left, the
// sender sees that for itself.
func (p *post) aim() bool {
	near, far := &p.Srcs[0], &p.Dsts[0]
	if p.Signature.Kind == call.Get {
		near, far = far, near
	}
	offset, nbytes := p.Scalar, near.Bytes
	if nbytes == 0 {
		return true
	}
	for target := range p.member.comm.members {
		if target.rank != int(p.Signature.Root) {
			continue
		}
		w := target.windows[p.Tag]
		if offset > w.Bytes || nbytes > w.Bytes-offset {
			p.member.client.report(p.member.id, &fault.DeviceError{
				Problem: fmt.Sprintf("a %v found no such window on rank %d", p.Signature.Kind, target.comm.global[target.rank]),
				Remedy:  "keep a window registered and its memory allocated until all puts and gets have finished",
			})
			return false
		}
		w.Memory.(*region).refs++ // released with the post's other buffers
		w.Offset, w.Bytes = w.Offset+offset, nbytes
		*far = w
		return true
	}
	return false
}

// deliver counts the signal of a put whose data has arrived.
func (e *engine) deliver(put *post) {
	put.link().delivered++
	for _, op := range e.waiting { // before the sender can go on and leave
		if wait := op.signalWait(); wait != nil {
			wait.publishStarved()
		}
	}
}

// signalWait returns the operation's post if it is a wait for signals.
func (op operation) signalWait() *post {
	if p := op.match.Posts[0]; p != nil && p.Signature.Kind == call.GetSignal {
		return p
	}
	return nil
}

func (p *post) starved() bool { return p.link().delivered < p.Scalar }

// publishStarved lets the rank tell whether a peer that has left still owes it signals.
func (p *post) publishStarved() {
	var awaited uint32
	if p.ticket.Ready.Load() != 0 && p.starved() {
		awaited = uint32(p.Signature.Root) + 1
	}
	if p.ticket.Phase() == wire.Armed {
		p.ticket.Awaited[0].Store(awaited)
	}
}
