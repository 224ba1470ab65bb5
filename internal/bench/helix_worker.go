package bench

import (
	"context"
	"io"
	"runtime"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/bench/decode"
)

// attend is the call that is timed. Tests replace it with faulty ones.
var attend = (*helix.Group).Attend

// A helixWorker is one rank of the benchmark of decode attention.
type helixWorker struct {
	*station
	plan   *helixPlan
	report *helixReport
}

func (p *helixPlan) runRank(ctx context.Context, st *station) (wrong int64, err error) {
	w := &helixWorker{st, p, p.report(st.conditions)}
	if err := w.print((*helixReport).begin); err != nil {
		return 0, err
	}
	for _, problem := range p.problems {
		if err := w.solve(ctx, problem); err != nil {
			return 0, err
		}
	}
	if w.setup.JSON && w.comm.Rank() == 0 {
		_, err = io.WriteString(w.stdout, asJSON(w.report))
		return w.report.Wrong, err
	}
	return w.report.Wrong, w.print((*helixReport).end)
}

// print adds to the table, if there is one.
func (w *helixWorker) print(stage func(*helixReport) string) (err error) {
	if w.comm.Rank() == 0 && !w.setup.JSON {
		_, err = io.WriteString(w.stdout, stage(w.report))
	}
	return err
}

// solve measures and prints a row for each medium.
func (w *helixWorker) solve(ctx context.Context, p decode.Problem) error {
	t, err := newHelixTrial(ctx, w.station, p)
	if err != nil {
		return err
	}
	runtime.GC() // or the references' garbage would be collected while steps are timed
	for _, p.Medium = range w.plan.media {
		group, err := helix.NewGroup(ctx, w.device.order(w.comm), w.device.handle(), p.Config)
		if err != nil {
			return err
		}
		used := group.Medium()
		r := newHelixRow(p, used)
		if err := t.measure(ctx, group, &r); err != nil {
			return err
		}
		if err := group.Close(); err != nil {
			return err
		}
		w.report.add(r)
		if err := w.print((*helixReport).latest); err != nil {
			return err
		}
		if used == helix.AllToAll { // as the first of both, it is all that works here
			break
		}
	}
	return nil
}

// measure times steps, and validates the last of them and one with other queries.
func (t *helixTrial) measure(ctx context.Context, group *helix.Group, r *helixRow) error {
	step := func(peak int) func() error {
		return func() error { return attend(group, ctx, t.out, t.cache, t.queries[peak]) }
	}
	if err := group.Append(ctx, t.cache, t.newKeys, t.newValues); err != nil {
		return err
	}
	if err := t.run(ctx, step(0), t.setup.Warmups); err != nil {
		return err
	}
	timer := t.timer(step(0))
	iterations, err := timer.calibrate(ctx, r.Bytes)
	if err != nil {
		return err
	}
	timed, err := t.check(ctx, 0, r.Medium, func() error {
		seconds, err := timer.median(ctx, iterations, timer.batches)
		r.Micros, r.Rate, r.Iterations = seconds*1e6, float64(r.Bytes)/seconds/1e9, iterations
		return err
	})
	if err != nil {
		return err
	}
	fresh, err := t.check(ctx, 1, r.Medium, func() error { return t.run(ctx, step(1), 1) })
	if err != nil {
		return err
	}
	r.Wrong, err = combine(ctx, t.comm, int64(max(timed, fresh)), tutti.Sum)
	return err
}
