package core

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/roster"
)

// A ballot is a rank's colour, its key, and an id for the communicator that it may come to lead.
type ballot []byte

const ballotBytes = 16 + len(bootstrap.ID{})

func (b ballot) color() int64     { return int64(binary.LittleEndian.Uint64(b)) }
func (b ballot) key() int64       { return int64(binary.LittleEndian.Uint64(b[8:])) }
func (b ballot) id() bootstrap.ID { return bootstrap.ID(b[16:]) }

// Split returns the communicator of the ranks that give the same colour, ordered by key and then by
// rank. A negative colour gives nil.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	return c.SplitWith(ctx, color, key, c.cfg)
}

// SplitWith is Split for a child that does not inherit the configuration.
func (c *Comm) SplitWith(ctx context.Context, color, key int, cfg Config) (*Comm, error) {
	id := bootstrap.DeriveID([]byte(rand.Text()))
	mine := binary.LittleEndian.AppendUint64(nil, uint64(color))
	mine = append(binary.LittleEndian.AppendUint64(mine, uint64(key)), id[:]...)
	all := make([]byte, c.Size()*ballotBytes)
	vote := &call.Call{Kind: call.Split, Dst: call.HostBuffer(all, dtype.Uint8), Src: call.HostBuffer(mine, dtype.Uint8)}
	if err := c.Do(ctx, nil, vote); err != nil || color < 0 {
		return nil, err
	}
	ballotOf := func(rank int) ballot { return all[rank*ballotBytes:][:ballotBytes] }
	var members []int
	for rank := range c.Size() {
		if ballotOf(rank).color() == int64(color) {
			members = append(members, rank)
		}
	}
	slices.SortStableFunc(members, func(a, b int) int { return cmp.Compare(ballotOf(a).key(), ballotOf(b).key()) })
	return c.joinPart(ctx, roster.SubjectOf(vote), ballotOf(members[0]).id(), members, cfg)
}

// joinPart forms a communicator of some of c's ranks. A rank that fails before it reaches the
// meeting is invisible there, so the parent keeps watch.
func (c *Comm) joinPart(ctx context.Context, split roster.Subject, id bootstrap.ID, members []int, cfg Config) (*Comm, error) {
	if err := c.enter(); err != nil {
		return nil, err
	}
	child, err := c.joinChild(ctx, id, members, c.generation, cfg, func(ctx context.Context) error {
		c.watchMembers(ctx, split, members)
		return nil // the parent has the failure
	})
	if err != nil {
		return nil, c.leave(c.roster.Raise(err))
	}
	c.roster.RecordSplit(split.Seq)
	return child, c.leave(nil)
}

// watchMembers returns when ctx ends or the communicator fails.
func (c *Comm) watchMembers(ctx context.Context, split roster.Subject, members []int) {
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for c.roster.Err() == nil {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		for _, rank := range members {
			if c.roster.LeftDuringSplit(rank, split.Seq) {
				_ = c.roster.Raise(c.roster.Departure(rank, c.roster.Label(split)))
			}
		}
	}
}
