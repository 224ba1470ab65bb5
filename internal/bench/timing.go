package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tutti/tutti"
)

// A method says how calls are timed. A batch is a barrier and then calls back to back; the result is
// the largest of the ranks' median batches.
//
// On the host the calls in a batch are doubled until it lasts long enough. On a GPU their number is
// fixed, a first batch is discarded, and a batch ends when every rank's stream has finished.
type method struct {
	onGPU      bool
	batches    int
	iterations int // 0 to choose
	duration   time.Duration
}

const (
	mostIterations = 1 << 20

	gpuIterations      = 20
	gpuLargeIterations = 5
	gpuLargeBytes      = 16 << 20
)

func (s *setup) method() method {
	batches, millis := 5, 2.0 // a whole sweep takes seconds
	iterations := s.Iterations
	switch {
	case s.hasFloor() && iterations == 0:
		iterations = gpuIterations // as the copy rate is timed, so both pay alike for a batch's ends
	case s.CSV && s.gpus == 0:
		batches, millis = 7, 10 // as other libraries are timed
	case s.Iterations > 0 && !s.CSV:
		batches = 1 // as nccl-tests counts iterations
	}
	return method{
		onGPU:      s.gpus > 0,
		batches:    cmp.Or(s.Batches, batches),
		iterations: iterations,
		duration:   time.Duration(cmp.Or(s.BatchMillis, millis) * float64(time.Millisecond)),
	}
}

func (m method) String() string {
	length := fmt.Sprint("at least ", m.duration)
	if m.iterations > 0 {
		length = fmt.Sprint(m.iterations, " calls")
	} else if m.onGPU {
		length = fmt.Sprintf("%d calls (%d above %s)", gpuIterations, gpuLargeIterations, FormatSize(gpuLargeBytes))
	}
	if m.batches == 1 {
		return "the slowest rank's mean over " + length
	}
	return fmt.Sprintf("the slowest rank's median of %d batches of %s", m.batches, length)
}

// A timer times one call on one rank. All ranks must use theirs alike.
type timer struct {
	method
	comm   *tutti.Comm // on no stream
	device device
	call   func() error
}

// calibrate returns how many calls make a batch.
func (t *timer) calibrate(ctx context.Context, nbytes int) (int, error) {
	switch {
	case t.iterations > 0:
		return t.iterations, nil
	case t.onGPU && nbytes > gpuLargeBytes:
		return gpuLargeIterations, nil
	case t.onGPU:
		return gpuIterations, nil
	}
	n := 1
	for ; n < mostIterations; n *= 2 {
		if seconds, err := t.median(ctx, n, 1); err != nil || seconds*float64(n) >= t.duration.Seconds() {
			return n, err
		}
	}
	return n, nil
}

// median returns the seconds that one call takes, over batches of n calls.
func (t *timer) median(ctx context.Context, n, batches int) (float64, error) {
	discarded := 0
	if t.onGPU {
		discarded = 1
	}
	elapsed := make([]time.Duration, discarded+batches)
	err := t.device.repeat(ctx, t.call, n, func(batch func() error) (err error) {
		for i := 0; i < len(elapsed) && err == nil; i++ {
			elapsed[i], err = t.clock(ctx, batch)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	elapsed = elapsed[discarded:]
	slices.Sort(elapsed)
	return combine(ctx, t.comm, max(elapsed[batches/2], 1).Seconds()/float64(n), tutti.Max)
}

func (t *timer) clock(ctx context.Context, batch func() error) (time.Duration, error) {
	if err := t.device.sync(ctx); err != nil {
		return 0, err
	}
	if err := t.comm.Barrier(ctx); err != nil {
		return 0, err
	}
	start := time.Now()
	err := batch()
	if err == nil && t.onGPU {
		err = t.comm.Barrier(ctx)
	}
	return time.Since(start), err
}

// combine reduces one value over the ranks.
func combine[T tutti.Element](ctx context.Context, comm *tutti.Comm, value T, r tutti.Reduction) (T, error) {
	values := []T{value}
	err := comm.AllReduce(ctx, tutti.Host(values), tutti.Host(values), r)
	return values[0], err
}
