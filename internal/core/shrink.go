package core

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/roster"
)

// Shrink returns a communicator of the survivors, which are ascending ranks with this one among
// them. Only they call it, and c may have failed or been revoked, so they agree on where to meet
// without a word: by what they know of c, and how often these same ranks have shrunk it.
func (c *Comm) Shrink(ctx context.Context, survivors []int, cfg Config) (*Comm, error) {
	list := fmt.Sprint(survivors)
	count, _ := c.shrinks.LoadOrStore(list, new(atomic.Uint64))
	return c.joinChild(ctx, c.deriveID(list, count.(*atomic.Uint64).Add(1)), survivors, c.generation+1, cfg, func(ctx context.Context) (death error) {
		for ; death == nil && ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			death = c.deathAmong(survivors)
		}
		return death
	})
}

// deriveID returns the same ID to all of c's ranks that give the same values, and to nobody else.
func (c *Comm) deriveID(values ...any) bootstrap.ID {
	secret := c.party.Key[:]
	if c.span == nil {
		secret = c.family[:]
	}
	return bootstrap.DeriveID(fmt.Append(nil, secret, c.roster.Comm, values))
}

// deathAmong finds the ranks that will never reach the meeting, where they would only be missed.
func (c *Comm) deathAmong(ranks []int) error {
	c.mapping.Lock()
	defer c.mapping.Unlock()
	for _, rank := range ranks {
		if !c.unmapped && c.roster.Presence(rank) == roster.Died {
			return c.roster.Departure(rank, "shrink")
		}
	}
	return nil
}
