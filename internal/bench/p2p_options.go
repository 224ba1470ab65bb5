package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
)

// P2POptions are the flags of `tutti bench p2p`, as typed. Of Options, only those apply that give sizes,
// which are those of a block, and say where ranks run, how calls are timed and whether to print JSON.
type P2POptions struct {
	Options
	Direction       string
	Layouts         string // comma-separated; empty for contiguous, or with a batch for prepared
	Local, Remote   string // kinds of memory; empty for the device's own
	Batch, InFlight int
	Memcpy          bool
}

// RunP2P is to one-sided transfers what Run is to collectives.
func RunP2P(ctx context.Context, o P2POptions, stdout io.Writer) (status int, err error) {
	return start(ctx, o.Options, stdout, func(s *setup) (benchmark, error) { return newP2PPlan(s, o) })
}

// The ranks' roles.
const (
	initiator = 0
	target    = 1
)

// The kinds of memory.
const (
	gpuMemory    = "gpu"
	hostMemory   = "host"
	sharedMemory = "shared"
)

// The layouts of a batch.
const (
	contiguous = "contiguous"
	prepared   = "prepared"
	vectored   = "vectored"
)

const (
	mostInFlight = 1024
	mostBlocks   = 1 << 24 // in flight together
)

// A p2pPlan is P2POptions checked and parsed.
type p2pPlan struct {
	options             P2POptions
	directions, layouts []string
	sizes               []int
}

func newP2PPlan(s *setup, o P2POptions) (p *p2pPlan, err error) {
	s.floorOnGPU = true
	if o.Batch > 1 {
		o.Layouts = cmp.Or(o.Layouts, prepared)
	}
	p = &p2pPlan{options: o}
	p.layouts, err = choose("layout", cmp.Or(o.Layouts, contiguous), []string{contiguous, prepared, vectored},
		func(name string) []string { return []string{name} })
	err = cmp.Or(err, o.checkCounts(s.Ranks), o.chooseDevice(s),
		pick(&p.directions, "direction", o.Direction, map[string][]string{"read": {"read"}, "write": {"write"}, "both": {"read", "write"}}))
	if err != nil {
		return nil, err
	}
	if p.sizes, err = p.blockSizes(); err != nil {
		return nil, err
	}
	if slices.Contains(p.sizes, 0) {
		return nil, errors.New("a block of 0 bytes moves nothing; give sizes from 1")
	}
	if largest := slices.Max(p.sizes); largest > largestSize/p.blocks() {
		return nil, fmt.Errorf("%d blocks of %s cannot fit in memory; ask for %s", p.blocks(), FormatSize(largest), p2pRemedy)
	}
	return p, nil
}

func (o *P2POptions) checkCounts(ranks int) error {
	switch {
	case ranks != 2:
		return fmt.Errorf("bench p2p has an initiator and a target, but there are %d ranks; start 2", ranks)
	case o.InFlight < 1 || o.InFlight > mostInFlight:
		return fmt.Errorf("--in-flight is %d; give a number from 1 to %d", o.InFlight, mostInFlight)
	case o.Batch < 1 || o.Batch > mostBlocks/o.InFlight:
		return fmt.Errorf("--batch is %d; with %d in flight, give a number from 1 to %d", o.Batch, o.InFlight, mostBlocks/o.InFlight)
	}
	return nil
}

// chooseDevice settles --device auto where the other flags imply an answer.
func (o *P2POptions) chooseDevice(s *setup) error {
	kinds := []string{o.Local, o.Remote}
	for _, kind := range kinds {
		if !slices.Contains([]string{"", gpuMemory, hostMemory, sharedMemory}, kind) {
			return fmt.Errorf("unknown memory %q; give gpu, host or shared", kind)
		}
	}
	needsGPU := o.Memcpy || slices.Contains(kinds, gpuMemory)
	onHost := !slices.Contains(kinds, gpuMemory) && !slices.Contains(kinds, "")
	switch {
	case o.Memcpy && cmp.Or(o.Local, gpuMemory) != gpuMemory:
		return errors.New("--memcpy copies within the initiator's GPU; omit it, or give --local gpu")
	case needsGPU && s.Device == "cpu":
		return errors.New("gpu memory and --memcpy need a GPU; omit them, or --device cpu")
	case onHost && s.Device == "cuda":
		return errors.New("neither side's memory is on a GPU; omit --device cuda")
	case needsGPU:
		s.Device = "cuda"
	case onHost:
		s.Device = "cpu"
	}
	return nil
}

// blockSizes ends a sweep that has no -e where a whole transfer is as long as a collective's last.
func (p *p2pPlan) blockSizes() ([]int, error) {
	sizes, err := p.options.sizes()
	if p.options.Sizes == "" && p.options.MaxBytes == "" {
		for len(sizes) > 1 && sizes[len(sizes)-1] > defaultMaxBytes/p.options.Batch {
			sizes = sizes[:len(sizes)-1]
		}
	}
	return sizes, err
}

// blocks returns how many each side has: every transfer in flight has its own.
func (p *p2pPlan) blocks() int { return p.options.Batch * p.options.InFlight }

func (p *p2pPlan) poolBytes() int { return p.blocks() * slices.Max(p.sizes) }

const p2pRemedy = "smaller sizes, a smaller --batch or fewer --in-flight"

func (p *p2pPlan) footprint() footprint {
	f := footprint{nbytes: p.poolBytes(), buffers: "blocks of " + FormatSize(p.poolBytes()) + " in all", remedy: p2pRemedy}
	if p.options.Memcpy {
		f.nbytes *= 2
	}
	return f
}
