package roster

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/transport/shm"
)

// Crowding says what a waiting rank may be keeping from the rank that it waits for.
type Crowding struct {
	Cores      bool // the job has more ranks than cores
	Goroutines bool // this process has more ranks than GOMAXPROCS
	Alone      bool // the job has no other process
}

// Background counts this process's non-blocking calls in progress, whose goroutines need turns too.
var Background atomic.Int32

// A wait spins, then yields, then sleeps. Waking a sleeper costs about 30 µs, so the first two
// phases are long enough to cover a peer that is merely a step behind.
const (
	spins     = 400
	yieldTime = time.Millisecond
	// Shorter waits poll their context, because hooking it allocates.
	hookAfter = 8 * time.Millisecond
)

// A Goal is what a wait is for.
type Goal interface {
	Waiter
	// Reached reports whether the wait is over. It may do work to that end.
	Reached() bool
	// Bell returns a bell that rings when Reached may have changed, and when the communicator fails.
	// If it is not one of the roster's, it is always the same one.
	Bell() *shm.Bell
	// Obstacle returns an error if the goal can never be reached.
	Obstacle() error
}

// Await returns when g is reached. It fails with the communicator; when g meets an obstacle, which
// it raises; and with a TimeoutError from Review, which it leaves to the caller to raise.
func (r *Roster) Await(ctx context.Context, s *Stall, g Goal) error {
	if r.poll(g) {
		return nil
	}
	var unhook func()
	defer func() {
		if unhook != nil {
			unhook()
		}
	}()
	for {
		bell := g.Bell()
		ticket := bell.Arm()
		nap, over, err := r.inspect(ctx, s, g)
		rung := !over && (g.Bell() != bell || r.sleep(g, bell, ticket, nap))
		bell.Disarm()
		if over || (rung && r.poll(g)) {
			return err
		}
		if unhook == nil && ctx.Done() != nil && time.Since(s.since) > hookAfter {
			unhook = r.wakeOnDone(ctx, bell)
		}
	}
}

func (r *Roster) inspect(ctx context.Context, s *Stall, g Goal) (nap time.Duration, over bool, err error) {
	if g.Reached() {
		return 0, true, nil
	}
	if err := r.Err(); err != nil {
		return 0, true, err
	}
	if err := g.Obstacle(); err != nil {
		return 0, true, r.Raise(err)
	}
	nap, err = r.Review(ctx, s, g)
	return nap, err != nil, err
}

// wakeOnDone rings the bells when ctx ends. After unhook returns, it no longer touches them.
func (r *Roster) wakeOnDone(ctx context.Context, bell *shm.Bell) (unhook func()) {
	rung := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		r.ringAll()
		bell.Ring()
		close(rung)
	})
	return func() {
		if !stop() {
			<-rung
		}
	}
}

// poll waits for g without sleeping, and gives up after about yieldTime.
func (r *Roster) poll(g Goal) bool {
	if !r.Crowding.Cores && !r.Crowding.Goroutines {
		for range spins {
			if g.Reached() {
				return true
			}
			shm.Pause()
		}
	}
	r.dawdle()
	var start time.Time
	for turn := 1; ; turn++ {
		r.Yield()
		if g.Reached() {
			return true
		}
		if turn == 4 {
			start = time.Now()
		} else if turn%4 == 0 && time.Since(start) > yieldTime {
			return false
		}
	}
}

// Yield lets whoever shares this rank's core or P run.
func (r *Roster) Yield() {
	// Gosched wakes idle threads, which disturbs ranks on other cores, so it needs a reason.
	if r.Crowding.Goroutines || Background.Load() > 0 {
		runtime.Gosched()
	}
	if !r.Crowding.Goroutines || !r.Crowding.Alone {
		shm.Yield()
	}
}
