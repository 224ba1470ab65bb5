package work

import (
	"errors"
	"slices"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/kernels"
)

// minSliceBytes is the least that is worth giving a GPU of its own.
const minSliceBytes = 4096

// An Executor runs plans. It serves one goroutine at a time.
type Executor struct {
	lanes  []*lane
	lead   *lane   // of the current run
	others []*lane // the other lanes that it uses
	homes  []*lane
	bounce bounce
	table  []uint64
}

// A lane is the queue of one place.
type lane struct {
	Place
	own     cuda.Stream // made at first need
	stream  cuda.Stream // in the current run
	event   cuda.Event
	kernels kernels.Set
	tasks   []kernels.Task // not yet launched
	addrs   []cuda.Ptr     // backs their lists
}

// NewExecutor returns an executor. staging is memory that the owners of Owner buffers map too;
// with nil, the executor maps its own if it comes to need any.
func NewExecutor(staging []byte) *Executor { return &Executor{bounce: bounce{memory: staging}} }

// Run queues a plan so that it acts as one piece of work on a stream at the given place.
// It waits for the GPU only if the plan has Owner buffers.
func (e *Executor) Run(p *Plan, at Place, stream cuda.Stream) error {
	e.lead, e.others = e.laneAt(at), e.others[:0]
	e.lead.stream = stream
	// Even after an error, the stream must cover whatever was launched.
	return errors.Join(e.run(p), e.gather())
}

func (e *Executor) run(p *Plan) error {
	for i := range p.tasks {
		if err := e.assign(&p.tasks[i]); err != nil {
			return err
		}
	}
	start := 0
	for _, end := range p.ends {
		if err := e.runCustom(p.custom[start:end]); err != nil {
			return err
		}
		start = end
	}
	return nil
}

func (e *Executor) laneAt(p Place) *lane {
	for _, l := range e.lanes {
		if l.Place == p {
			return l
		}
	}
	e.lanes = append(e.lanes, &lane{Place: p, kernels: *p.GPU.kernels})
	return e.lanes[len(e.lanes)-1]
}

// use brings a lane into the run, behind what the lead lane holds so far.
func (e *Executor) use(l *lane) error {
	if l == e.lead || slices.Contains(e.others, l) {
		return nil
	}
	if l.own == 0 {
		cur := l.GPU.Context.Enter()
		own, err := cur.NewStream()
		cur.Exit()
		if err != nil {
			return err
		}
		l.own = own
	}
	l.stream, e.others = l.own, append(e.others, l)
	return l.follow(e.lead)
}

// gather launches what the lanes hold, and has the lead lane wait for the others.
func (e *Executor) gather() error {
	err := e.lead.flush()
	for _, l := range e.others {
		err = errors.Join(err, l.flush(), e.lead.follow(l))
	}
	e.others = e.others[:0]
	return err
}

// follow makes l wait for the work that is now queued on other.
func (l *lane) follow(other *lane) error {
	if err := other.mark(&other.event); err != nil {
		return err
	}
	return l.await(other.event)
}

// mark records an event of l's context, which it makes at first need.
func (l *lane) mark(event *cuda.Event) (err error) {
	cur := l.GPU.Context.Enter()
	defer cur.Exit()
	if *event == 0 {
		if *event, err = cur.NewEvent(); err != nil {
			return err
		}
	}
	return cur.Record(*event, l.stream)
}

func (l *lane) await(event cuda.Event) error {
	cur := l.GPU.Context.Enter()
	defer cur.Exit()
	return cur.WaitEvent(l.stream, event)
}

// assign gives each GPU that holds one of a task's buffers a slice of it, if each can reach them
// all. Otherwise the task goes through staging memory.
func (e *Executor) assign(t *task) error {
	e.homes = e.homes[:0]
	for b := range t.buffers {
		if !slices.ContainsFunc(e.homes, func(l *lane) bool { return l.Place == b.Post.Place }) {
			e.homes = append(e.homes, e.laneAt(b.Post.Place))
		}
	}
	for _, l := range e.homes {
		for b := range t.buffers {
			if !l.reaches(b) {
				return e.stage(t)
			}
		}
	}
	nbytes := t.srcs[0].Bytes
	slice := max((nbytes/uint64(len(e.homes))+256)&^255, minSliceBytes)
	for i, offset := 0, uint64(0); offset < nbytes; i, offset = i+1, offset+slice {
		l := e.homes[i]
		if err := e.use(l); err != nil {
			return err
		}
		for b := range t.buffers {
			addr, err := b.address(l.GPU)
			if err != nil {
				return err
			}
			l.addrs = append(l.addrs, addr+cuda.Ptr(offset))
		}
		l.add(t, min(slice, nbytes-offset))
	}
	return nil
}

// buffers yields the sources and then the destinations.
func (t *task) buffers(yield func(*Buffer) bool) {
	for _, list := range [...][]Buffer{t.srcs, t.dsts} {
		for i := range list {
			if !yield(&list[i]) {
				return
			}
		}
	}
}

// add appends part of t, whose addresses are the last ones in l.addrs.
func (l *lane) add(t *task, nbytes uint64) {
	addrs := l.addrs[len(l.addrs)-len(t.srcs)-len(t.dsts):]
	l.tasks = append(l.tasks, kernels.Task{
		Kind: t.kind, Srcs: addrs[:len(t.srcs)], Dsts: addrs[len(t.srcs):], Bytes: nbytes, Reduction: t.reduction,
	})
}

func (l *lane) flush() error {
	if len(l.tasks) == 0 {
		return nil
	}
	cur := l.GPU.Context.Enter()
	defer cur.Exit()
	err := l.kernels.Run(cur, l.stream, l.tasks)
	l.tasks, l.addrs = l.tasks[:0], l.addrs[:0]
	return err
}

// Close frees the executor's resources. It may wait for its work.
func (e *Executor) Close() {
	e.bounce.close()
	for _, l := range e.lanes {
		cur := l.GPU.Context.Enter()
		if l.own != 0 {
			_ = cur.DestroyStream(l.own)
		}
		if l.event != 0 {
			_ = cur.DestroyEvent(l.event)
		}
		cur.Exit()
	}
	e.lanes = nil
}
