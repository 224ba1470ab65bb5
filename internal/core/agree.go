package core

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
)

// A Term is something that ranks must agree on, as a number and as text.
type Term struct {
	Name  string
	Value int64
	Text  func(int64) any
}

// Number returns a term that is shown as it is.
func Number(name string, value int) Term {
	return Term{name, int64(value), func(v int64) any { return v }}
}

// Named returns a term that its type shows.
func Named[T ~uint8](name string, value T) Term {
	return Term{name, int64(value), func(v int64) any { return T(v) }}
}

// Flag returns a term that is true or false.
func Flag(name string, on bool) Term {
	t := Term{name, 0, func(v int64) any { return v != 0 }}
	if on {
		t.Value = 1
	}
	return t
}

// Place returns the term for where ranks keep their buffers.
func Place(onGPU bool) Term {
	t := Flag("memory", onGPU)
	t.Text = func(v int64) any { return [...]string{"host memory", "GPU memory"}[v&1] }
	return t
}

// Agree gives every rank a MismatchError if any term differs. That does not fail the communicator.
func Agree(ctx context.Context, c *Comm, op string, terms []Term) error {
	own := make([]int64, len(terms))
	for i, t := range terms {
		own[i] = t.Value
	}
	all, err := c.Gather(ctx, own...)
	if err != nil {
		return within(op, err)
	}
	for i, t := range terms {
		if odd := call.Vote(t.Name, c.GlobalRanks(), func(rank int) string { return fmt.Sprint(t.Text(all[rank*len(terms)+i])) }); odd != nil {
			odd.Op, odd.Rule = op, "all ranks must give the same"
			return odd
		}
	}
	return nil
}

// within has a departure name the user's call, rather than a collective that is part of it.
func within(op string, err error) error {
	peer, ok := err.(*fault.PeerError) //nolint:errorlint // a wrapped one has its words already
	if !ok || peer.Refused {
		return err
	}
	named := *peer
	named.Op = op
	return &named
}

// Gather returns all ranks' values, one rank's after another's.
func (c *Comm) Gather(ctx context.Context, own ...int64) ([]int64, error) {
	all := make([]int64, c.Size()*len(own))
	return all, c.Do(ctx, nil, &call.Call{Kind: call.AllGather, Dst: call.HostBuffer(all, dtype.Int64), Src: call.HostBuffer(own, dtype.Int64)})
}

// A Shortfall is the result of a vote that a rank has lost: it could not do its part. The communicator still works.
type Shortfall struct{ error }

func (s Shortfall) Unwrap() error { return s.error }

// Vote is a collective that returns nil if no rank has a problem. Otherwise each gets a Shortfall: its own
// problem, or that of the first rank with one.
func (c *Comm) Vote(ctx context.Context, op string, problem error) error {
	all, err := c.Gather(ctx, Flag("", problem != nil).Value)
	first := slices.Index(all, 1)
	if err != nil || first < 0 {
		return within(op, err)
	}
	text := make([]byte, 512)
	if problem != nil {
		copy(text, strings.TrimPrefix(strings.TrimPrefix(problem.Error(), "tutti: "), op+": "))
	}
	shared := call.HostBuffer(text, dtype.Uint8)
	if err := c.Do(ctx, nil, &call.Call{Kind: call.Broadcast, Dst: shared, Src: shared, Peer: first}); err != nil {
		return within(op, err)
	}
	cause := "refused its own call: " + string(bytes.TrimRight(text, "\x00"))
	return Shortfall{cmp.Or[error](problem, &fault.PeerError{Peer: c.global[first], Op: op, Cause: cause, Refused: true})}
}
