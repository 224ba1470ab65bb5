package helix

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix/internal/cpu"
	"github.com/tutti/tutti/helix/internal/device"
	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/unwrap"
)

// A Partial is attention over some of the tokens, in rows that are each one head of one sequence. It has
// either MaxSum or LogSumExp.
//
// A row is empty if its maximum or logarithm is infinite, or its sum is 0. Its output then counts for
// nothing, even if it is NaN.
type Partial struct {
	// Output, [rows, size] of bfloat16, float16 or float32, is already divided by the sum.
	Output tutti.Buffer
	// MaxSum, float32 [rows, 2], has the greatest score m and the sum of exp(score - m).
	MaxSum tutti.Buffer
	// LogSumExp, float32 [rows], has the logarithm of the sum of exp(score).
	LogSumExp tutti.Buffer
	// Base2 says that this logarithm is to base 2. That of a [Result] is always natural.
	Base2 bool
}

// Merge merges count partial results of one process, with no group and no exchange. They lie one after the
// other in parts, whose Output is [count, rows, size]; dst gets [rows, size]. The size is a multiple of 4.
//
// The buffers are all on the host or all on one GPU. With a stream Merge returns once it is queued there.
func Merge(ctx context.Context, stream *tutti.Stream, dst Result, parts Partial, count int) error {
	m := mergers.Get().(*merger)
	defer m.release()
	d, _ := unwrap.Buffer(dst.Output).Device.(*gpu.Device)
	if err := cmp.Or(ctx.Err(), m.check(d, (*gpu.Stream)(stream), dst, parts, count)); err != nil || m.result.Rows == 0 {
		return err
	}
	switch {
	case d == nil:
		return m.onHost(count)
	case stream != nil:
		return device.Merge((*gpu.Stream)(stream), &m.result, &m.stacked, count)
	}
	own, err := d.NewStream()
	if err != nil {
		return err
	}
	// The kernel waits for nobody, and the buffers are the caller's again only once it has ended.
	err = device.Merge(own, &m.result, &m.stacked, count)
	return errors.Join(cmp.Or(err, own.Wait(context.WithoutCancel(ctx))), own.Close())
}

// A merger holds the arguments of Merge, which saves allocating them.
type merger struct {
	result  shard.Result
	stacked shard.Part
	parts   []shard.Part
}

var mergers = sync.Pool{New: func() any { return new(merger) }}

func (m *merger) release() {
	clear(m.parts)
	*m = merger{parts: m.parts[:0]}
	mergers.Put(m)
}

func (m *merger) check(d *gpu.Device, stream *gpu.Stream, dst Result, parts Partial, count int) error {
	c := checker{op: "helix.Merge", owner: "Result.Output", device: d}
	if count < 1 {
		c.refuse("pass at least one", "there are %d parts", count)
		return c.err
	}
	rows, size := c.partial(&m.stacked, parts, count, "parts"), 0
	if rows > 0 {
		c.stream(stream)
		if size = dst.Output.Len() / rows; size*rows != dst.Output.Len() || !mergeable(size) {
			c.refuse(mergeableSizes, "Result.Output has %d elements for %d rows", dst.Output.Len(), rows)
		}
	}
	c.exactly("Partial.Output", &m.stacked.Output, anyFloat, wide, count, rows, size)
	c.result(&m.result, dst, 1, rows, size)
	c.apart(&m.result, named{"Partial.Output", &m.stacked.Output}, named{"the partial's statistics", &m.stacked.Stats})
	return c.err
}

var hostKernels = sync.OnceValues(func() (*simd.Kernels, error) {
	parsed, err := settings.FromEnvironment()
	if err != nil {
		return nil, err
	}
	return simd.Select(parsed.SIMD), nil
})

func (m *merger) onHost(count int) error {
	kernels, err := hostKernels()
	if err != nil {
		return err
	}
	all := &m.stacked
	outputs, stats := all.Output.Count/count, all.Stats.Count/count
	for i := range count {
		m.parts = append(m.parts, shard.Part{Output: all.Output.Slice(i*outputs, (i+1)*outputs), Stats: all.Stats.Slice(i*stats, (i+1)*stats), Form: all.Form})
	}
	cpu.Merge(kernels, &m.result, m.parts)
	return nil
}
