package bench

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"sync"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/bench/decode"
)

// peaks multiply the queries of the timed steps, and of one more. With the first a few tokens decide each
// output, which so stays far from 0 in any context, and shards' maxima differ. With the second all tokens count
// about alike, so that an ordinary page counts too. That step also exposes a result left over from the others.
var peaks = [...]float64{8, 1}

// nanTile is a NaN in every type.
var nanTile = bytes.Repeat([]byte{0xff}, 4096)

// A helixTrial is one rank's part of a problem, on its device.
type helixTrial struct {
	*station
	problem            decode.Problem
	cache              helix.Cache // without each sequence's last token, until that is appended
	newKeys, newValues tutti.Buffer
	out                helix.Result
	queries            [len(peaks)]tutti.Buffer
	want               [len(peaks)][]decode.Row
}

func newHelixTrial(ctx context.Context, st *station, p decode.Problem) (t *helixTrial, err error) {
	t = &helixTrial{station: st, problem: p}
	rank, ranks := st.comm.Rank(), st.comm.Size()
	var making sync.WaitGroup // filling a cache takes one core, and the references can have the others
	making.Go(func() { t.cache = t.problem.Cache(rank, ranks, 1) })
	for i, peak := range peaks {
		p.Peak = peak
		t.queries[i], t.want[i] = p.Queries(), reference(p, rank, ranks)
	}
	making.Wait()
	t.newKeys, t.newValues = p.Tokens(1)
	if t.out, err = t.blankResult(); err != nil {
		return nil, err
	}
	for _, b := range []*tutti.Buffer{
		&t.cache.Keys, &t.cache.Values, &t.cache.Table, &t.cache.Lengths, &t.newKeys, &t.newValues,
		&t.queries[0], &t.queries[1], &t.out.Output, &t.out.LogSumExp,
	} {
		if *b, err = t.place(ctx, *b); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// blankResult returns one on the host.
func (t *helixTrial) blankResult() (helix.Result, error) {
	rows, p := len(t.want[0]), &t.problem
	output, err := tutti.HostBytes(make([]byte, rows*p.ValueSize()*p.Type.Size()), p.Type)
	return helix.Result{Output: output, LogSumExp: tutti.Host(make([]float32, rows))}, err
}

// place moves a host buffer to the device.
func (st *station) place(ctx context.Context, b tutti.Buffer) (placed tutti.Buffer, err error) {
	if st.device.handle() == nil || b.Len() == 0 {
		return b, nil
	}
	memory, err := st.device.allocate(b.Len() * b.Type().Size())
	if err == nil {
		placed, err = memory(b.Type())
	}
	if err != nil {
		return placed, err
	}
	return placed, cmp.Or(st.device.copy(placed, b), st.device.sync(ctx))
}

// check returns how many elements of this rank's result calls leave wrong, for the queries of a peak.
// A rank logs its first.
func (t *helixTrial) check(ctx context.Context, peak int, medium string, calls func() error) (wrong int, err error) {
	if err := cmp.Or(t.fill(t.out.Output, nanTile), t.fill(t.out.LogSumExp, nanTile)); err != nil {
		return 0, err
	}
	if err := calls(); err != nil {
		return 0, err
	}
	got, err := t.blankResult()
	if err == nil {
		err = cmp.Or(t.device.copy(got.Output, t.out.Output), t.device.copy(got.LogSumExp, t.out.LogSumExp), t.device.sync(ctx))
	}
	if err != nil {
		return 0, err
	}
	probabilities := tutti.TypeFloat32
	if t.device.handle() != nil {
		probabilities = t.problem.Type
	}
	first := decode.Compare(got, t.want[peak], probabilities)
	if first == nil {
		return 0, nil
	}
	if !t.complained {
		t.complained = true
		slog.Error("wrong result", "case", t.problem.Name, "medium", medium, "peak", peaks[peak], "rank", t.comm.Rank(), "cause", first)
	}
	return max(countMisses(got, t.want[peak], probabilities), 1), nil
}
