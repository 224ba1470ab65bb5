package ep

import (
	"context"
	"fmt"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
)

// A term is something that ranks must agree on, as a number and as text.
type term struct {
	name  string
	value int64
	text  func(int64) any
}

func termsOf(c Config, onGPU bool) []term {
	c = c.withDefaults()
	number := func(name string, value int) term { return term{name, int64(value), func(v int64) any { return v }} }
	flag := func(name string, on bool, texts ...string) term {
		t := term{name, 0, func(v int64) any { return texts[v&1] }}
		if on {
			t.value = 1
		}
		return t
	}
	return []term{
		flag("memory", onGPU, "host memory", "GPU memory"),
		named("Algorithm", c.Algorithm), named("Layout", c.Layout), named("Type", c.Type), named("FP8", c.FP8),
		number("Experts", c.Experts), number("TopK", c.TopK), number("Hidden", c.Hidden), number("MaxTokens", c.MaxTokens),
		number("Alignment", c.Alignment), number("Capacity", c.Capacity),
		flag("RoundScales", c.RoundScales, "false", "true"), flag("Weighted", c.Weighted, "false", "true"), flag("Masking", c.Masking, "false", "true"),
	}
}

func named[T ~uint8](name string, value T) term {
	return term{name, int64(value), func(v int64) any { return T(v) }}
}

// agree gives every rank a MismatchError if any term differs. That does not fail the communicator.
func agree(ctx context.Context, comm *core.Comm, terms []term) error {
	own := make([]int64, len(terms))
	for i, t := range terms {
		own[i] = t.value
	}
	all, err := gather(ctx, comm, own...)
	if err != nil {
		return err
	}
	for i, t := range terms {
		if odd := call.Vote(t.name, comm.GlobalRanks(), func(rank int) string { return fmt.Sprint(t.text(all[rank*len(terms)+i])) }); odd != nil {
			odd.Op = "ep.NewGroup"
			return odd
		}
	}
	return nil
}

// gather returns all ranks' values, one rank's after another's.
func gather(ctx context.Context, comm *core.Comm, own ...int64) ([]int64, error) {
	all := make([]int64, comm.Size()*len(own))
	return all, comm.Do(ctx, nil, &call.Call{Kind: call.AllGather, Dst: call.HostBuffer(all, dtype.Int64), Src: call.HostBuffer(own, dtype.Int64)})
}
