package ep_test

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/internal/bench/moe"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

// A trial is one routing, whose every output is compared with the reference.
type trial struct {
	*layer
	config    ep.Config
	problem   moe.Problem
	reference *moe.Rank
	margin    int // elements of poison around each buffer; an odd number misaligns it
	expected  []expectation
}

type expectation struct {
	name  string
	whole tutti.Buffer
	want  []byte
}

func problemOf(r *rank, c ep.Config, routing moe.Routing, seed uint64) moe.Problem {
	return moe.Problem{
		Ranks: r.Size(), Experts: c.Experts, TopK: c.TopK, Hidden: c.Hidden, MaxTokens: c.MaxTokens,
		Type: dtype.Type(c.Type), Wire: []dtype.Type{dtype.Type(c.Type), dtype.Float8E4M3, dtype.Float8E5M2}[c.FP8], RoundScales: c.RoundScales,
		ByExpert: c.Layout == ep.ExpertMajor, Blocks: c.Algorithm == ep.LowLatency, Alignment: cmp.Or(c.Alignment, 1),
		Routing: routing, Seed: seed,
		// The reference adds in the order of one island.
		AnyOrder: r.World.Hosts != nil || r.World.Layout == "host" || r.World.Name == fakeNoPeers.Name || (r.Device != nil && r.Size() > 16),
	}
}

func (l *layer) newTrial(c ep.Config, p moe.Problem, margin int) *trial {
	return &trial{layer: l, config: c, problem: p, reference: p.Rank(l.r.Rank()), margin: margin}
}

func (t *trial) render(of moe.Tensor, element tutti.Type, rows int) ([]byte, tutti.Buffer) {
	memory, buffer := poisoned(t.r, element, rows*of.Width+2*t.margin)
	for i := range rows {
		of.Row(i, memory[(t.margin+i*of.Width)*element.Size():][:of.Width*element.Size()])
	}
	return memory, buffer
}

func (t *trial) input(of moe.Tensor, element tutti.Type, rows int) tutti.Buffer {
	_, whole := t.render(of, element, rows)
	return t.r.Place(whole).Slice(t.margin, whole.Len()-t.margin)
}

// output returns a buffer of poison that verify will compare, margins included.
func (t *trial) output(name string, want moe.Tensor, element tutti.Type, rows int) tutti.Buffer {
	memory, buffer := t.render(want, element, rows)
	_, blank := poisoned(t.r, element, buffer.Len())
	whole := t.r.Place(blank)
	t.expected = append(t.expected, expectation{name, whole, memory})
	return whole.Slice(t.margin, whole.Len()-t.margin)
}

func (t *trial) verify(err error) {
	t.r.Helper()
	t.r.OK(t.settle(err))
	for _, e := range t.expected {
		got, size := t.r.Bytes(e.whole), e.whole.Type().Size()
		for at := 0; at < len(got) && !bytes.Equal(got[at:], e.want[at:]); at += size {
			if !bytes.Equal(got[at:at+size], e.want[at:at+size]) {
				ranktest.Stop(t.r, "%+v, %+v: element %d of %s is %x, want %x", t.config, t.problem, at/size-t.margin, e.name, got[at:at+size], e.want[at:at+size])
			}
		}
	}
	t.expected = nil
}

func (t *trial) tokens() int { return t.problem.Tokens(t.r.Rank()) }

func (t *trial) batch() ep.Batch {
	return ep.Batch{
		Tokens:  t.input(t.reference.Tokens(), t.config.Type, t.tokens()),
		Experts: t.input(t.reference.Experts(), tutti.TypeInt64, t.tokens()),
		Weights: t.input(t.reference.Weights(), tutti.TypeFloat32, t.tokens()),
	}
}

func (t *trial) received(rows int) (out ep.Received) {
	s, want := t.Shapes(), t.reference
	out.Tokens = t.output("Tokens", want.ReceivedTokens(), s.Tokens.Type, rows)
	out.Weights = t.output("Weights", want.ReceivedWeights(), s.Weights.Type, rows)
	if s.Scales.Dims != nil {
		out.Scales = t.output("Scales", want.ReceivedScales(), s.Scales.Type, rows)
	}
	if s.Experts.Dims != nil {
		out.Experts = t.output("Experts", want.ReceivedExperts(), s.Experts.Type, rows)
	}
	out.Counts = t.output("Counts", want.Counts(), s.Counts.Type, 1)
	out.Sources = t.output("Sources", want.Sources(), s.Sources.Type, 1)
	out.Offsets = t.output("Offsets", want.Offsets(), s.Offsets.Type, 1)
	return out
}

func (t *trial) combined() tutti.Buffer {
	return t.output("Combined", t.reference.Combined(), t.config.Type, t.config.MaxTokens)
}

func (t *trial) answers(rows int) tutti.Buffer {
	return t.input(t.reference.Answers(), t.config.Type, rows)
}

// run makes a forward and a backward pass, with outputs of the worst-case size or of the exact one.
func (t *trial) run(exact bool) {
	r, b, rows := t.r, t.batch(), t.Shapes().Rows
	if exact {
		rows = must(t.Route(r.Ctx, b.Experts, b.Weights))(r)
		offsets := make([]byte, 4*t.reference.Offsets().Width)
		t.reference.Offsets().Row(0, offsets)
		equal(r, "the rows", rows, int(dtype.Int32.Load(offsets, len(offsets)/4-1)))
		b.Experts, b.Weights = tutti.Buffer{}, tutti.Buffer{}
	}
	received := t.received(rows)
	t.verify(t.Dispatch(r.Ctx, received, b))
	t.verify(t.Combine(r.Ctx, t.combined(), t.answers(rows)))

	plain := t.problem
	plain.Wire = plain.Type
	t.verify(t.DispatchGradients(r.Ctx, t.output("the rows' gradients", plain.Rank(r.Rank()).ReceivedTokens(), t.config.Type, rows), b.Tokens))
	sums := t.combined()
	if t.problem.Blocks && t.problem.ByExpert { // the reference's sum is weighted
		sums, t.expected = t.out.Combined, nil
	}
	t.verify(t.CombineGradients(r.Ctx, sums, t.output("the weights' gradients", t.chosenWeights(), tutti.TypeFloat32, t.tokens()), t.answers(rows), received.Weights))
}

// chosenWeights is what comes back if the received weights pose as their gradients.
func (t *trial) chosenWeights() moe.Tensor {
	return moe.Tensor{Width: t.config.TopK, Row: func(i int, row []byte) {
		ids := make([]byte, 2*len(row))
		t.reference.Experts().Row(i, ids)
		t.reference.Weights().Row(i, row)
		for k := range t.config.TopK {
			if int64(dtype.Int64.Load(ids, k)) < 0 {
				clear(row[4*k:][:4])
			}
		}
	}}
}

func pick[T any](rng *rand.Rand, options ...T) T { return options[rng.IntN(len(options))] }

// sweep tries configurations that all ranks draw alike, each with every kind of routing.
func sweep(r *rank, configs int) {
	rng := rand.New(rand.NewPCG(uint64(r.Size()), uint64(len(r.World.Name))))
	first := r.Size() + len(r.World.Name) // so that short sweeps have all modes among them
	for i := range configs {
		c := modes[(first+i)%len(modes)]
		c.Type, c.FP8 = pick(rng, tutti.TypeBFloat16, tutti.TypeFloat16, tutti.TypeFloat32), pick(rng, ep.NoFP8, ep.NoFP8, ep.E4M3, ep.E5M2)
		c.Experts, c.Hidden, c.MaxTokens = pick(rng, 1, r.Size(), 4*r.Size(), 3*r.Size()+1), pick(rng, 1, 7, 64, 131, 264), pick(rng, 1, 5, 12)
		c.TopK, c.RoundScales = min(pick(rng, 1, 2, 5, 9), c.Experts), c.FP8 != ep.NoFP8 && rng.IntN(2) == 0
		if c.Algorithm == ep.HighThroughput && c.Layout == ep.ExpertMajor {
			c.Alignment = pick(rng, 0, 3, 8)
		}
		l := newLayer(r, c)
		for _, routing := range []moe.Routing{moe.Random, moe.Skewed, moe.One} {
			p := problemOf(r, c, routing, rng.Uint64())
			p.Uneven, p.Gaps = rng.IntN(2) == 0, rng.IntN(2) == 0
			if rng.IntN(4) == 0 {
				l.Handle = l.On(nil)
			}
			l.newTrial(c, p, pick(rng, 16, 16, 1)).run(rng.IntN(2) == 0)
			l.Handle = l.On(l.stream)
		}
		l.close()
	}
}

func TestResultsMatchTheReference(t *testing.T) {
	for size, in := range map[int][]world{
		1: {host, fakeGoroutines, cardGoroutines}, 2: {host, span, fakeProcesses, cardGoroutines},
		3:  with(allWorlds, hostProcesses, spanProcesses, fakePeers, fakeNoPeers, cardProcesses, cardSpan, cardPeers, cardNoPeers),
		8:  {host, span, fakeSpan, cardGoroutines, cardProcesses, cardSpan},
		16: {host, span, cardGoroutines}, 19: {fakeGoroutines, cardGoroutines}, // more than one launch serves
	} {
		worlds.Each(t, in, size, func(r *rank) {
			switch {
			case r.World.Card && (size <= 3 || !r.World.Processes), r.World.Name == host.Name && size <= 3:
				sweep(r, 12)
			case r.World.Card, size == 3 && !r.World.Processes && r.World.Name != fakeNoPeers.Name:
				sweep(r, len(modes))
			case size <= 3 || r.World.Name == host.Name:
				sweep(r, 2)
			default:
				sweep(r, 1)
			}
		})
	}
}

// These take several rounds, several batches of counting, several blocks of experts or of choices, and long rows.
func TestLargeShapesMatchTheReference(t *testing.T) {
	shapes := []ep.Config{
		{Experts: 300, TopK: 3, Hidden: 8, MaxTokens: 2100},
		{Experts: 90, TopK: 70, Hidden: 16, MaxTokens: 3},
		{Experts: 6, TopK: 2, Hidden: 40_000, MaxTokens: 30},
	}
	cheap := map[string][][2]int{host.Name: {{0, 3}, {2, 1}}, span.Name: {{1, 2}, {2, 0}}, fakeSpan.Name: {{0, 1}}} // shapes and modes
	worlds.Each(t, []world{host, span, fakeSpan, cardGoroutines, cardSpan}, 3, func(r *rank) {
		for i, shape := range shapes {
			for j, mode := range modes {
				c := shape
				c.Algorithm, c.Layout, c.Type = mode.Algorithm, mode.Layout, tutti.TypeBFloat16
				if j == 1 {
					c.FP8 = ep.E4M3
				}
				if (r.World.Card && must(c.Shapes(r.Size()))(r).Tokens.Len() < 1<<23) || slices.Contains(cheap[r.World.Name], [2]int{i, j}) {
					l := newLayer(r, c)
					l.newTrial(c, problemOf(r, c, moe.Skewed, uint64(j)), 16).run(j%2 == 1)
					l.close()
				}
			}
		}
	})
}

func TestQuantisedTokensAndInt32IdsPassThrough(t *testing.T) {
	worlds.Each(t, allWorlds, 2, func(r *rank) {
		l := newLayer(r, ep.Config{Experts: 2, TopK: 1, Hidden: 130, MaxTokens: 1, Type: tutti.TypeBFloat16, FP8: ep.E5M2})
		defer l.close()
		token := func(rank int) []byte { return []byte(fmt.Sprintf("%0130d", 12345+rank)) }
		r.OK(l.settle(l.Dispatch(r.Ctx, l.out.Received, ep.Batch{
			Tokens: r.Place(must(tutti.HostBytes(token(r.Rank()), l.Shapes().Tokens.Type))(r)),
			Scales: place(r, 0.5, float32(r.Rank())), Experts: place(r, int32(1-r.Rank())),
		})))
		equal(r, "the row", r.Bytes(l.out.Tokens)[:130], token(1-r.Rank()))
		equal(r, "its scales", worlds.Contents[float32](r, l.out.Scales)[:2], []float32{0.5, float32(1 - r.Rank())})
		equal(r, "the weights", worlds.Contents[float32](r, l.out.Weights), []float32{1, 0})
	})
}

func TestOnlyCombineAppliesWeights(t *testing.T) {
	worlds.Each(t, allWorlds, 3, func(r *rank) {
		l := newLayer(r, small(r, ep.Config{Layout: ep.ExpertMajor, TopK: 3, Weighted: true}))
		defer l.close()
		b := batch(r, 3, 5, 2, 3)
		b.Weights = place[float32](r, 0.5, 2, 4)
		first := float32(10*r.Rank() + 1)
		equal(r, "the sum", must(l.roundTrip(b))(r), []float32{6.5 * first, 6.5})
		r.OK(l.settle(l.CombineGradients(r.Ctx, l.out.Combined, b.Weights, l.out.Tokens, l.out.Weights)))
		equal(r, "the gradient", worlds.Contents[float32](r, l.out.Combined)[:2], []float32{3 * first, 3})
	})
}

// Ranks 0 and 2 share a host where there are several. A 1 that meets 2^24 is lost.
func TestSumsKeepTheDocumentedOrder(t *testing.T) {
	worlds.Each(t, with(allWorlds, cardSpan), 3, func(r *rank) {
		l := newLayer(r, small(r, ep.Config{TopK: 3}))
		defer l.close()
		r.OK(l.Dispatch(r.Ctx, l.out.Received, batch(r, 3, 4, 2, 0)))
		answers := place(r, slices.Repeat([]float32{[]float32{1 << 24, 1, -1 << 24}[r.Rank()]}, l.Shapes().Tokens.Len())...)
		r.OK(l.settle(l.Combine(r.Ctx, l.out.Combined, answers)))
		want := float32(0)
		if r.World.Hosts != nil {
			want = 1
		}
		equal(r, "the sum", worlds.Contents[float32](r, l.out.Combined)[0], want)
	})
}

func TestLoadCountsEveryRouting(t *testing.T) {
	worlds.Each(t, []world{host, span, fakeGoroutines, cardGoroutines}, 2, func(r *rank) {
		l := newLayer(r, small(r, modes[2]))
		defer l.close()
		b := batch(r, 2, 0, 3, 3, -1, int64(r.Rank()), 3)
		must(l.roundTrip(b))(r)
		must(l.roundTrip(ep.Batch{Tokens: b.Tokens}))(r) // which routes nothing
		must(l.roundTrip(b))(r)
		equal(r, "the load", must(l.Load())(r), []int64{6, 2, 0, 12})
	})
}

// The sign of a NaN is left open, so values are compared as text.
func TestFP8KeepsNaNAndInfinityVisible(t *testing.T) {
	worlds.Each(t, []world{host, cardGoroutines}, 1, func(r *rank) {
		inf, nan := float32(math.Inf(1)), float32(math.NaN())
		for _, format := range []ep.FP8{ep.E4M3, ep.E5M2} {
			l := newLayer(r, ep.Config{Experts: 1, TopK: 1, Hidden: 2, MaxTokens: 4, Type: tutti.TypeFloat32, FP8: format, RoundScales: true})
			r.OK(l.settle(l.Dispatch(r.Ctx, l.out.Received, ep.Batch{Tokens: place(r, 0, 0, nan, -2, -inf, 1, 0x1p127, 1), Experts: place[int64](r, 0, 0, 0, 0)})))
			wire, rows, scales := dtype.Type(l.out.Tokens.Type()), r.Bytes(l.out.Tokens), worlds.Contents[float32](r, l.out.Scales)
			var got []float32
			for i := range rows {
				got = append(got, float32(wire.ToFloat64(wire.Load(rows, i)))*scales[i/2])
			}
			equal(r, "the tokens", fmt.Sprint(got), fmt.Sprint([]float32{0, 0, nan, -2, nan, nan, 0x1p127, 0}))
			l.close()
		}
	})
}
