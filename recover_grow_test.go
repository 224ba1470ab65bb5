package tutti_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/core"
)

// rejoin makes a rank that has left its own replacement.
func (r *rank) rejoin(how ...tutti.Option) {
	r.Helper()
	if r.world.hosts != nil {
		how = append(how, tutti.WithHostID(fmt.Sprint(r.world.hostOf(r.index))))
	}
	if r.world.fake != nil {
		how = append(how, tutti.WithProcesses(func(rank int) int { return rank }))
	}
	r.Comm = must(tutti.Join(r.ctx, append(how, tutti.WithTimeout(40*time.Second))...))(r)
}

// eachByID runs body on three ranks that have joined by an id that they know.
func eachByID(t *testing.T, worlds []world, body func(r *rank, seat tutti.Option)) {
	t.Helper()
	eachRecovering(t, worlds, 3, func(r *rank) {
		id := tutti.NewID()
		r.ok(r.Broadcast(r.ctx, tutti.Host(id[:]), tutti.Host(id[:]), 0))
		first, seat := r.Comm, tutti.WithID(id, r.index, 3)
		r.rejoin(seat)
		r.ok(first.Close())
		r.warmUp()
		body(r, seat)
	})
}

func TestAReplacementTakesTheLostRank(t *testing.T) {
	eachByID(t, []world{hostGoroutines, spanGoroutines, spanUneven, fakeProcesses, cardProcesses}, func(r *rank, seat tutti.Option) {
		for round, lost := range [][]int{{1}, {0}, {0, 2}} {
			if r.releases(lost...) {
				r.Abort()
				r.rejoin(seat) // perhaps before the others have noticed
			} else {
				_ = r.stayAway()
				r.shrink(3, lost...)
				small := r.Comm
				r.Comm = must(r.Grow(r.ctx))(r)
				equal(r, "the old communicator's error", small.Err(), tutti.ErrClosed)
			}
			inner, _ := core.Unwrap(r.Comm)
			equal(r, "whether the generation has risen", int(inner.Generation()) >= 2*(round+1), true)
			r.Comm = must(r.Grow(r.ctx))(r) // which has nothing to do
			r.consistsOfAllBut(3)
		}
	})
}

func TestAReplacementComesThroughTheStore(t *testing.T) {
	store := &memoryStore{values: map[string][]byte{}}
	eachRecovering(t, []world{hostGoroutines}, 3, func(r *rank) {
		first, seat := r.Comm, tutti.WithStore(store, r.index, 3)
		r.rejoin(seat)
		r.ok(first.Close())
		for victim := range 2 {
			if r.releases(victim) {
				r.Abort()
				r.rejoin(seat)
			} else {
				_ = r.stayAway()
				r.shrink(3, victim)
				r.Comm = must(r.Grow(r.ctx))(r)
			}
			r.consistsOfAllBut(3)
		}
	})
}

func TestSurvivorsGoOnIfNoReplacementComesInTime(t *testing.T) {
	late := make(chan struct{})
	eachByID(t, []world{hostGoroutines, spanGoroutines}, func(r *rank, seat tutti.Option) {
		if r.releases(2) {
			r.Abort()
			<-late
			r.rejoin(seat)
		} else {
			_ = r.stayAway()
			r.shrink(3, 2)
			for _, patience := range []time.Duration{0, time.Millisecond, 300 * time.Millisecond} {
				ctx, cancel := context.WithTimeout(r.ctx, choose(r.index == 1, patience, time.Hour))
				_, err := r.Grow(ctx)
				cancel()
				failsWith[*tutti.TimeoutError](r, err, "grow: rank 1 gave up")
				r.consistsOfAllBut(3, 2)
			}
			if r.index == 0 {
				late <- struct{}{}
			}
			r.Comm = must(r.Grow(r.ctx))(r)
		}
		r.consistsOfAllBut(3)
	})
}

func TestGrowNamesTheReplacementThatItAwaits(t *testing.T) {
	eachRecovering(t, []world{hostGoroutines}, 2, func(r *rank) {
		if r.index == 0 {
			_ = r.stayAway()
			r.shrink(2, 1)
			ctx, cancel := context.WithTimeout(r.ctx, 300*time.Millisecond)
			defer cancel()
			_, err := r.Grow(ctx)
			equal(r, "Awaited", failure[*tutti.TimeoutError](r, err, "grow").Awaited, []int{1})
		}
		r.Abort()
	})
}

func TestGrowFailsWhenASurvivorGoesOrShrinks(t *testing.T) {
	for name, lost := range map[string][]int{"goes": {1, 2}, "shrinks": {2}} {
		t.Run(name, func(t *testing.T) {
			eachByID(t, []world{hostGoroutines, spanGoroutines}, func(r *rank, _ tutti.Option) {
				if r.releases(2) {
					r.Abort()
					return
				}
				_ = r.stayAway()
				r.shrink(3, 2)
				if !r.releases(1) {
					_, err := r.Grow(r.ctx)
					equal(r, "Peer", failure[*tutti.PeerError](r, err).Peer, 1)
					failsWith[*tutti.PeerError](r, r.Err(), "rank 1")
				} else if time.Sleep(20 * time.Millisecond); name == "goes" {
					r.Abort()
					return
				}
				r.shrink(3, lost...)
			})
		})
	}
}

func TestAJobOfReplacementsAloneIsRefused(t *testing.T) {
	t.Setenv("TUTTI_REPLACEMENT", "on")
	_, err := tutti.Join(t.Context())
	failsWith[*tutti.JoinError](t, err, "every rank is a replacement")
}
