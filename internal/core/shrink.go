package core

import (
	"context"
	"fmt"
	"sync"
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
	id := bootstrap.DeriveID(fmt.Append(nil, c.family, c.roster.Comm, list, count.(*atomic.Uint64).Add(1)))

	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	var death error
	watcher.Go(func() {
		for ; death == nil && ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			death = c.deathAmong(survivors)
		}
		cancel()
	})
	child, err := c.joinChild(ctx, id, survivors, cfg)
	cancel()
	if watcher.Wait(); err != nil && death != nil {
		return nil, death
	}
	return child, err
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
