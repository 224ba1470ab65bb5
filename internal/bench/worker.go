package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/core"
)

// A worker is one rank of a benchmark. Every rank builds the same report, and rank 0 prints it.
type worker struct {
	plan    *plan
	comm    *tutti.Comm // on no stream
	device  device
	in, out memory
	report  report
	stdout  io.Writer
	network string // what carries data between hosts, if there are several

	staging    []byte
	complained bool
}

// runRank does one rank's part, and returns how many elements were wrong on all ranks. After a
// failure it leaves GPU memory to the end of the process, since freeing would wait for held streams.
func runRank(ctx context.Context, p *plan, comm *tutti.Comm, stdout io.Writer) (wrong int64, err error) {
	w := &worker{plan: p, comm: comm, stdout: stdout}
	if err := w.open(ctx); err != nil {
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
	if err := w.print(format.end); err != nil {
		return 0, err
	}
	if err := comm.Barrier(ctx); err != nil {
		return 0, err
	}
	return w.report.Wrong, w.device.close()
}

func (w *worker) open(ctx context.Context) (err error) {
	p := w.plan
	inner, _ := core.Unwrap.Comm(w.comm)
	if w.device, w.network = (host{}), inner.Transport(); w.network != "" && p.Transport == "shm" {
		return errors.New("--transport shm needs all ranks on one host; omit it")
	}
	w.report = report{
		Ranks: p.Ranks, Threads: p.Threads, Device: "cpu", Transport: "shm", Method: p.method().String(),
		Interleave: p.Interleave, Graph: p.Graph, Validated: p.Checks > 0,
	}
	if p.gpus > 0 {
		if err := w.useGPU(ctx); err != nil {
			return err
		}
	}
	w.report.Transport = cmp.Or(w.network, w.report.Transport)
	if w.in, err = w.device.allocate(p.bufferBytes()); err != nil {
		return err
	}
	if w.out, err = w.device.allocate(p.bufferBytes()); err != nil {
		return err
	}
	return w.introduce(ctx)
}

func (w *worker) useGPU(ctx context.Context) error {
	g, err := openGPU(ctx, w.comm.Rank()%w.plan.gpus, &w.plan.Options)
	if err != nil {
		return err
	}
	w.device, w.report.Device, w.report.Transport = g, "cuda", "cuda"
	if !w.plan.Floor {
		return nil
	}
	// One rank measures each GPU, while the others keep off it.
	var rate float64
	if err = w.comm.Barrier(ctx); err == nil && w.comm.Rank() < w.plan.gpus {
		rate, err = g.copyRate(ctx)
	}
	if err == nil {
		w.report.CopyRate, err = combine(ctx, w.comm, rate/1e9, tutti.Sum)
	}
	return err
}

// introduce learns where each rank runs.
func (w *worker) introduce(ctx context.Context) error {
	const nameBytes = 128
	name, names := make([]byte, nameBytes), make([]byte, nameBytes*w.comm.Size())
	copy(name, w.device.name())
	pids := make([]int64, w.comm.Size())
	err := w.comm.Group().
		AllGather(tutti.Host(names), tutti.Host(name)).
		AllGather(tutti.Host(pids), tutti.Host([]int64{int64(os.Getpid())})).
		Run(ctx)
	for rank, pid := range pids {
		name := bytes.TrimRight(names[rank*nameBytes:][:nameBytes], "\x00")
		w.report.Members = append(w.report.Members, member{rank, int(pid), string(name)})
	}
	return err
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
