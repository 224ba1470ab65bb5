package ep

import (
	"cmp"
	"fmt"
	"math"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/dtype"
)

// An Algorithm says how received rows are spaced.
type Algorithm uint8

// The algorithms.
const (
	HighThroughput Algorithm = iota // rows are dense, for training and prefill
	LowLatency                      // each expert or sender has a block at a fixed place, for decoding
)

func (a Algorithm) String() string { return nameOf(a, "algorithm", "high throughput", "low latency") }

// A Layout says what a received row stands for. The zero Layout is Flat for HighThroughput, and
// ExpertMajor for LowLatency.
type Layout uint8

// The layouts.
const (
	ExpertMajor Layout = iota + 1 // a row for each token and expert, in a zone for each expert
	RankMajor                     // a row for each token, in a zone for each sender; LowLatency only
	Flat                          // likewise; HighThroughput only
)

func (l Layout) String() string {
	return nameOf(l, "layout", "the default layout", "expert-major", "rank-major", "flat")
}

// FP8 says in which 8-bit format tokens are dispatched, with a float32 scale for each 128 channels.
type FP8 uint8

// The formats.
const (
	NoFP8 FP8 = iota
	E4M3
	E5M2
)

func (f FP8) String() string { return nameOf(f, "FP8", "no FP8", "e4m3", "e5m2") }

func nameOf[T ~uint8](value T, kind string, names ...string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return fmt.Sprintf("%s(%d)", kind, uint8(value))
}

// A Config describes a group. It must be the same on all ranks.
type Config struct {
	Algorithm Algorithm
	Layout    Layout
	Experts   int        // on all ranks together
	TopK      int        // a token's choices of experts
	Hidden    int        // a token's channels
	MaxTokens int        // the most that one rank sends in a call
	Type      tutti.Type // of tokens: bfloat16, float16 or float32

	// With FP8, Dispatch delivers q and a scale, whose product is about the token. For a block of
	// channels whose largest magnitude is m, the scale is max(m, 1e-4) over the format's largest value.
	FP8         FP8
	RoundScales bool // raise each scale to a power of two

	// Alignment starts each expert's zone at a multiple of that many rows, and fills the gaps with zeros.
	// It is for HighThroughput in ExpertMajor.
	Alignment int
	// Weighted has Combine multiply each row by its weight, as LowLatency does anyway. It is for ExpertMajor.
	Weighted bool

	// Capacity, if not 0, replaces the worst case as the rows that a rank can receive: in all for
	// HighThroughput, and in each zone for LowLatency. A routing that needs more gives a [CapacityError].
	Capacity int

	// Masking leaves out a rank that dies or closes the group, rather than fail; see [Group.Masked].
	// Every call then waits for its end, and none can be captured in a graph.
	Masking bool
}

// Limits of a Config.
const (
	maxTopK    = 1 << 10
	maxSize    = 1 << 20 // of experts, channels, tokens and the alignment
	maxEntries = 1 << 28 // choices of all ranks together, and rows, which are counted in 32 bits
)

// withDefaults makes equal what means the same.
func (c Config) withDefaults() Config {
	if c.Algorithm == LowLatency {
		c.Layout = cmp.Or(c.Layout, ExpertMajor)
		c.Weighted = c.Weighted || c.Layout == ExpertMajor
	}
	c.Layout, c.Alignment = cmp.Or(c.Layout, Flat), cmp.Or(c.Alignment, 1)
	return c
}

// geometry checks the configuration, and returns all of its geometry that does not depend on where ranks are.
func (c Config) geometry(ranks int) (*routing.Geometry, error) {
	c = c.withDefaults()
	if err := cmp.Or(c.checkChoices(), c.checkSizes(ranks)); err != nil {
		return nil, err
	}
	g := &routing.Geometry{
		Ranks: ranks, Experts: c.Experts, Local: (c.Experts + ranks - 1) / ranks, TopK: c.TopK, Hidden: c.Hidden, MaxTokens: c.MaxTokens,
		ByExpert: c.Layout == ExpertMajor, Fixed: c.Algorithm == LowLatency, Alignment: c.Alignment,
		Type: dtype.Type(c.Type), RoundScales: c.RoundScales, Weighted: c.Weighted, Islands: 1, Chunk: c.MaxTokens,
	}
	g.Wire = [...]dtype.Type{NoFP8: g.Type, E4M3: dtype.Float8E4M3, E5M2: dtype.Float8E5M2}[c.FP8]
	g.Capacity = cmp.Or(c.Capacity, g.WorstCase())
	if rows := max(g.Rows(), g.WorstCase()); rows > math.MaxInt32 {
		return nil, refuseConfig("lower MaxTokens, Alignment or Capacity", "a rank could need %d rows, and the limit is %d", rows, math.MaxInt32)
	}
	return g, nil
}

func (c Config) checkChoices() error {
	switch {
	case c.Algorithm > LowLatency || c.Layout > Flat || c.FP8 > E5M2:
		return refuseConfig("use the package's constants", "one of %v, %v and %v is unknown", c.Algorithm, c.Layout, c.FP8)
	case c.Layout == Flat && c.Algorithm == LowLatency:
		return refuseConfig("use RankMajor or ExpertMajor", "low latency has no flat layout")
	case c.Layout == RankMajor && c.Algorithm == HighThroughput:
		return refuseConfig("use Flat or ExpertMajor", "high throughput has no rank-major layout")
	case c.Type != tutti.TypeBFloat16 && c.Type != tutti.TypeFloat16 && c.Type != tutti.TypeFloat32:
		return refuseConfig("set Type to bfloat16, float16 or float32, and FP8 for 8-bit dispatch", "tokens cannot be %v", c.Type)
	case c.RoundScales && c.FP8 == NoFP8:
		return refuseConfig("set FP8 too", "RoundScales is set, but there are no scales")
	case c.Weighted && c.Layout != ExpertMajor:
		return refuseConfig("use ExpertMajor, or weight the experts' answers before Combine", "Weighted is set, but a %v row stands for several experts", c.Layout)
	case c.Alignment != 1 && (c.Layout != ExpertMajor || c.Algorithm != HighThroughput):
		return refuseConfig("leave it 0, or use HighThroughput with ExpertMajor", "Alignment is %d, but %v in %v has no padding", c.Alignment, c.Algorithm, c.Layout)
	}
	return nil
}

func (c Config) checkSizes(ranks int) error {
	for _, size := range []struct {
		name               string
		value, least, most int
	}{
		{"the number of ranks", ranks, 1, bootstrap.MaxRanks}, {"Experts", c.Experts, 1, maxSize}, {"TopK", c.TopK, 1, maxTopK},
		{"Hidden", c.Hidden, 1, maxSize}, {"MaxTokens", c.MaxTokens, 1, maxSize}, {"Alignment", c.Alignment, 1, maxSize},
		{"Capacity", c.Capacity, 0, math.MaxInt32},
	} {
		if size.value < size.least || size.value > size.most {
			return refuseConfig(fmt.Sprintf("give a number from %d to %d", size.least, size.most), "%s is %d", size.name, size.value)
		}
	}
	if entries := ranks * c.MaxTokens * c.TopK; entries > maxEntries {
		return refuseConfig("lower MaxTokens", "%d ranks × %d tokens × top-%d make %d choices, and the limit is %d", ranks, c.MaxTokens, c.TopK, entries, maxEntries)
	}
	return nil
}

func refuseConfig(remedy, format string, args ...any) error {
	return &tutti.ArgumentError{Op: "ep.Config", Problem: fmt.Sprintf(format, args...), Remedy: remedy}
}
