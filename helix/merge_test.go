package helix_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/bench/decode"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

// third plays a user's kernel, which has contiguous thirds of each sequence.
func third(p decode.Problem, part int) (rows []decode.Row) {
	for sequence, length := range p.Lengths {
		rows = append(rows, p.Attend(sequence, 0, p.Heads, func(position int) bool { return position*3/length == part })...)
	}
	return rows
}

func floats(r *rank, t tutti.Type, values ...float64) tutti.Buffer {
	memory := make([]byte, len(values)*t.Size())
	for i, v := range values {
		dtype.Type(t).Store(memory, i, dtype.Type(t).FromFloat64(v))
	}
	return place(r, must(tutti.HostBytes(memory, t))(r))
}

var forms = []string{"max and sum", "logarithm", "logarithm to base 2"}

// partialOf leaves NaN in the outputs of empty rows, as kernels do.
func partialOf(r *rank, rows []decode.Row, t tutti.Type, form string) helix.Partial {
	var outputs, pairs, logarithms, toBase2 []float64
	for _, row := range rows {
		if row.Sum == 0 {
			row.Output = slices.Repeat([]float64{math.NaN()}, len(row.Output))
		}
		outputs, pairs = append(outputs, row.Output...), append(pairs, row.Max, row.Sum)
		logarithms, toBase2 = append(logarithms, row.LogSumExp()), append(toBase2, row.LogSumExp()/math.Ln2)
	}
	switch output := floats(r, t, outputs...); form {
	case forms[0]:
		return helix.Partial{Output: output, MaxSum: floats(r, tutti.TypeFloat32, pairs...)}
	case forms[1]:
		return helix.Partial{Output: output, LogSumExp: floats(r, tutti.TypeFloat32, logarithms...)}
	default:
		return helix.Partial{Output: output, LogSumExp: floats(r, tutti.TypeFloat32, toBase2...), Base2: true}
	}
}

// No attention kernel has this head size.
func ownKernelsProblem() decode.Problem {
	p := small(3, 40, 1, 0, 2)
	p.HeadSize, p.Type, p.Peak = 20, tutti.TypeFloat32, 8
	return p
}

func TestAGroupMergesUsersPartials(t *testing.T) {
	worlds.Each(t, with(usualWorlds, fakePeers, fakeNoPeers), 3, func(r *rank) {
		p, bits := ownKernelsProblem(), map[string][]byte{}
		for _, medium := range media(r) {
			l := &layer{r: r, comm: r.Comm, stream: r.Stream()}
			l.Group = must(helix.NewGroup(r.Ctx, r.On(l.stream), r.Device, helix.Config{Heads: p.Heads, HeadSize: 20, MaxBatch: 5, Medium: medium}))(r)
			for _, form := range forms {
				l.load(p, 0)
				got := l.verify(l.settle(l.Merge(r.Ctx, l.out, partialOf(r, third(p, r.Rank()), tutti.TypeFloat32, form))))
				if earlier, ok := bits[form]; ok {
					equal(r, "the second medium's result", got, earlier)
				}
				bits[form] = got
			}
			r.OK(l.settle(l.Merge(r.Ctx, helix.Result{Output: floats(r, p.Type)}, partialOf(r, nil, p.Type, forms[0]))))
			failsWith[*tutti.ArgumentError](r, l.attend(), "only merges", "PageTokens")
			equal(r, "what it holds", fmt.Sprint(l.Held(9)), "0 0")
			l.close()
		}
	})
}

// A narrow partial must give what its values give in float32, which the other tests compare with the reference.
func TestNarrowPartialsAreWidenedExactly(t *testing.T) {
	worlds.Each(t, kernelWorlds, 3, func(r *rank) {
		p := small(3, 30, 1)
		l := newLayer(r, r.Comm, p, helix.Auto)
		defer l.close()
		for _, element := range types[:2] {
			narrow := partialOf(r, third(p, r.Rank()), element, forms[1])
			wide := narrow
			wide.Output = floats(r, tutti.TypeFloat32, must(decode.Values(narrow.Output))(r)...)
			var results [2][]byte
			for i, partial := range []helix.Partial{narrow, wide} {
				out := helix.Result{Output: poisoned(r, element, l.out.Output.Len())}
				r.OK(l.settle(l.Merge(r.Ctx, out, partial)))
				equal(r, "whether there is a NaN", slices.ContainsFunc(must(decode.Values(out.Output))(r), math.IsNaN), false)
				results[i] = r.Bytes(out.Output)
			}
			equal(r, fmt.Sprint("the result from ", element), results[0], results[1])
		}
	})
}

func TestMergeNeedsNoGroup(t *testing.T) {
	worlds.Each(t, with(kernelWorlds, fakeShuffled), 1, func(r *rank) {
		p := ownKernelsProblem()
		l, rows := &layer{r: r, comm: r.Comm, stream: r.Stream()}, slices.Concat(third(p, 0), third(p, 1), third(p, 2))
		for _, form := range forms {
			l.load(p, 0)
			r.OK(l.settle(helix.Merge(r.Ctx, l.stream, l.out, partialOf(r, rows, p.Type, form), 3)))
			r.OK(l.compare(l.out, l.reference()))
			l.load(p, 0)
			r.OK(helix.Merge(r.Ctx, nil, l.out, partialOf(r, rows, p.Type, form), 3))
			r.OK(l.compare(l.out, l.reference()))
		}
		r.OK(helix.Merge(r.Ctx, l.stream, helix.Result{Output: floats(r, p.Type)}, partialOf(r, nil, p.Type, forms[1]), 2))

		good := partialOf(r, rows, p.Type, forms[0])
		for words, err := range map[string]error{
			"there are 0 parts":                   helix.Merge(r.Ctx, nil, l.out, good, 0),
			"no whole rows of 2 for 5 parts":      helix.Merge(r.Ctx, nil, l.out, good, 5),
			"has 72 elements for 24 rows":         helix.Merge(r.Ctx, nil, helix.Result{Output: l.out.Output.Slice(0, 72)}, good, 3),
			"must be [3, 24, 4]":                  helix.Merge(r.Ctx, nil, helix.Result{Output: l.out.Output.Slice(0, 96)}, good, 3),
			"overlaps Partial.Output":             helix.Merge(r.Ctx, nil, helix.Result{Output: good.Output.Slice(0, 480)}, good, 3),
			"both MaxSum and LogSumExp, or neith": helix.Merge(r.Ctx, nil, l.out, helix.Partial{Output: good.Output}, 3),
			"Base2 is set":                        helix.Merge(r.Ctx, nil, l.out, helix.Partial{Output: good.Output, MaxSum: good.MaxSum, Base2: true}, 3),
		} {
			failsWith[*tutti.ArgumentError](r, err, words)
		}
	})
}
