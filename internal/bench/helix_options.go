package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/bench/decode"
)

// HelixOptions are the flags of `tutti bench helix`, as typed. Of Options, only those apply that say where
// ranks run, how calls are timed and whether to print JSON.
type HelixOptions struct {
	Options
	Attention, Type, Layout string
	Batch, PageTokens       int

	// For these, zero stands for the default.
	Heads, KVHeads, HeadSize, Context, CPUThreads int
	KVSize, Medium                                string
	Scenarios                                     bool
}

// RunHelix is to decode attention what Run is to collectives.
func RunHelix(ctx context.Context, o HelixOptions, stdout io.Writer) (status int, err error) {
	return start(ctx, o.Options, stdout, func(s *setup) (benchmark, error) { return newHelixPlan(s, o) })
}

// A helixPlan is HelixOptions checked and parsed.
type helixPlan struct {
	options  HelixOptions
	problems []decode.Problem // in each, the sequences are equally long
	media    []helix.Medium
}

func newHelixPlan(s *setup, o HelixOptions) (*helixPlan, error) {
	s.floorOnGPU, o.Ranks = true, s.Ranks
	if o.Scenarios {
		o.Medium = cmp.Or(o.Medium, "both")
	}
	p, common := &helixPlan{options: o, problems: decode.Scenarios()}, helix.Config{}
	err := cmp.Or(
		pick(&common.Type, "type", o.Type, floatTypes),
		pick(&common.HeadMajor, "layout", o.Layout, map[string]bool{"token-major": false, "head-major": true}),
		pick(&p.media, "medium", cmp.Or(o.Medium, "auto"), map[string][]helix.Medium{
			"auto": {helix.Auto}, "windows": {helix.Windows}, "all-to-all": {helix.AllToAll}, "both": {helix.Auto, helix.AllToAll},
		}),
		o.checkRanges(),
	)
	if err != nil {
		return nil, err
	}
	if o.Medium == "windows" && s.Ranks > 1 && (o.Transport == "tcp" || o.Transport == "ucx") {
		return nil, fmt.Errorf("--medium windows needs one host, but --transport %s makes each rank its own; give --medium all-to-all", o.Transport)
	}
	if !o.Scenarios {
		one, err := o.problem(common.Type.Size())
		if err != nil {
			return nil, err
		}
		p.problems = []decode.Problem{one}
	}
	for i := range p.problems {
		c := &p.problems[i].Config
		c.Type, c.HeadMajor, c.PageTokens, c.Threads = common.Type, common.HeadMajor, o.PageTokens, o.CPUThreads
		if c.Heads%s.Ranks != 0 {
			return nil, fmt.Errorf("%d heads do not divide among %d ranks; give a number of ranks that divides them", c.Heads, s.Ranks)
		}
	}
	return p, nil
}

// checkRanges and problem say in terms of flags, before any rank starts, what package helix would refuse.
func (o *HelixOptions) checkRanges() error {
	within := func(flag string, value, most int) error {
		if value < 0 || value > most {
			return fmt.Errorf("%s is %d; give a number from 1 to %d", flag, value, most)
		}
		return nil
	}
	return cmp.Or(
		within("--heads", o.Heads, 1<<12), within("--kv-heads", o.KVHeads, 1<<12), within("--batch", o.Batch, 1<<12),
		within("--context", o.Context, math.MaxInt32), within("--page-tokens", o.PageTokens, 1<<20), within("--cpu-threads", o.CPUThreads, 1<<10),
	)
}

// problem returns the one that the flags for its shape describe.
func (o *HelixOptions) problem(elementBytes int) (p decode.Problem, err error) {
	const mostRows = 1 << 20 // keeps the messages within package helix's limit
	heads, size := cmp.Or(o.Heads, 32), cmp.Or(o.HeadSize, 128)
	latent := decode.MLA(1, 0).Config
	latent.Heads = cmp.Or(o.Heads, 16)
	c := &p.Config
	err = pick(c, "attention", o.Attention, map[string]helix.Config{
		"gqa": {Heads: heads, KVHeads: cmp.Or(o.KVHeads, 8), HeadSize: size}, "mha": {Heads: heads, KVHeads: heads, HeadSize: size}, "mla": latent,
	})
	switch {
	case err != nil:
		return p, err
	case o.KVHeads != 0 && o.KVHeads != c.KVHeads:
		return p, fmt.Errorf("--kv-heads is %d, but --attention %s has %d; omit it, or give --attention gqa", o.KVHeads, o.Attention, c.KVHeads)
	case c.Latent != 0 && o.HeadSize != 0:
		return p, errors.New("--head-size does not apply with --attention mla, whose keys have 576 elements and values 512")
	case !slices.Contains([]int{64, 128, 256}, size):
		return p, fmt.Errorf("--head-size is %d; give 64, 128 or 256", size)
	case c.Heads%c.KVHeads != 0:
		return p, fmt.Errorf("%d heads do not divide among %d KV heads; make --heads a multiple of --kv-heads", c.Heads, c.KVHeads)
	case o.Batch*c.Heads > mostRows:
		return p, fmt.Errorf("--batch times --heads is %d; give at most %d", o.Batch*c.Heads, mostRows)
	}
	length, err := o.length(o.Batch * tokenElements(c) * elementBytes)
	p.Name, p.MaxBatch, p.Lengths = o.Attention, o.Batch, slices.Repeat([]int{length}, o.Batch)
	return p, err
}

// length returns the tokens in a sequence, if one in every sequence takes so many bytes.
func (o *HelixOptions) length(positionBytes int) (int, error) {
	if o.Context > 0 {
		return o.Context, nil
	}
	text := cmp.Or(o.KVSize, "256M")
	nbytes, err := ParseSize("--kv-size", text, largestSize)
	switch length := nbytes / positionBytes; {
	case err != nil:
		return 0, err
	case length == 0:
		return 0, fmt.Errorf("--kv-size is %s, but one token in each sequence takes %s; give more, or a smaller --batch", text, FormatSize(positionBytes))
	case length > math.MaxInt32:
		return 0, fmt.Errorf("--kv-size %s makes sequences of %d tokens, and the limit is %d; give less, or a larger --batch", text, length, math.MaxInt32)
	default:
		return length, nil
	}
}

// tokenElements returns the size of a token's keys and values.
func tokenElements(c *helix.Config) int {
	if c.Latent != 0 {
		return c.HeadSize
	}
	return 2 * c.KVHeads * c.HeadSize
}

// footprint adds up all problems, since memory on a GPU lasts until the end.
func (p *helixPlan) footprint() footprint {
	var buffers, reference float64 // the products can overflow an int
	for _, problem := range p.problems {
		batch, round := len(problem.Lengths), p.options.Ranks*problem.PageTokens
		pages := batch*((problem.Lengths[0]+round-1)/round) + 1
		buffers += float64(pages) * float64(problem.PageTokens*tokenElements(&problem.Config)*problem.Type.Size())
		buffers += 4 * 4 * float64(batch*problem.Heads*problem.HeadSize) // queries, results and two sets of messages
		reference = max(reference, referenceBytes(problem, p.options.Ranks))
	}
	const beyondAny = 1 << 60
	return footprint{
		nbytes: int(min(buffers, beyondAny)), onHost: int(min(buffers+reference, beyondAny)),
		buffers: "the cache and the working memory", remedy: "a smaller cache or smaller pages",
	}
}
