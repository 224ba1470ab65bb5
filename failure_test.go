package tutti_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti"
)

// warmUp makes every rank attach to whatever runs its calls.
func (r *rank) warmUp() {
	r.Helper()
	b := zeros[float32](r, 1)
	r.ok(r.AllReduce(r.ctx, b, b, tutti.Sum))
}

func TestSurvivorsNameAKilledRank(t *testing.T) {
	waits := map[string]func(r *rank, c *tutti.Comm) error{
		"collective": func(r *rank, c *tutti.Comm) error { return c.Barrier(r.ctx) },
		"receive": func(r *rank, c *tutti.Comm) error {
			return c.Recv(r.ctx, zeros[int8](r, 1), choose(r.index == 1, 2, 1), 0)
		},
		"split": func(r *rank, _ *tutti.Comm) error {
			_, err := r.Split(r.ctx, 0, 0)
			return err
		},
		"idle": func(r *rank, _ *tutti.Comm) error {
			eventually(r, "the failure", func() bool { return r.Err() != nil })
			return r.Err()
		},
	}
	for name, wait := range waits {
		t.Run(name, func(t *testing.T) {
			each(t, []world{hostProcesses, spanProcesses, spanPairs, cardProcesses}, 3, func(r *rank) {
				c, outcome := r.view()
				r.warmUp()
				// Rank 0 started the job, and very likely the engine.
				killAt := []int64{time.Now().Add(50 * time.Millisecond).UnixNano()}
				r.ok(r.Broadcast(r.ctx, tutti.Host(killAt), tutti.Host(killAt), 0))
				if r.index == 0 {
					time.Sleep(time.Until(time.Unix(0, killAt[0])))
					r.die()
				}
				lastCall := choose(r.world.hosts == nil, "last collective was broadcast #2", "") // which only its host knows
				err := failure[*tutti.PeerError](r, outcome(wait(r, c)), "rank 0 died", lastCall)
				r.Logf("measured: rank %d knew after %v", r.index, time.Since(time.Unix(0, killAt[0])))
				equal(r, "Peer", err.Peer, 0)
				failsWith[*tutti.PeerError](r, r.Barrier(r.ctx), "rank 0 died")
			})
		})
	}
}

func TestAKillAtAnyMomentGivesAnErrorAndNoWrongSum(t *testing.T) {
	for seed := range 4 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			each(t, []world{hostProcesses, []world{spanProcesses, spanPairs}[seed%2], cardProcesses}, 4, func(r *rank) {
				c, outcome := r.view()
				r.warmUp()
				if r.index == seed {
					time.AfterFunc(time.Duration(3+seed*7)*time.Millisecond, r.die)
				}
				values := make([]int32, 1<<(6*seed))
				b := place(r, values...)
				for step := int32(0); ; step++ {
					for i := range values {
						values[i] = step + int32(i)
					}
					r.ok(tutti.Copy(b, tutti.Host(values)))
					if err := outcome(c.AllReduce(r.ctx, b, b, tutti.Sum)); err != nil {
						equal(r, "Peer", failure[*tutti.PeerError](r, err, "died").Peer, seed)
						return
					}
					for i, v := range contents[int32](r, b) {
						if v != 4*(step+int32(i)) {
							stop(r, "step %d: element %d is %d", step, i, v)
						}
					}
				}
			})
		})
	}
}

func TestARankThatLeavesEarlyIsNamed(t *testing.T) {
	for cause, leave := range map[string]func(r *rank){"closed": func(r *rank) { r.ok(r.Close()) }, "aborted": (*rank).Abort} {
		t.Run(cause, func(t *testing.T) {
			each(t, allWorlds, 3, func(r *rank) {
				c, outcome := r.view()
				r.warmUp()
				if r.index == 2 {
					time.Sleep(10 * time.Millisecond)
					leave(r)
					return
				}
				// Later calls are queued behind the one that fails, and their streams must be freed too.
				var err error
				for b, i := zeros[int32](r, 100), 0; err == nil && i < 5; i++ {
					err = c.AllReduce(r.ctx, b, b, tutti.Sum)
				}
				equal(r, "Peer", failure[*tutti.PeerError](r, outcome(err), "rank 2 "+cause).Peer, 2)
			})
		})
	}
}

func TestRanksGoOnAfterOneThatTheyDoNotNeedHasClosed(t *testing.T) {
	each(t, allWorlds, 3, func(r *rank) {
		r.warmUp()
		rest := must(r.Split(r.ctx, choose(r.index == 0, tutti.NoColor, 0), 0))(r)
		if r.index == 0 {
			equal(r, "the communicator of no colour", rest, nil)
			return
		}
		defer rest.Abort()
		time.Sleep(50 * time.Millisecond)
		got, mine := zeros[int32](r, 1), place(r, int32(r.index))
		r.ok(r.Group().Send(mine, 3-r.index, 0).Recv(got, 3-r.index, 0).Run(r.ctx))
		holds(r, got, int32(3-r.index))
		r.ok(rest.AllReduce(r.ctx, got, mine, tutti.Sum))
		holds[int32](r, got, 3)
		r.ok(rest.Close())
	})
}

func TestASlowRankCausesOnlyAWarning(t *testing.T) {
	each(t, allWorlds, 3, func(r *rank) {
		c, outcome := r.view()
		r.warmUp()
		b := place(r, int32(1))
		r.log.Reset()
		if r.index == 1 { // stays away until both others have complained
			for range 2 {
				must(r.RecvAny(r.ctx, tutti.Host([]int8{}), 0))(r)
			}
			r.ok(outcome(c.AllReduce(r.ctx, b, b, tutti.Sum)))
		} else {
			request := c.Group().AllReduce(b, b, tutti.Sum).Start(r.ctx)
			eventually(r, "the warning", func() bool { return strings.Contains(r.log.String(), `still waiting for rank 1" rank=`) })
			r.ok(r.Send(r.ctx, tutti.Host([]int8{}), 1, 0))
			r.ok(outcome(request.Wait()))
		}
		holds[int32](r, b, 3)
	}, tutti.WithWarnAfter(20*time.Millisecond))
}

// stayAway keeps a rank from calling until the communicator has failed.
func (r *rank) stayAway() error {
	eventually(r, "the failure", func() bool { return r.Err() != nil })
	return r.Err()
}

func TestTheTimeoutNamesWhoIsAwaited(t *testing.T) {
	each(t, []world{hostGoroutines, spanGoroutines, spanUneven, fakeGoroutines, fakeProcesses, fakeMixed}, 4, func(r *rank) {
		c, outcome := r.view()
		var err error
		if r.index%2 == 1 {
			err = r.stayAway()
		} else {
			err = outcome(c.Barrier(r.ctx))
		}
		equal(r, "Awaited", failure[*tutti.TimeoutError](r, err, "barrier #1", "waiting for ranks 1, 3").Awaited, []int{1, 3})
	}, tutti.WithTimeout(400*time.Millisecond))
}

func TestADeadlineReplacesTheTimeout(t *testing.T) {
	each(t, []world{hostGoroutines, fakeGoroutines, fakeProcesses}, 2, func(r *rank) {
		ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
		defer cancel()
		b := zeros[int32](r, 1)
		time.Sleep(time.Duration(r.index) * 700 * time.Millisecond)
		r.ok(r.AllReduce(ctx, b, b, tutti.Sum))
	}, tutti.WithTimeout(300*time.Millisecond))
}

func TestCancellationEndsAnyWait(t *testing.T) {
	waits := map[string]func(ctx context.Context, r *rank, b tutti.Buffer) error{
		"collective": func(ctx context.Context, r *rank, b tutti.Buffer) error { return r.AllReduce(ctx, b, b, tutti.Sum) },
		"send":       func(ctx context.Context, r *rank, b tutti.Buffer) error { return r.Send(ctx, b, 1, 0) },
		"queued": func(ctx context.Context, r *rank, b tutti.Buffer) error {
			first := r.Group().Barrier().Start(r.ctx)
			defer first.Wait() //nolint:errcheck // it fails with the communicator
			return r.AllReduce(ctx, b, b, tutti.Sum)
		},
	}
	for name, wait := range waits {
		t.Run(name, func(t *testing.T) {
			each(t, allWorlds, 2, func(r *rank) {
				b := zeros[int32](r, 1<<20)
				r.warmUp()
				if r.index == 1 {
					equal(r, "Rank", failure[*tutti.TimeoutError](r, r.stayAway(), "rank 0 gave up").Rank, 0)
					return
				}
				ctx, cancel := context.WithCancel(r.ctx)
				defer time.AfterFunc(100*time.Millisecond, cancel).Stop()
				err := wait(ctx, r, b)
				equal(r, fmt.Sprint("whether ", err, " is Canceled"), errors.Is(err, context.Canceled), true)
			}, tutti.WithTimeout(0))
		})
	}
}

// Were the call simply skipped, the rank's next one would be summed with its peer's present one.
func TestAContextThatHasEndedKeepsRanksInStep(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		ended, cancel := context.WithCancel(r.ctx)
		cancel()
		b := zeros[int32](r, 1)
		equal(r, "the error", r.AllReduce(ended, b, b, tutti.Sum), context.Canceled)
		r.warmUp()
		if r.index == 0 {
			equal(r, "the error", r.AllReduce(ended, b, b, tutti.Sum), context.Canceled)
		}
		failsWith[*tutti.PeerError](r, r.AllReduce(r.ctx, b, b, tutti.Sum), "rank 0 refused", "context canceled")
	})
}

func TestAGroupOnSeveralCommunicatorsFailsAsAWhole(t *testing.T) {
	t.Run("beforehand", func(t *testing.T) {
		hostGoroutines.run(t, 2, func(r *rank) {
			other := must(r.Split(r.ctx, 0, 0))(r)
			if other.Abort(); r.index == 0 {
				equal(r, "the error", other.Group().Barrier().With(r.Comm).Barrier().Run(r.ctx), tutti.ErrAborted)
			}
			failsWith[*tutti.PeerError](r, r.Barrier(r.ctx), "rank 0 refused")
		})
	})
	t.Run("meanwhile", func(t *testing.T) {
		hostGoroutines.run(t, 2, func(r *rank) {
			other := must(r.Split(r.ctx, 0, 0))(r)
			defer other.Abort()
			if r.index == 0 {
				request := other.Group().Recv(zeros[int8](r, 1), 1, 0).With(r.Comm).Recv(zeros[int8](r, 1), 1, 0).Start(r.ctx)
				r.ok(r.Barrier(r.ctx))
				failsWith[*tutti.PeerError](r, request.Wait(), "rank 1 aborted")
				return
			}
			r.ok(r.Barrier(r.ctx))
			other.Abort()
			failsWith[*tutti.PeerError](r, r.stayAway(), "rank 1 aborted")
		}, tutti.WithTimeout(0))
	})
}

func TestAQueuedCollectiveHasItsOwnTimeout(t *testing.T) {
	hostGoroutines.run(t, 2, func(r *rank) {
		if r.index == 0 {
			patient, cancel := context.WithTimeout(r.ctx, time.Hour)
			defer cancel()
			first := r.Group().Barrier().Start(patient)
			equal(r, "Awaited", failure[*tutti.TimeoutError](r, r.Barrier(r.ctx), "barrier #2").Awaited, []int{1})
			failsWith[*tutti.TimeoutError](r, first.Wait())
		}
		failsWith[*tutti.TimeoutError](r, r.stayAway())
	}, tutti.WithTimeout(300*time.Millisecond))
}

func TestClosingAtAnyMomentOfASplitStrandsNobody(t *testing.T) {
	for delay := range 40 {
		hostGoroutines.run(t, 3, func(r *rank) {
			r.ok(r.Barrier(r.ctx))
			if r.index == 1 {
				closed := make(chan error)
				time.AfterFunc(time.Duration(delay*delay)*time.Microsecond, func() { closed <- r.Close() })
				defer func() { <-closed }()
			}
			child, err := r.Split(r.ctx, 0, 0)
			if timeout, ok := errors.AsType[*tutti.TimeoutError](err); ok && timeout.Waited > 10*time.Second {
				stop(r, "stranded: %v", err)
			}
			if child != nil {
				child.Abort()
			}
			r.Abort()
		})
	}
}

func TestReceiveFromAnyRankNamesASenderThatLeavesHalfWay(t *testing.T) {
	t.Setenv("TUTTI_SINGLE_COPY", "off")
	hostGoroutines.run(t, 3, func(r *rank) {
		b := zeros[int8](r, 1<<20)
		if r.index == 1 {
			request := r.Group().Send(b, 0, 0).Start(r.ctx)
			r.ok(r.Close())
			equal(r, "the error", request.Wait(), tutti.ErrClosed)
			return
		}
		if r.index == 0 {
			time.Sleep(50 * time.Millisecond)
			_, _ = r.RecvAny(r.ctx, b, 0)
		}
		failsWith[*tutti.PeerError](r, r.stayAway(), "receive from rank 1", "rank 1 closed")
	})
}

func TestAbortAndCloseEndCallsOfOtherGoroutines(t *testing.T) {
	for want, end := range map[error]func(r *rank){tutti.ErrAborted: (*rank).Abort, tutti.ErrClosed: func(r *rank) { r.ok(r.Close()) }} {
		t.Run(choose(errors.Is(want, tutti.ErrClosed), "close", "abort"), func(t *testing.T) {
			each(t, allWorlds, 2, func(r *rank) {
				b := zeros[int32](r, 2)
				r.warmUp()
				watch := must(r.Split(r.ctx, 0, 0))(r)
				defer watch.Abort()
				if r.index == 0 {
					requests := []*tutti.Request{
						r.Group().AllReduce(b.Slice(0, 1), b.Slice(0, 1), tutti.Sum).Start(r.ctx),
						r.Group().Barrier().Start(r.ctx),
						r.Group().Recv(b.Slice(1, 2), 1, 0).Start(r.ctx),
					}
					time.Sleep(20 * time.Millisecond)
					end(r)
					for _, request := range requests {
						<-request.Done()
						equal(r, "the error", request.Wait(), want)
					}
					equal(r, "a later error", r.Barrier(r.ctx), want)
				}
				r.ok(watch.Barrier(r.ctx))
			})
		})
	}
}

func TestALongWaitBurnsNoCPU(t *testing.T) {
	each(t, []world{hostProcesses, spanProcesses, cardProcesses}, 2, func(r *rank) {
		b := zeros[int32](r, 1)
		r.warmUp()
		if r.index == 1 {
			time.Sleep(time.Second)
		}
		// CPU time, unlike the clock, does not depend on what else the machine does.
		var before, after unix.Rusage
		r.ok(unix.Getrusage(unix.RUSAGE_SELF, &before))
		r.ok(r.AllReduce(r.ctx, b, b, tutti.Sum))
		r.ok(unix.Getrusage(unix.RUSAGE_SELF, &after))
		if used := time.Duration(after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano()); used > 200*time.Millisecond {
			stop(r, "waiting for a second took %v of CPU time", used)
		}
	})
}

func TestNothingIsLeftOpen(t *testing.T) {
	open := func() string {
		maps := string(must(os.ReadFile("/proc/self/maps"))(t))
		return fmt.Sprint(len(must(os.ReadDir("/proc/self/fd"))(t)), " descriptors, ", strings.Count(maps, "memfd:"), " mappings")
	}
	job := func() {
		hostGoroutines.run(t, 3, func(r *rank) {
			child := must(r.Split(r.ctx, 0, 0))(r)
			_ = child.Broadcast(r.ctx, zeros[int8](r, 1), zeros[int8](r, 1), r.index)
			child.Abort()
		})
	}
	job() // the runtime opens its poller once
	before := open()
	job()
	equal(t, "what is open", open(), before)
}
