package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/internal/bench/moe"
	"github.com/tutti/tutti/internal/dtype"
)

// EPOptions are the flags of `tutti bench ep`, as typed. Of Options, only those apply that say where
// ranks run, how calls are timed and whether to print JSON.
type EPOptions struct {
	Options
	Algorithm, Layout, Type, FP8, Routing    string // Layout is empty for the algorithm's own
	Tokens, Hidden, TopK, Experts, Alignment int    // Tokens is 0 for the algorithm's own
	RoundScales, Weighted, Uneven, Gaps      bool
}

// RunEP is to expert-parallel dispatch and combine what Run is to collectives.
func RunEP(ctx context.Context, o EPOptions, stdout io.Writer) (status int, err error) {
	return start(ctx, o.Options, stdout, func(s *setup) (benchmark, error) { return newEPPlan(s, o) })
}

// An epPlan is EPOptions checked and parsed.
type epPlan struct {
	options      EPOptions // with no defaults left open
	config       ep.Config
	shapes       ep.Shapes
	timed, fresh moe.Problem // the same but for their seeds
	traffic      moe.Traffic // of timed
}

func newEPPlan(s *setup, o EPOptions) (p *epPlan, err error) {
	s.floorOnGPU = true
	if o.Algorithm == "ll" {
		o.Layout, o.Tokens = cmp.Or(o.Layout, "em"), cmp.Or(o.Tokens, 128)
	}
	o.Layout, o.Tokens = cmp.Or(o.Layout, "fl"), cmp.Or(o.Tokens, 4096)
	o.Weighted = o.Weighted || (o.Algorithm == "ll" && o.Layout == "em")
	p = &epPlan{options: o, config: ep.Config{
		Experts: o.Experts, TopK: o.TopK, Hidden: o.Hidden, MaxTokens: o.Tokens,
		RoundScales: o.RoundScales, Alignment: o.Alignment, Weighted: o.Weighted,
	}}
	c, routing := &p.config, moe.Random
	err = cmp.Or(
		pick(&c.Algorithm, "algorithm", o.Algorithm, map[string]ep.Algorithm{"ll": ep.LowLatency, "ht": ep.HighThroughput}),
		pick(&c.Layout, "layout", o.Layout, map[string]ep.Layout{"em": ep.ExpertMajor, "rm": ep.RankMajor, "fl": ep.Flat}),
		pick(&c.FP8, "FP8 format", o.FP8, map[string]ep.FP8{"none": ep.NoFP8, "e4m3": ep.E4M3, "e5m2": ep.E5M2}),
		pick(&routing, "routing", o.Routing, map[string]moe.Routing{"random": moe.Random, "skewed": moe.Skewed, "one": moe.One}),
		pick(&c.Type, "type", o.Type, floatTypes),
		o.checkChoices(),
	)
	if err != nil {
		return nil, err
	}
	if p.shapes, err = c.Shapes(s.Ranks); err != nil {
		return nil, err
	}
	// Routing all tokens to count their rows can take long, so what is too large without those is refused first.
	if err := s.fitMachine(footprintOf("the tokens and their sums alone", p.inputShapes(c.MaxTokens)[0], p.shapes.Combined)); err != nil {
		return nil, err
	}
	p.timed = moe.Problem{
		Ranks: s.Ranks, Experts: c.Experts, TopK: c.TopK, Hidden: c.Hidden, MaxTokens: c.MaxTokens,
		Type: dtype.Type(c.Type), Wire: dtype.Type(p.shapes.Tokens.Type), RoundScales: c.RoundScales,
		ByExpert: c.Layout == ep.ExpertMajor, Blocks: c.Algorithm == ep.LowLatency, Weighted: c.Weighted, Alignment: max(c.Alignment, 1),
		Routing: routing, Uneven: o.Uneven, Gaps: o.Gaps,
	}
	p.fresh, p.traffic = p.timed, p.timed.Traffic()
	p.fresh.Seed++
	if c.Algorithm == ep.HighThroughput { // the worst case is as many rows on each rank as all have together
		c.Capacity = max(p.traffic.MostRows, p.fresh.Traffic().MostRows, 1)
		p.shapes, err = c.Shapes(s.Ranks)
	}
	return p, err
}

var floatTypes = map[string]tutti.Type{
	"bfloat16": tutti.TypeBFloat16, "half": tutti.TypeFloat16, "float16": tutti.TypeFloat16,
	"float": tutti.TypeFloat32, "float32": tutti.TypeFloat32,
}

// pick sets what a name stands for.
func pick[T any](value *T, kind, name string, known map[string]T) error {
	var ok bool
	if *value, ok = known[name]; !ok {
		return fmt.Errorf("unknown %s %q; give one of %s", kind, name, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
	}
	return nil
}

// checkChoices says in terms of flags what package ep would refuse in terms of its fields.
func (o *EPOptions) checkChoices() error {
	switch {
	case o.Algorithm == "ll" && o.Layout == "fl":
		return errors.New("--algorithm ll has no flat layout; give --layout em or rm, or --algorithm ht")
	case o.Algorithm == "ht" && o.Layout == "rm":
		return errors.New("--algorithm ht has no rank-major layout; give --layout em or fl, or --algorithm ll")
	case o.Alignment > 1 && (o.Algorithm != "ht" || o.Layout != "em"):
		return errors.New("--alignment applies only with --algorithm ht --layout em")
	case o.Weighted && o.Layout != "em":
		return errors.New("--weighted applies only with --layout em")
	case o.RoundScales && o.FP8 == "none":
		return errors.New("--round-scales applies only with --fp8")
	case o.TopK > o.Experts:
		return fmt.Errorf("--top-k is %d, but a token cannot choose more than the %d of --experts", o.TopK, o.Experts)
	}
	return nil
}

// inputShapes returns those of a rank's tokens, their experts, their weights and the experts' answers.
func (p *epPlan) inputShapes(tokens int) [4]ep.Shape {
	c := &p.config
	return [...]ep.Shape{
		{Type: c.Type, Dims: []int{tokens, c.Hidden}}, {Type: tutti.TypeInt64, Dims: []int{tokens, c.TopK}},
		{Type: tutti.TypeFloat32, Dims: []int{tokens, c.TopK}}, {Type: c.Type, Dims: []int{p.shapes.Rows, c.Hidden}},
	}
}

func (p *epPlan) footprint() footprint {
	s, inputs := &p.shapes, p.inputShapes(p.config.MaxTokens)
	f := footprintOf(fmt.Sprintf("buffers for %d rows", s.Rows), append(inputs[:], s.Tokens, s.Scales, s.Weights, s.Experts, s.Combined)...)
	if p.timed.Blocks {
		f.remedy += ", or for --algorithm ht"
	}
	return f
}

func footprintOf(buffers string, shapes ...ep.Shape) footprint {
	f := footprint{buffers: buffers, remedy: "fewer tokens, channels or ranks"}
	for _, shape := range shapes {
		f.nbytes += shape.Len() * shape.Type.Size()
	}
	return f
}
