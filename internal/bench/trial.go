package bench

import (
	"context"

	"github.com/tutti/tutti"
)

// stagedPeriods is how much of an output is fetched and compared at a time.
const stagedPeriods = 256

// A trial is one rank's part in one call, at one size and in one placement.
type trial struct {
	*worker
	operands
	label string
	call  func() error
}

// measure times the call and validates its results. The first pattern is the input of the timed
// calls. Each of the others is checked in a call of its own, so that data left over from an earlier
// call cannot pass for a result.
func (t *trial) measure(ctx context.Context, patterns []*pattern, nbytes int, inPlace bool) (*figures, error) {
	timer := t.timer(t.call)
	if err := t.writeInput(patterns[0]); err != nil {
		return nil, err
	}
	if err := t.run(ctx, t.call, t.plan.Warmups); err != nil {
		return nil, err
	}
	iterations, err := timer.calibrate(ctx, nbytes)
	if err != nil {
		return nil, err
	}
	// In place, the timed calls feed on their own results, which therefore cannot be checked.
	checkTimed := t.plan.Checks > 0 && !inPlace
	if checkTimed {
		if err := t.poisonOutput(patterns[0]); err != nil {
			return nil, err
		}
	}
	seconds, err := timer.median(ctx, iterations, timer.batches)
	f := &figures{Micros: seconds * 1e6, Iterations: iterations}
	if err != nil || t.plan.Checks == 0 {
		return f, err
	}

	var wrong int
	if checkTimed {
		if wrong, err = t.countWrong(ctx, patterns[0]); err != nil {
			return nil, err
		}
	}
	for _, p := range patterns[1:] {
		found, err := t.validate(ctx, p)
		if err != nil {
			return nil, err
		}
		wrong = max(wrong, found)
	}
	total, err := combine(ctx, t.comm, int64(wrong), tutti.Sum)
	f.Wrong = &total
	return f, err
}

func (t *trial) validate(ctx context.Context, p *pattern) (wrong int, err error) {
	// In place the input lies within the output, or around it, so it is written last.
	if err := t.poisonOutput(p); err != nil {
		return 0, err
	}
	if err := t.writeInput(p); err != nil {
		return 0, err
	}
	if err := t.run(ctx, t.call, 1); err != nil {
		return 0, err
	}
	return t.countWrong(ctx, p)
}

func (t *trial) writeInput(p *pattern) error {
	return t.fill(t.src, p.tile(piece{source: t.comm.Rank()}))
}

func (t *trial) poisonOutput(p *pattern) error {
	for i, part := range t.outputs() {
		if err := t.fill(part, p.poison(t.output[i])); err != nil {
			return err
		}
	}
	return nil
}

// countWrong compares the whole output with the reference. A rank logs its first wrong element.
func (t *trial) countWrong(ctx context.Context, p *pattern) (wrong int, err error) {
	offset := 0
	for i, part := range t.outputs() {
		for at := 0; at < part.Len(); at += stagedPeriods * period {
			data, err := t.fetch(ctx, part.Slice(at, min(at+stagedPeriods*period, part.Len())))
			if err != nil {
				return 0, err
			}
			found, first := compare(p.Type, data, p.tile(t.output[i]))
			if wrong += found; found > 0 {
				t.complain(t.label, p.Type, first, "element", offset+at+first.index)
			}
		}
		offset += part.Len()
	}
	return wrong, nil
}
