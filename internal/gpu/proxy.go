package gpu

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/span"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A Span carries GPU calls between hosts. Both methods block, and end when the communicator fails.
type Span interface {
	// RunAt runs a collective on the buffers that a site stands for, one at a time.
	RunAt(ctx context.Context, k *call.Call, site span.Site) error
	// Transfer makes a send or receive of host memory with another host.
	Transfer(ctx context.Context, k *call.Call) error
}

// A proxy makes a rank's calls that involve other hosts, each once its stream has reached it. Like
// the monitor it never calls the driver: the engine does all that touches the GPU.
type proxy struct {
	*attachment
	span    Span
	pads    padPool
	site    site
	notices keptNotices
	workers sync.WaitGroup
	// The collectives have a goroutine to themselves, which saves them a hand-over.
	collectives, transfers dispatcher
}

func newProxy(a *attachment) *proxy {
	p := &proxy{attachment: a, span: a.member.cfg.Span, pads: padPool{attachment: a}}
	for _, d := range p.dispatchers() {
		d.proxy, d.lanes, d.work = p, map[laneKey]*lane{}, make(chan struct{}, 1)
		p.workers.Go(d.serve)
	}
	return p
}

func (p *proxy) dispatchers() [2]*dispatcher { return [...]*dispatcher{&p.collectives, &p.transfers} }

// wake has the proxy notice that the communicator has ended.
func (p *proxy) wake() {
	for _, d := range p.dispatchers() {
		d.wake()
	}
}

// close follows wake.
func (p *proxy) close() {
	p.workers.Wait()
	if p.site.pad != nil {
		p.site.pad.unmap()
	}
	p.pads.close()
}

// A lane is calls that go one at a time, and in the same order on all their ranks.
type lane struct {
	direct   []*errand // by number
	captured []*errand
	busy     bool
}

// A laneKey is zero for the collectives.
type laneKey struct {
	kind      call.Kind
	peer, tag int
}

// next returns a call whose turn it is and that its stream has reached, or nil.
func (l *lane) next(unposted uint64) *errand {
	l.captured = slices.DeleteFunc(l.captured, func(e *errand) bool { return e.Phase() == wire.Withdrawn })
	for _, e := range l.captured {
		// The branches of a graph run in any order, so its calls go in the order of their capture.
		if e.reached() && (e.previous == nil || e.previous.runs > e.runs) {
			return e
		}
	}
	if len(l.direct) == 0 || l.direct[0].call.Seq > unposted || !l.direct[0].reached() {
		return nil
	}
	e := l.direct[0]
	l.direct[0], l.direct = nil, l.direct[1:]
	return e
}

func (l *lane) add(e *errand) {
	if e.kind != inGraph {
		i := len(l.direct)
		for i > 0 && l.direct[i-1].call.Seq > e.call.Seq {
			i--
		}
		l.direct = slices.Insert(l.direct, i, e)
		return
	}
	for _, earlier := range l.captured {
		if earlier.capture == e.capture {
			e.previous = earlier
		}
	}
	l.captured = append(l.captured, e)
}

// A dispatcher watches lanes and starts their calls.
type dispatcher struct {
	*proxy
	work chan struct{} // ends the sleep of a dispatcher with nothing to watch
	bell shm.Bell      // ends a nap, which a timer could not keep short enough

	mu    sync.Mutex
	lanes map[laneKey]*lane // nil once it has stopped
}

// A stream cannot wake the dispatcher, so it polls as the engine does, ever more slowly.
const (
	proxySpin       = time.Millisecond
	proxyLongestNap = 4 * time.Millisecond
)

// submit takes a call whose post has been sent.
func (p *proxy) submit(e *errand) {
	d, key := &p.collectives, laneKey{}
	if c := &e.call; c.Kind.IsTransfer() {
		d, key = &p.transfers, laneKey{c.Kind, c.Peer, c.Tag}
	}
	defer d.wake()
	d.mu.Lock()
	defer d.mu.Unlock()
	if e.kind != inGraph {
		roster.Background.Add(1)
		p.member.unposted.remove(&e.call)
	}
	if d.lanes == nil {
		e.end(p.roster.Err())
		return
	}
	if d.lanes[key] == nil {
		d.lanes[key] = new(lane)
	}
	d.lanes[key].add(e)
}

func (d *dispatcher) wake() {
	select {
	case d.work <- struct{}{}:
	default:
	}
	d.bell.Ring()
}

func (d *dispatcher) serve() {
	defer d.stop()
	for active := time.Now(); d.roster.Err() == nil; {
		l, e, watching := d.pick()
		switch idle := time.Since(active); {
		case e != nil && d == &d.collectives:
			d.run(l, e)
		case e != nil:
			d.workers.Go(func() { d.run(l, e) })
		case !watching:
			<-d.work
		case idle < proxySpin:
			runtime.Gosched()
			shm.Yield()
			continue
		case !d.nap(min(idle/64, proxyLongestNap)):
			continue
		}
		active = time.Now()
	}
}

// nap reports whether the dispatcher was woken.
func (d *dispatcher) nap(limit time.Duration) bool {
	ticket := d.bell.Arm()
	defer d.bell.Disarm()
	select {
	case <-d.work:
		return true
	default:
		return d.bell.Sleep(ticket, limit)
	}
}

// pick returns a call to start or else, whether any may become so without a wake.
func (d *dispatcher) pick() (_ *lane, _ *errand, watching bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	unposted := d.member.unposted.first(d == &d.collectives)
	for key, l := range d.lanes {
		if l.busy {
			continue
		}
		if d.yields(key, l) {
			watching = true
			continue
		}
		if e := l.next(unposted); e != nil {
			l.busy = true
			e.started.Store(true)
			return l, e, true
		}
		if len(l.direct)+len(l.captured) > 0 {
			watching = true
		} else if key != (laneKey{}) {
			delete(d.lanes, key)
		}
	}
	return nil, nil, watching
}

func (d *dispatcher) run(l *lane, e *errand) {
	err := d.make(e)
	d.mu.Lock()
	e.runs++
	l.busy = false
	d.mu.Unlock()
	e.end(err)
	d.wake()
}

// stop ends the calls that have not started. The monitor frees their streams.
func (d *dispatcher) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range d.lanes {
		for _, e := range l.direct {
			e.end(d.roster.Err())
		}
	}
	d.lanes = nil
}
