package ep

import "github.com/tutti/tutti/internal/core"

// termsOf lists what the ranks of a group must agree on.
func termsOf(c Config, onGPU bool) []core.Term {
	c = c.withDefaults()
	return []core.Term{
		core.Place(onGPU),
		core.Named("Algorithm", c.Algorithm), core.Named("Layout", c.Layout), core.Named("Type", c.Type), core.Named("FP8", c.FP8),
		core.Number("Experts", c.Experts), core.Number("TopK", c.TopK), core.Number("Hidden", c.Hidden), core.Number("MaxTokens", c.MaxTokens),
		core.Number("Alignment", c.Alignment), core.Number("Capacity", c.Capacity),
		core.Flag("RoundScales", c.RoundScales), core.Flag("Weighted", c.Weighted), core.Flag("Masking", c.Masking),
	}
}
