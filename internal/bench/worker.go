package bench

import (
	"context"
	"fmt"
	"io"

	"github.com/tutti/tutti"
)

// A worker is one rank of a benchmark of collectives. Every rank builds the same report, and rank 0 prints it.
type worker struct {
	*station
	plan    *plan
	in, out memory
	windows []*windowed // behind those, with --window
	report  report
}

func (p *plan) runRank(ctx context.Context, st *station) (wrong int64, err error) {
	w := &worker{station: st, plan: p, report: report{conditions: st.conditions, Validated: p.Checks > 0}}
	if w.in, err = w.allocate(ctx, p.bufferBytes()); err != nil {
		return 0, err
	}
	if w.out, err = w.allocate(ctx, p.bufferBytes()); err != nil {
		return 0, err
	}
	if err := w.print(format.begin); err != nil {
		return 0, err
	}
	for _, s := range p.series() {
		if err := w.sweep(ctx, s); err != nil {
			return 0, err
		}
	}
	for _, window := range w.windows {
		if err := window.close(); err != nil {
			return 0, err
		}
	}
	return w.report.Wrong, w.print(format.end)
}

func (w *worker) print(stage func(format, *report) string) error {
	if w.comm.Rank() != 0 {
		return nil
	}
	var f format = tableFormat{}
	if w.plan.JSON {
		f = jsonFormat{}
	} else if w.plan.CSV {
		f = csvFormat{}
	}
	_, err := io.WriteString(w.stdout, stage(f, &w.report))
	return err
}

// sweep measures and prints a row for each size.
func (w *worker) sweep(ctx context.Context, s series) error {
	patterns := make([]*pattern, 1+w.plan.Checks)
	for seed := range patterns {
		patterns[seed] = newPattern(s.Type, s.Op, w.plan.Ranks, uint64(seed))
		patterns[seed].anyOrder = w.network != "" && s.reduces
	}
	for _, count := range w.plan.counts(s) {
		shape := shape{ranks: w.plan.Ranks, root: s.root, count: count}
		r := s.describe(shape)
		for i, result := range []**figures{&r.OutOfPlace, &r.InPlace} {
			inPlace := i == 1
			if inPlace && (s.apart || w.plan.CSV) {
				break
			}
			t, err := w.prepare(ctx, s, shape, inPlace)
			if err != nil {
				return err
			}
			f, err := t.measure(ctx, patterns, r.Bytes, inPlace)
			if err != nil {
				return err
			}
			rate, ranks := float64(r.Bytes)/f.Micros/1e3, float64(shape.ranks)
			f.Algorithm, f.Bus = rate*s.algorithm(ranks), rate*s.bus(ranks)
			*result = f
		}
		if w.plan.Floor {
			r.Floor = 100 * float64(s.traffic(shape)) / (w.report.CopyRate * 1e3) / r.OutOfPlace.Micros
		}
		w.report.add(r)
		if err := w.print(format.latest); err != nil {
			return err
		}
	}
	return nil
}

// prepare lays one call out in the worker's buffers.
func (w *worker) prepare(ctx context.Context, s series, shape shape, inPlace bool) (*trial, error) {
	l := s.layout(shape, w.comm.Rank())
	source, placement := w.out, "in place"
	if !inPlace {
		source, placement = w.in, "out of place"
		l.inputAt, l.outputAt = 0, 0
	}
	src, err := source(tutti.Type(s.Type))
	if err != nil {
		return nil, err
	}
	dst, err := w.out(tutti.Type(s.Type))
	if err != nil {
		return nil, err
	}
	o := operands{
		shape: shape, layout: l, copy: w.device.copy, reduction: publicReduction(s.Reduction, w.comm.Rank()),
		src: src.Slice(l.inputAt, l.inputAt+l.input), dst: dst.Slice(l.outputAt, l.outputAt+l.outputCount()),
	}
	r := s.describe(shape)
	label := fmt.Sprintf("%s of %d %s, redop %s, root %d, %s", s.name, r.Count, r.Type, r.Reduction, r.Root, placement)
	return &trial{worker: w, operands: o, label: label, call: s.bind(ctx, w.device.order(w.comm), o)}, nil
}
