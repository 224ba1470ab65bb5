package core

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/span"
)

// joinChild forms a communicator of some of c's ranks. A rank that fails before it reaches the meeting
// is invisible there, so watch runs meanwhile, and ends the wait by returning.
func (c *Comm) joinChild(ctx context.Context, id bootstrap.ID, members []int, generation uint32, cfg Config, watch func(context.Context) error) (*Comm, error) {
	watched, cancel := context.WithCancel(ctx)
	seen := make(chan error, 1)
	go func() {
		defer cancel()
		seen <- watch(watched)
	}()
	child, err := c.meetChild(watched, id, members, generation, cfg)
	cancel()
	if cause := <-seen; err != nil {
		return nil, cmp.Or(cause, err)
	}
	if child.span == nil {
		return child, nil
	}
	// The parent answers for this rank's card, so it must last until all members have that.
	defer c.span.ForgetCard(child.party.ID)
	barrier := call.Call{Kind: call.Barrier, Signature: call.Signature{Kind: call.Barrier}}
	if err := child.runOnHost(ctx, &barrier); err != nil {
		child.Abort()
		return nil, err
	}
	return child, nil
}

func (c *Comm) meetChild(ctx context.Context, id bootstrap.ID, members []int, generation uint32, cfg Config) (*Comm, error) {
	inherited, hostOf, rank := c.heritage, make([]int, len(members)), slices.Index(members, c.Rank())
	inherited.global = make([]int, len(members))
	for i, member := range members {
		inherited.global[i], hostOf[i] = c.global[member], c.party.HostOf[member]
	}
	cfg.HostID = c.cfg.HostID
	party, board, err := meet(ctx, bootstrap.FromParts(id, rank, hostOf), cfg, inherited.global, generation, nil)
	if err != nil {
		return nil, err
	}
	inherited.generation, inherited.recovery = generation, &recovery{board: board}
	var endpoint *span.Endpoint
	if len(party.Local) < len(members) {
		if endpoint, err = span.Listen(c.network, rank, len(members), cfg.Settings, cfg.Log); err == nil {
			party.Cards, err = c.exchangeCards(ctx, party.ID, endpoint.Card(), members, cfg.Timeout)
		}
	}
	if err != nil {
		endpoint.Close()
		party.Close()
		return nil, err
	}
	return assemble(party, endpoint, inherited, cfg)
}

func (c *Comm) exchangeCards(ctx context.Context, child uint64, card []byte, members []int, timeout time.Duration) ([][]byte, error) {
	start := time.Now()
	limited, cancel := withTimeout(ctx, timeout)
	defer cancel()
	cards := c.span.ExchangeCards(limited, child, card, members)
	var absent []int
	for i, member := range members {
		if cards[i] == nil {
			absent = append(absent, c.global[member])
		}
	}
	if absent == nil {
		return cards, nil
	}
	c.span.ForgetCard(child)
	return nil, &fault.TimeoutError{Rank: c.GlobalRank(), Op: "join", Awaited: absent, Waited: time.Since(start), Err: ctx.Err()}
}

// withTimeout applies a timeout, unless it is 0 or a deadline of ctx replaces it.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if _, replaced := ctx.Deadline(); replaced || timeout <= 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, timeout)
}
