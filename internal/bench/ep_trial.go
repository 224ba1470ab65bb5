package bench

import (
	"bytes"
	"cmp"
	"context"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/bench/moe"
	"github.com/tutti/tutti/internal/dtype"
)

// stagedBytes is about how much of a tensor is written, or fetched and compared, at a time.
const stagedBytes = 2 << 20

// poisonTile is what outputs hold before a call. No token has such channels, and no expert such an id.
var poisonTile = bytes.Repeat([]byte{0xa5}, 4096)

// trial gives a problem's inputs to calls, and returns how many elements of this rank's outputs they leave wrong.
func (w *epWorker) trial(ctx context.Context, p moe.Problem, calls func() error) (wrong int, err error) {
	p.AnyOrder = w.network != "" || w.setup.gpus > 1 // the reference adds as one island does
	r := p.Rank(w.comm.Rank())
	err = cmp.Or(
		w.write(ctx, w.batch.Tokens, r.Tokens()), w.write(ctx, w.batch.Experts, r.Experts()), w.write(ctx, w.batch.Weights, r.Weights()),
		w.write(ctx, w.answers, r.Answers()), w.poisonOutputs(), w.device.sync(ctx),
	)
	if err == nil {
		err = w.comm.Barrier(ctx)
	}
	if err == nil {
		err = calls()
	}
	if err != nil {
		return 0, err
	}
	for _, o := range w.outputs() {
		found, err := w.countWrong(ctx, o.name, o.buffer, o.expected(r))
		if err != nil {
			return 0, err
		}
		wrong += found
	}
	return wrong, nil
}

// An epOutput is a result of a call, and where the reference has it. Its buffer is empty if the layout has none.
type epOutput struct {
	name     string
	buffer   tutti.Buffer
	expected func(*moe.Rank) moe.Tensor
}

func (w *epWorker) outputs() []epOutput {
	o := &w.out
	return []epOutput{
		{"dispatch: counts", o.Counts, (*moe.Rank).Counts},
		{"dispatch: sources", o.Sources, (*moe.Rank).Sources},
		{"dispatch: offsets", o.Offsets, (*moe.Rank).Offsets},
		{"dispatch: tokens", o.Tokens, (*moe.Rank).ReceivedTokens},
		{"dispatch: scales", o.Scales, (*moe.Rank).ReceivedScales},
		{"dispatch: weights", o.Weights, (*moe.Rank).ReceivedWeights},
		{"dispatch: experts", o.Experts, (*moe.Rank).ReceivedExperts},
		{"combine", o.Combined, (*moe.Rank).Combined},
	}
}

func (w *epWorker) poison(b tutti.Buffer) error { return w.fill(b, poisonTile) }

func (w *epWorker) poisonOutputs() (err error) {
	for _, o := range w.outputs() {
		err = cmp.Or(err, w.poison(o.buffer))
	}
	return err
}

// inParts passes use each part of a buffer, the index of its first row, and what the tensor makes of it once poisoned.
func (w *epWorker) inParts(b tutti.Buffer, t moe.Tensor, use func(part tutti.Buffer, first int, want []byte) error) error {
	if b.Len() == 0 {
		return nil
	}
	rows, rowBytes := b.Len()/t.Width, t.Width*b.Type().Size()
	step := min(max(stagedBytes/rowBytes, 1), rows)
	scratch, blank := make([]byte, step*rowBytes), bytes.Repeat(poisonTile[:1], rowBytes)
	for first := 0; first < rows; first += step {
		n := min(step, rows-first)
		for i := range n {
			row := scratch[i*rowBytes:][:rowBytes]
			copy(row, blank)
			t.Row(first+i, row)
		}
		if err := use(b.Slice(first*t.Width, (first+n)*t.Width), first, scratch[:n*rowBytes]); err != nil {
			return err
		}
	}
	return nil
}

func (w *epWorker) write(ctx context.Context, b tutti.Buffer, t moe.Tensor) error {
	return w.inParts(b, t, func(part tutti.Buffer, _ int, rows []byte) error {
		from, err := tutti.HostBytes(rows, b.Type())
		if err != nil {
			return err
		}
		return cmp.Or(w.device.copy(part, from), w.device.sync(ctx))
	})
}

// countWrong compares all of a buffer with the reference, even rows that a call must leave alone.
func (w *epWorker) countWrong(ctx context.Context, name string, b tutti.Buffer, t moe.Tensor) (wrong int, err error) {
	err = w.inParts(b, t, func(part tutti.Buffer, first int, want []byte) error {
		got, err := w.fetch(ctx, part)
		if err != nil {
			return err
		}
		found, f := compare(dtype.Type(b.Type()), got, want)
		if wrong += found; found > 0 {
			w.complain(name, dtype.Type(b.Type()), f, "row", first+f.index/t.Width, "column", f.index%t.Width)
		}
		return nil
	})
	return wrong, err
}
