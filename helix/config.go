package helix

import (
	"cmp"
	"fmt"
	"math"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
)

// A Medium is the way in which ranks exchange their partial results.
type Medium uint8

// The media.
const (
	Auto     Medium = iota // Windows where that works, and otherwise AllToAll
	AllToAll               // the communicator's all-to-all, and then the merge; it works anywhere
	Windows                // the merge reads the other ranks' memory; it needs one host, and peer access between GPUs
)

func (m Medium) String() string {
	if names := [...]string{"auto", "all-to-all", "windows"}; int(m) < len(names) {
		return names[m]
	}
	return fmt.Sprintf("medium(%d)", uint8(m))
}

// A Config describes a group. But for Threads, it must be the same on all ranks.
//
// A group that only merges needs just Heads, HeadSize and MaxBatch. Its HeadSize is any multiple of 4.
type Config struct {
	// Heads and KVHeads count the heads of queries, and of keys and values, that this rank computes: beside
	// tensor parallelism of T, the model's divided by T. KVHeads and the group's size must each divide Heads.
	// KVHeads is by default Heads, or 1 with Latent.
	Heads, KVHeads int
	// HeadSize is the length of a query, a key and a value: 64, 128 or 256.
	HeadSize int
	// Latent, if not 0, selects absorbed multi-head latent attention. A token has one row for all heads, which
	// is its key and whose first Latent elements are its value. HeadSize is then 576, and Latent 512.
	Latent int
	// Scale multiplies the scores. The default is 1/√HeadSize. With Latent there is none, since a model's
	// scale follows from its head size before absorption.
	Scale float32

	Type       tutti.Type // of queries, keys and values: bfloat16, float16 or float32
	PageTokens int        // the tokens in a page; 0 in a group that only merges
	HeadMajor  bool       // a page is [KVHeads, PageTokens, HeadSize] rather than [PageTokens, KVHeads, HeadSize]
	MaxBatch   int        // the most sequences in a call, up to 4,096

	Medium Medium
	// Threads is how many attend on the host. The default shares the cores among the group's ranks.
	Threads int
}

// Limits of a Config.
const (
	maxBatch     = call.MaxBatch
	maxHeads     = 1 << 12
	maxMergeSize = 1 << 16
	maxPage      = 1 << 20
	maxThreads   = 1 << 10
	maxWords     = 1 << 30 // in all the messages of a rank, so that kernels can count them in 32 bits

	latentKey, latentValue = 576, 512
)

// withDefaults makes equal what means the same.
func (c Config) withDefaults() Config {
	switch {
	case c.PageTokens == 0:
		c.HeadSize, c.Latent = cmp.Or(c.Latent, c.HeadSize), 0
		c.KVHeads, c.Scale, c.Type, c.HeadMajor = 1, 1, tutti.TypeFloat32, false
	case c.Latent != 0:
		c.KVHeads = cmp.Or(c.KVHeads, 1)
	default:
		if c.KVHeads = cmp.Or(c.KVHeads, c.Heads); c.Scale == 0 && c.HeadSize > 0 {
			c.Scale = float32(1 / math.Sqrt(float64(c.HeadSize)))
		}
	}
	return c
}

// geometry checks a configuration that has its defaults. The verdict is the same on every rank.
func (c Config) geometry(rank, ranks int) (*shard.Geometry, error) {
	if err := c.checkRanges(); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkHeads(ranks), c.checkShape()); err != nil {
		return nil, err
	}
	g := &shard.Geometry{
		Rank: rank, Ranks: ranks, Heads: c.Heads, KVHeads: c.KVHeads, KeySize: c.HeadSize, ValueSize: cmp.Or(c.Latent, c.HeadSize),
		Latent: c.Latent != 0, HeadMajor: c.HeadMajor, Type: dtype.Type(c.Type), PageTokens: c.PageTokens, MaxBatch: c.MaxBatch, Scale: c.Scale,
	}
	if words := ranks * g.Message(c.MaxBatch).Words; words > maxWords {
		return nil, refuseConfig("lower MaxBatch", "the partial results of %d sequences with %d heads of %d take %d bytes, and the limit is %d",
			c.MaxBatch, c.Heads, g.ValueSize, 4*words, 4*maxWords)
	}
	return g, nil
}

func (c Config) checkRanges() error {
	if c.Medium > Windows {
		return refuseConfig("use Auto, AllToAll or Windows", "%v is unknown", c.Medium)
	}
	return cmp.Or(
		checkRange("Heads", c.Heads, 1, maxHeads), checkRange("KVHeads", c.KVHeads, 1, maxHeads),
		checkRange("PageTokens", c.PageTokens, 0, maxPage), checkRange("MaxBatch", c.MaxBatch, 1, maxBatch))
}

func checkRange(name string, value, least, most int) error {
	if value < least || value > most {
		return refuseConfig(fmt.Sprintf("give a number from %d to %d", least, most), "%s is %d", name, value)
	}
	return nil
}

func (c Config) checkHeads(ranks int) error {
	switch {
	case c.Latent != 0 && c.KVHeads != 1:
		return refuseConfig("leave KVHeads out", "KVHeads is %d, but with Latent all heads share one row", c.KVHeads)
	case c.Heads%c.KVHeads != 0:
		return refuseConfig("make Heads a multiple of KVHeads; with tensor parallelism, divide both by its size",
			"%d heads do not divide among %d KV heads", c.Heads, c.KVHeads)
	case c.Heads%ranks != 0:
		return refuseConfig("use a number of ranks that divides Heads, or pad the heads", "%d heads do not divide among %d ranks", c.Heads, ranks)
	}
	return nil
}

func (c Config) checkShape() error {
	switch {
	case c.PageTokens == 0:
		if !mergeable(c.HeadSize) {
			return refuseConfig(mergeableSizes, "heads of %d cannot be merged", c.HeadSize)
		}
	case !isFloat(dtype.Type(c.Type)):
		return refuseConfig("set Type to "+floats, "a cache cannot hold %v", c.Type)
	case c.Latent != 0 && (c.HeadSize != latentKey || c.Latent != latentValue):
		return refuseConfig(fmt.Sprintf("use HeadSize %d with Latent %d, or a kernel of your own with Group.Merge", latentKey, latentValue),
			"there is no kernel for HeadSize %d with Latent %d", c.HeadSize, c.Latent)
	case c.Latent == 0 && c.HeadSize != 64 && c.HeadSize != 128 && c.HeadSize != 256:
		return refuseConfig("use 64, 128 or 256, or a kernel of your own with Group.Merge", "there is no kernel for HeadSize %d", c.HeadSize)
	case c.Scale == 0:
		return refuseConfig("give the model's, such as 1/√192 for heads of 128 + 64 before absorption", "Latent is set, but Scale is not")
	case !(c.Scale > 0 && c.Scale <= math.MaxFloat32):
		return refuseConfig("give a positive, finite number", "Scale is %v", c.Scale)
	}
	return nil
}

const (
	floats         = "bfloat16, float16 or float32"
	mergeableSizes = "use a head size that is a multiple of 4, up to 65536"
)

func isFloat(t dtype.Type) bool {
	return t == dtype.BFloat16 || t == dtype.Float16 || t == dtype.Float32
}

func mergeable(size int) bool { return size > 0 && size <= maxMergeSize && size%4 == 0 }

func refuseConfig(remedy, format string, args ...any) error {
	return &tutti.ArgumentError{Op: "helix.Config", Problem: fmt.Sprintf(format, args...), Remedy: remedy}
}
