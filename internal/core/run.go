package core

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/roster"
)

// run is the state of a group from its start to its end.
type run struct {
	ctx     context.Context
	legs    []*leg
	holding []*item // those of Group.lent that have borrowed their buffers
	helpers sync.WaitGroup
	running sync.WaitGroup // one while a started group is unfinished
	finish  func()         // Group.finishStarted, bound once so that starting it allocates nothing

	mu       sync.Mutex
	err      error // the first
	active   bool
	finished chan struct{} // made only when someone asks
}

// A leg is a share of a run that one goroutine waits for.
type leg struct {
	group *Group
	part  *part
	kind  legKind
	help  func()
}

type legKind uint8

const (
	hostCollectives legKind = iota
	hostTransfers
	deviceCalls
)

// Run makes the calls and waits for them; for calls on a stream, until they are queued.
func (g *Group) Run(ctx context.Context) error {
	g.running.Wait()
	if g.begin(ctx, recorder.Blocking) {
		g.end()
	}
	return g.err
}

// Start makes the calls and leaves the waiting to a goroutine. They have their place in the order
// of calls when it returns.
func (g *Group) Start(ctx context.Context) {
	g.running.Wait()
	if !g.begin(ctx, 0) {
		return
	}
	if len(g.legs) == 0 {
		g.end()
		return
	}
	if g.finish == nil {
		g.finish = g.finishStarted
	}
	g.mu.Lock()
	g.active = true
	g.mu.Unlock()
	g.running.Add(1)
	roster.Background.Add(1)
	go g.finish()
}

func (g *Group) finishStarted() {
	g.end()
	roster.Background.Add(-1)
	g.mu.Lock()
	if g.finished != nil {
		close(g.finished)
	}
	g.active, g.finished = false, nil
	g.mu.Unlock()
	g.running.Done()
}

// Wait returns the result of the latest run, once it has one.
func (g *Group) Wait() error {
	g.NoteWait(true)
	g.running.Wait()
	return g.err
}

// NoteWait records that a thread waits for the latest run with no limit, or no longer does. Only such a
// thread can be part of a cycle of waits.
func (g *Group) NoteWait(waits bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.active {
		return
	}
	var waiter uint32
	if waits {
		waiter = recorder.WaiterOf(g.items[0].call.Mark)
	}
	for _, p := range g.parts {
		p.comm.whileMapped(func() {
			for _, it := range p.items {
				if it.holdsCaller() {
					p.comm.roster.Flight.Await(it.call.Mark, waiter)
				}
			}
		})
	}
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done returns a channel that is closed when the latest run has ended.
func (g *Group) Done() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.active {
		return closedChannel
	}
	if g.finished == nil {
		g.finished = make(chan struct{})
	}
	return g.finished
}

// begin posts every call, and reports whether end must follow. If not, g.err is the result.
func (g *Group) begin(ctx context.Context, manner recorder.Manner) bool {
	if !g.prepared {
		g.prepare()
	}
	for i, p := range g.parts {
		if g.err = p.comm.enter(); g.err != nil {
			g.leave(g.parts[:i])
			g.refuse()
			return false
		}
	}
	if !g.admit(ctx) {
		g.leave(g.parts)
		return false
	}
	g.ctx, g.legs = ctx, g.legs[:0]
	var batch recorder.Batch
	for _, p := range g.parts {
		c := p.comm
		c.order.mu.Lock()
		for _, it := range p.items {
			if c.number(&it.call); it.holdsCaller() {
				c.record(&batch, &it.call, it.stream, manner)
			} else {
				c.record(&batch, &it.call, it.stream, 0)
			}
			c.gpu.Numbered(&it.call)
		}
		if len(p.collectives) > 0 {
			p.turn = c.order.requestTurn()
			g.addLeg(p, hostCollectives)
		}
		c.order.mu.Unlock()
		if p.transfers.Len() > 0 && !c.transfers.Post(&p.transfers) {
			g.addLeg(p, hostTransfers)
		}
	}
	if g.device.Len() > 0 && !g.device.Post(ctx) {
		g.addLeg(nil, deviceCalls)
	}
	return true
}

// admit reports whether the calls may be posted now. They may not if they are wrong, or if a graph
// keeps them for later.
func (g *Group) admit(ctx context.Context) bool {
	if g.err = cmp.Or(g.invalid, ctx.Err()); g.err == nil {
		g.err = g.borrow()
	}
	if g.err == nil && g.device.Len() > 0 {
		graph, err := g.device.Check()
		switch g.err = err; {
		case graph == nil:
		case g.device.Len() < len(g.items):
			g.err = &fault.ArgumentError{Op: "group", Problem: "host calls cannot be captured in a graph", Remedy: "put them in a group of their own"}
		default:
			if g.err = graph.Interpose(g.clone(g.items[0].stream).replay); g.err == nil {
				return false
			}
		}
	}
	if g.err != nil {
		g.refuse()
	}
	return g.err == nil
}

func (g *Group) borrow() error {
	for i, it := range g.lent {
		if err := it.call.Borrow(it.comm.roster.Comm); err != nil {
			return err
		}
		g.holding = g.lent[:i+1]
		for n := 0; it.stream != nil && n < it.call.NumBuffers(); n++ {
			if err := it.stream.Uses(it.call.BufferAt(n)); err != nil {
				return err
			}
		}
	}
	return nil
}

// refuse tells the peers, on every communicator that still works, that the calls will not be made.
func (g *Group) refuse() {
	for _, p := range g.parts {
		for _, it := range p.items {
			p.comm.Refuse(&it.call, g.err)
		}
	}
}

func (g *Group) leave(parts []*part) {
	for _, it := range g.holding {
		it.call.Return()
	}
	g.holding = nil
	for _, p := range parts {
		_ = p.comm.leave(g.err)
	}
}

func (g *Group) addLeg(p *part, kind legKind) {
	l := extend(&g.legs)
	l.group, l.part, l.kind = g, p, kind
}

// end waits for every leg, the last one on this goroutine.
func (g *Group) end() {
	for i, l := range g.legs {
		if i == len(g.legs)-1 {
			l.wait()
			break
		}
		if l.help == nil {
			l.help = l.waitInBackground
		}
		g.helpers.Add(1)
		roster.Background.Add(1)
		go l.help()
	}
	g.helpers.Wait()
	g.ctx = nil
	g.recordEnds()
	g.leave(g.parts)
}

// recordEnds records the outcomes that no engine has. Calls on streams stay pending until they have run.
func (g *Group) recordEnds() {
	for _, it := range g.items {
		switch k, flight := &it.call, it.comm.roster.Flight; {
		case g.err != nil || it.stream == nil:
			flight.End(k.Mark, it.comm.outcome(g.err))
		case k.Signature.Memory == call.Captured:
			flight.End(k.Mark, recorder.Captured)
		case it.holdsCaller():
			flight.Await(k.Mark, 0)
		}
	}
}

func (l *leg) waitInBackground() {
	l.wait()
	roster.Background.Add(-1)
	l.group.helpers.Done()
}

func (l *leg) wait() {
	g, p := l.group, l.part
	var err error
	switch l.kind {
	case deviceCalls:
		err = g.device.Wait(g.ctx)
	case hostTransfers:
		err = p.comm.transfers.Wait(g.ctx, &p.transfers)
	case hostCollectives:
		err = p.comm.awaitTurn(g.ctx, p.turn, p.collectives[0])
		for i := 0; err == nil && i < len(p.collectives); i++ {
			err = p.comm.runOnHost(g.ctx, p.collectives[i])
			p.comm.roster.Flight.End(p.collectives[i].Mark, p.comm.outcome(err))
		}
		p.comm.order.passTurn()
	}
	if err != nil {
		g.fail(err)
	}
}

// fail keeps the first error. If that has ended one communicator, it ends the group's others too:
// their calls must be over before the group can return, and might never be.
func (g *Group) fail(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.err = cmp.Or(g.err, err)
	if slices.ContainsFunc(g.parts, func(p *part) bool { return p.comm.roster.Err() != nil }) {
		for _, p := range g.parts {
			_ = p.comm.roster.Raise(g.err)
		}
	}
}
