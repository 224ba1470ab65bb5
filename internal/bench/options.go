package bench

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/launch"
)

// Options are the flags of `tutti bench`, as typed. Errors name them by their flags.
type Options struct {
	Collectives string // comma-separated, or "all"; likewise Types and Reductions
	Types       string
	Reductions  string
	Root        int // -1 for each in turn

	MinBytes, MaxBytes, StepBytes, Sizes string
	StepFactor                           int

	// Iterations, Batches and BatchMillis are 0 for defaults that depend on the device and format.
	Iterations, Batches int
	BatchMillis         float64
	Warmups, Checks     int

	Ranks     int
	Threads   bool
	Bind      bool
	Device    string
	Transport string
	Window    bool

	Interleave, Graph, Floor bool
	JSON, CSV                bool
}

// A plan is Options checked and parsed.
type plan struct {
	*setup
	collectives []*collective
	arithmetic  []dtype.Reduction // every type with each chosen reduction that it supports
	types       []dtype.Type
	sizes       []int
}

// bufferBytes returns the size of a rank's two buffers: enough for every row, in whole elements of
// every type.
func (p *plan) bufferBytes() int {
	const widest = 8
	return (max(slices.Max(p.sizes), p.Ranks*widest) + widest - 1) / widest * widest
}

// typeNames are nccl-tests' names for the element types. Tutti's own are accepted too.
var typeNames = [dtype.NumTypes]string{
	"int8", "uint8", "int32", "uint32", "int64", "uint64", "half", "float", "double", "bfloat16", "f8e4m3", "f8e5m2",
}

// reductionName returns nccl-tests' name for a reduction.
func reductionName(op dtype.Op) string {
	if op == dtype.PreMulSum {
		return "mulsum"
	}
	return op.String()
}

func (p *plan) footprint() footprint {
	return footprint{nbytes: 2 * p.bufferBytes(), buffers: "two buffers of " + FormatSize(p.bufferBytes()), remedy: "smaller sizes or fewer ranks"}
}

func newPlan(s *setup) (p *plan, err error) {
	p = &plan{setup: s}
	o := &s.Options
	if p.collectives, err = o.chooseCollectives(); err != nil {
		return nil, err
	}
	if p.sizes, err = o.sizes(); err != nil {
		return nil, err
	}
	p.types, err = choose("type", o.Types, upTo[dtype.Type](dtype.NumTypes), func(t dtype.Type) []string {
		return []string{typeNames[t], t.String()}
	})
	if err != nil {
		return nil, err
	}
	ops, err := choose("reduction", o.Reductions, upTo[dtype.Op](dtype.NumOps), func(op dtype.Op) []string {
		return []string{reductionName(op), op.String()}
	})
	if err != nil {
		return nil, err
	}
	for _, t := range p.types {
		for _, op := range ops {
			if op.Supports(t) {
				p.arithmetic = append(p.arithmetic, dtype.Reduction{Type: t, Op: op})
			}
		}
	}
	if len(p.arithmetic) == 0 {
		return nil, fmt.Errorf("-o %s is not defined on -d %s; bitwise reductions need an integer type", o.Reductions, o.Types)
	}
	if o.CSV && (len(p.types) > 1 || len(ops) > 1 || o.Root < 0) {
		return nil, errors.New("--csv has no column for the type, reduction or root; give one of each, or use --json")
	}
	return p, nil
}

func (o *Options) check() error {
	counts := map[string]int{"-n": o.Iterations, "-w": o.Warmups, "-c": o.Checks, "--batches": o.Batches}
	for _, flag := range slices.Sorted(maps.Keys(counts)) {
		if counts[flag] < 0 {
			return fmt.Errorf("%s is %d; it cannot be negative", flag, counts[flag])
		}
	}
	switch {
	case !(o.BatchMillis >= 0):
		return fmt.Errorf("--batch-ms is %v; give a positive number", o.BatchMillis)
	case o.Ranks < 1 || o.Ranks > launch.MaxRanks:
		return fmt.Errorf("--ranks is %d; give a number from 1 to %d", o.Ranks, launch.MaxRanks)
	case o.Root < -1 || o.Root >= o.Ranks:
		return fmt.Errorf("-r is %d; give a rank from 0 to %d, or -1 for each in turn", o.Root, o.Ranks-1)
	case o.JSON && o.CSV:
		return errors.New("--json and --csv exclude each other; give one")
	case !slices.Contains([]string{"auto", "cpu", "cuda"}, o.Device):
		return fmt.Errorf("unknown device %q; give auto, cpu or cuda", o.Device)
	case o.Device == "cpu" && o.needsGPU():
		return errors.New("--interleave, --graph and --floor need a GPU; omit them, or --device cpu")
	case !slices.Contains([]string{"auto", "shm", "tcp", "ucx"}, o.Transport):
		return fmt.Errorf("unknown transport %q; give auto, shm, tcp or ucx", o.Transport)
	}
	return nil
}

func (o *Options) needsGPU() bool { return o.Device == "cuda" || o.Interleave || o.Graph || o.Floor }

func (o *Options) chooseCollectives() ([]*collective, error) {
	for name := range strings.SplitSeq(o.Collectives, ",") {
		if name == "ep" || name == "helix" || name == "p2p" {
			return nil, fmt.Errorf("%s has flags of its own, so it cannot be in a list; run tutti bench %[1]s", name)
		}
	}
	chosen, err := choose("collective", strings.ReplaceAll(o.Collectives, "_perf", ""), collectives,
		func(c *collective) []string { return []string{c.name, c.alias} })
	if i := slices.Index(chosen, hypercube); i >= 0 && o.Ranks&(o.Ranks-1) != 0 {
		if o.Collectives != "all" {
			return nil, fmt.Errorf("hypercube cannot run on %d ranks; give a power of two", o.Ranks)
		}
		chosen = slices.Delete(chosen, i, i+1)
	}
	return chosen, err
}

// choose returns the items that a comma-separated list names. An item's first name is the usual one.
func choose[T any](kind, list string, items []T, names func(T) []string) ([]T, error) {
	if list == "all" {
		return slices.Clone(items), nil
	}
	var chosen []T
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(items, func(item T) bool { return name != "" && slices.Contains(names(item), name) })
		if i < 0 {
			var known []string
			for _, item := range items {
				known = append(known, names(item)[0])
			}
			return nil, fmt.Errorf("unknown %s %q; give %s or all", kind, name, strings.Join(known, ", "))
		}
		chosen = append(chosen, items[i])
	}
	return chosen, nil
}

func upTo[T ~uint8](n T) []T {
	var values []T
	for value := range n {
		values = append(values, value)
	}
	return values
}
