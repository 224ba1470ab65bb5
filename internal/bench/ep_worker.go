package bench

import (
	"context"
	"errors"
	"io"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
)

// An epWorker is one rank of the benchmark of dispatch and combine.
type epWorker struct {
	*station
	plan    *epPlan
	group   *ep.Group
	handle  epHandle
	batch   ep.Batch
	answers tutti.Buffer // of the experts, apart from the rows that they received
	out     ep.Outputs
}

// An epHandle makes the calls that are timed.
type epHandle interface {
	Dispatch(ctx context.Context, dst ep.Received, src ep.Batch) error
	Combine(ctx context.Context, dst, src tutti.Buffer) error
}

func (p *epPlan) runRank(ctx context.Context, st *station) (wrong int64, err error) {
	w := &epWorker{station: st, plan: p}
	if err := w.open(ctx); err != nil {
		return 0, err
	}
	return w.runAndClose(ctx)
}

func (w *epWorker) open(ctx context.Context) (err error) {
	device := w.device.handle()
	if device == nil {
		if w.conditions.CopyRate, err = w.hostCopyRate(ctx); err != nil {
			return err
		}
	}
	if w.group, err = ep.NewGroup(ctx, w.device.order(w.comm), device, w.plan.config); err != nil {
		return err
	}
	if w.handle, err = w.group.NewHandle(); err != nil {
		return err
	}
	shapes := w.plan.inputShapes(w.plan.timed.Tokens(w.comm.Rank()))
	for i, b := range [...]*tutti.Buffer{&w.batch.Tokens, &w.batch.Experts, &w.batch.Weights, &w.answers} {
		shape := shapes[i]
		memory, err := w.device.allocate(max(shape.Len(), 1) * shape.Type.Size())
		if err == nil {
			*b, err = memory(shape.Type)
		}
		if err != nil {
			return err
		}
		*b = b.Slice(0, shape.Len())
	}
	w.out, err = w.group.Alloc()
	return err
}

func (w *epWorker) runAndClose(ctx context.Context) (wrong int64, err error) {
	r := w.plan.report(w.conditions)
	if err := w.measure(ctx, r); err != nil {
		return 0, err
	}
	if w.comm.Rank() == 0 {
		text := r.table()
		if w.setup.JSON {
			text = asJSON(r)
		}
		if _, err := io.WriteString(w.stdout, text); err != nil {
			return 0, err
		}
	}
	return r.Wrong, errors.Join(w.group.Close(), w.group.Free(w.out))
}

// measure times the calls, and validates what the timed round trips leave. Those all have the same
// inputs, so that data left over from one could pass for the result of the next. A single round trip
// with other tokens and another routing is therefore validated too.
func (w *epWorker) measure(ctx context.Context, r *epReport) error {
	dispatch := func() error { return w.handle.Dispatch(ctx, w.out.Received, w.batch) }
	combineRows := func() error { return w.handle.Combine(ctx, w.out.Combined, w.answers) }
	roundTrip := func() error {
		if err := dispatch(); err != nil {
			return err
		}
		return combineRows()
	}
	timed, err := w.trial(ctx, w.plan.timed, func() error {
		if err := w.run(ctx, roundTrip, w.setup.Warmups); err != nil {
			return err
		}
		if err := w.time(ctx, &r.Dispatch, dispatch); err != nil {
			return err
		}
		if err := w.time(ctx, &r.Combine, combineRows); err != nil {
			return err
		}
		if err := w.poisonOutputs(); err != nil {
			return err
		}
		return w.time(ctx, &r.RoundTrip, roundTrip)
	})
	if err != nil {
		return err
	}
	fresh, err := w.trial(ctx, w.plan.fresh, func() error { return w.run(ctx, roundTrip, 1) })
	if err != nil {
		return err
	}
	r.Wrong, err = combine(ctx, w.comm, int64(max(timed, fresh)), tutti.Sum)
	return err
}

func (w *epWorker) time(ctx context.Context, f *epFigures, call func() error) (err error) {
	timer := w.timer(call)
	if f.Iterations, err = timer.calibrate(ctx, f.Bytes); err != nil {
		return err
	}
	seconds, err := timer.median(ctx, f.Iterations, timer.batches)
	f.Micros, f.Rate = seconds*1e6, float64(f.Bytes)/seconds/1e9
	f.Floor = 100 * f.Rate / w.conditions.CopyRate
	return err
}
