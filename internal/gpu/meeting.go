package gpu

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu/work"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/roster"
)

// A meeting is where the ranks of a communicator within one process make their GPU calls.
//
// Such ranks share hardware queues, so a stream that waited for a call that is yet to be made could
// block that very call. Instead each rank waits on the host until all have arrived, and one queues
// the work for all: one stream waits for the others, runs the kernel, and is waited for in turn. Every
// wait is then for work that is already queued, so none can last, and a failure has no stream to free.
type meeting struct {
	runtime *Runtime
	comm    uint64
	seats   int // guarded by runtime.mu

	// The driver is about half as fast on a core that has not just used it. So calls are left at
	// the door, and the clerk, who queued the last operation, gets the first chance to take them in.
	door  atomic.Pointer[visitor] // the latest arrival that is not in the matcher yet
	clerk atomic.Pointer[seat]

	mu       sync.Mutex
	arrivals []*visitor // scratch
	matcher  *work.Matcher[*visitor]
	executor *work.Executor
	plan     work.Plan
}

// A seat is one rank's place at a meeting.
type seat struct {
	meeting *meeting
	device  *Device
	place   work.Place
	stream  *Stream    // for calls that have none
	event   cuda.Event // guarded by meeting.mu
}

func takeSeat(m *Member) (*seat, error) {
	d, r := m.device.Load(), m.roster
	gpu, err := d.kernels()
	if err != nil {
		return nil, failed("loading the kernels", err)
	}
	s := &seat{device: d, place: work.PlaceOf(gpu, r.Rank, m.cfg.Layout)}
	if s.stream, err = d.NewStream(); err != nil {
		return nil, err
	}
	cur := d.context.Enter()
	s.event, err = cur.NewEvent()
	cur.Exit()
	if err != nil {
		return nil, errors.Join(failed("creating an event", err), s.stream.Close())
	}
	d.runtime.mu.Lock()
	defer d.runtime.mu.Unlock()
	if s.meeting = d.runtime.meetings[r.Comm]; s.meeting == nil {
		s.meeting = &meeting{runtime: d.runtime, comm: r.Comm, matcher: work.NewMatcher[*visitor](r.Global, nil), executor: work.NewExecutor(nil)}
		d.runtime.meetings[r.Comm] = s.meeting
	}
	s.meeting.seats++
	return s, nil
}

func (s *seat) leave() {
	m := s.meeting
	m.runtime.mu.Lock()
	m.seats--
	last := m.seats == 0
	if last {
		delete(m.runtime.meetings, m.comm)
	}
	m.runtime.mu.Unlock()
	if last {
		m.executor.Close()
	}
	_ = s.stream.Close()
	cur := s.device.context.Enter()
	defer cur.Exit()
	_ = cur.DestroyEvent(s.event)
}

// serve takes in the calls at the door, on the goroutine of by's rank.
func (m *meeting) serve(by *visitor) {
	if m.door.Load() != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.takeIn(by)
	}
}

// takeIn is serve for a caller that holds m.mu.
func (m *meeting) takeIn(by *visitor) {
	m.arrivals = m.arrivals[:0]
	for v := m.door.Swap(nil); v != nil; v = v.earlier {
		m.arrivals = append(m.arrivals, v)
	}
	for _, v := range slices.Backward(m.arrivals) {
		if v.roster.Err() != nil { // its rank is about to abandon it, and the others learn why from the roster
			continue
		}
		if match := m.matcher.Add(v); match != nil {
			m.settle(match, v.roster, by)
			m.matcher.Recycle(match)
		}
	}
}

// settle queues an operation or fails it, and lets its ranks go. last is the roster of the call that
// completed it. A rank may close as soon as it is served, so only by's roster is safe from then on.
func (m *meeting) settle(match *work.Match[*visitor], last *roster.Roster, by *visitor) {
	err := match.Err
	if err == nil {
		err = m.queue(match)
	}
	if err != nil {
		err = last.Raise(err)
	}
	if m.clerk.Load() != by.seat {
		m.clerk.Store(by.seat)
	}
	sender := match.Posts[0].post.Rank
	for _, guest := range match.Posts {
		bell := by.roster.Inbox(guest.post.Rank)
		if guest.sender, guest.err = sender, err; err == nil { // nothing can hold it up any more
			guest.roster.End(guest.record, recorder.Done)
		}
		guest.served.Store(true)
		bell.Ring()
	}
}

func (m *meeting) queue(match *work.Match[*visitor]) error {
	lead := match.Posts[0]
	others := func(yield func(*visitor) bool) {
		for i, v := range match.Posts {
			repeated := slices.ContainsFunc(match.Posts[:i], func(w *visitor) bool { return w.on == v.on && w.seat.device == v.seat.device })
			if !repeated && !yield(v) {
				return
			}
		}
	}
	cur := lead.seat.device.context.Enter()
	defer cur.Exit()
	var err error
	for v := range others {
		if v != lead {
			err = cmp.Or(err, v.mark(cur, lead), cur.WaitEvent(lead.on, v.seat.event))
		}
	}
	if err != nil {
		return failed("ordering the ranks' streams", err)
	}
	work.Add(&m.plan, match)
	err = m.executor.Run(&m.plan, lead.post.Place, lead.on)
	m.plan.Reset()
	marked := false
	for v := range others {
		if v != lead {
			if !marked {
				marked, err = true, cmp.Or(err, cur.Record(lead.seat.event, lead.on))
			}
			err = cmp.Or(err, v.follow(cur, lead))
		}
	}
	if device, ok := errors.AsType[*fault.DeviceError](err); ok {
		return device
	}
	return failed("queueing a call", err)
}

// mark records the visitor's event. cur is the lead's context, which most often is its own too.
func (v *visitor) mark(cur cuda.Current, lead *visitor) error {
	if v.seat.device != lead.seat.device {
		cur = v.seat.device.context.Enter()
		defer cur.Exit()
	}
	return cur.Record(v.seat.event, v.on)
}

// follow makes the visitor's stream wait for the lead's event.
func (v *visitor) follow(cur cuda.Current, lead *visitor) error {
	if v.seat.device != lead.seat.device {
		cur = v.seat.device.context.Enter()
		defer cur.Exit()
	}
	return cur.WaitEvent(v.on, lead.seat.event)
}
