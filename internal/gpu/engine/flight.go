package engine

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/gpu/work"
)

// A flight is operations that were launched together, or the job of a pad.
type flight struct {
	ops     []operation
	pad     *pad
	device  *device
	mark    uint32 // behind the work
	markErr error
	err     error

	staged bool
	ended  atomic.Bool // set by the staged lane, after err
}

// launch starts every operation whose streams have all reached it. Those that lead to the same GPU
// share a flight, so the transfers of a group become one kernel.
func (e *engine) launch() (launched bool) {
	// Looking at later calls first keeps the calls of one stream in order: if a stream has reached
	// one, it is then seen to have reached those before it.
	for i := len(e.waiting) - 1; i >= 0; i-- {
		e.waiting[i].reached = e.waiting[i].ready()
	}
	var f *flight
	kept := e.waiting[:0]
	for _, op := range e.waiting {
		if !op.reached || !op.claim() {
			kept = append(kept, op)
			continue
		}
		first := op.match.Posts[0]
		if first.Signature.Memory == call.Captured {
			kept = append(kept, op)
		}
		staged := slices.ContainsFunc(op.match.Posts, func(p *post) bool { return p.Staged() })
		// A failure to plan takes the whole flight with it, so communicators do not share one.
		if f == nil || staged || f.staged || f.device != first.member.client.device || f.ops[0].comm != op.comm {
			e.takeOff(f)
			f = e.newFlight(first.member.client.device, staged)
		}
		f.ops = append(f.ops, op)
	}
	e.waiting = kept
	e.takeOff(f)
	return f != nil
}

func (op operation) ready() bool {
	for _, p := range op.match.Posts {
		if p == nil || p.ticket.Ready.Load() == 0 || p.running {
			return false
		}
	}
	return true
}

// claim stops the ranks from withdrawing the operation, unless one already has.
func (op operation) claim() bool {
	wait := op.signalWait()
	if wait != nil && wait.starved() {
		return false
	}
	for i, p := range op.match.Posts {
		if p.abandoned || !p.ticket.Move(wire.Armed, wire.Running) {
			for _, claimed := range op.match.Posts[:i] {
				claimed.ticket.Move(wire.Running, wire.Armed)
			}
			return false
		}
	}
	for _, p := range op.match.Posts {
		p.running = true
		p.ticket.Ready.Store(0)
		if p.scalarInSlot {
			p.Scalar = p.ticket.Scalar.Load()
		}
	}
	if wait != nil {
		wait.link().delivered -= wait.Scalar
	}
	return true
}

func (e *engine) newFlight(d *device, staged bool) *flight {
	n := len(e.flights)
	e.flights = slices.Grow(e.flights, 1)[:n+1]
	if e.flights[n] == nil {
		e.flights[n] = new(flight)
	}
	f := e.flights[n]
	f.ops, f.pad, f.device, f.err, f.staged = f.ops[:0], nil, d, nil, staged
	f.ended.Store(false)
	return f
}

func (e *engine) takeOff(f *flight) {
	switch {
	case f == nil:
	case f.staged:
		e.staged.submit(f)
	default:
		f.err = f.run(e.executor, &e.plan, f.device.stream)
		f.mark, f.markErr = f.device.mark()
	}
}

func (f *flight) run(executor *work.Executor, plan *work.Plan, stream cuda.Stream) error {
	if f.pad != nil {
		return executor.Run(&f.pad.job.plan, f.pad.owner.home.Place, stream)
	}
	defer plan.Reset()
	for _, op := range f.ops {
		work.Add(plan, op.match)
	}
	return executor.Run(plan, f.ops[0].match.Posts[0].Place, stream)
}

// checkFlights returns an error if a GPU has failed, so that a flight will never end.
func (e *engine) checkFlights() error {
	for _, f := range e.flights {
		if err := cmp.Or(f.markErr, f.device.check()); err != nil {
			return err
		}
	}
	return nil
}

// land ends the flights whose work is over.
func (e *engine) land() (landed bool) {
	for i := 0; i < len(e.flights); {
		f := e.flights[i]
		if over := f.ended.Load() || (!f.staged && f.device.hasPassed(f.mark)); !over {
			i++
			continue
		}
		for _, op := range f.ops {
			e.finish(op, f.err)
		}
		if f.pad != nil {
			e.finishJob(f.pad, f.err)
		}
		last := len(e.flights) - 1
		copy(e.flights[i:], e.flights[i+1:])
		e.flights[last], e.flights, landed = f, e.flights[:last], true
	}
	return landed
}

func (e *engine) finish(op operation, err error) {
	captured, next := op.match.Posts[0].Signature.Memory == call.Captured, wire.Complete
	if err == nil {
		if first := op.match.Posts[0]; first.signals() {
			e.deliver(first)
		}
		for _, p := range op.match.Posts { // first, since the streams are waiting for nothing else
			p.ticket.Done.Store(wire.Finished)
		}
	} else if !errors.Is(err, errGivenUp) {
		op.fail(err)
	}
	if captured || err != nil {
		next = wire.Armed
	}
	for _, p := range op.match.Posts {
		p.running = false
		if err == nil {
			p.ticket.Runs.Add(1)
		} else { // the stream still waits, and must be seen to
			p.abandoned = true
			p.ticket.Ready.Store(1)
		}
		p.ticket.Move(wire.Running, next)
		p.member.client.flags.Bell.Ring()
	}
	if !captured {
		e.discard(op)
	} else if slices.ContainsFunc(op.match.Posts, func(p *post) bool { return p.abandoned }) {
		e.tidy()
	}
}
