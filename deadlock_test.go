package tutti_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/ranktest"
)

// A cycle is found after a second, nearly all of it asleep, so these tests run side by side.
func sideBySide(t *testing.T, worlds []world, size int, body func(r *rank), opts ...tutti.Option) {
	t.Helper()
	t.Parallel()
	opts = append([]tutti.Option{tutti.WithTimeout(15 * time.Second)}, opts...)
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, w := range worlds {
		wg.Go(func() { t.Run(w.name, func(t *testing.T) { w.run(t, size, body, opts...) }) })
	}
}

// longerThanDetection is how long a wait must last to show that it is not taken for a deadlock.
const longerThanDetection = 2200 * time.Millisecond

var (
	cycleHostWorlds = []world{hostGoroutines, spanGoroutines}
	cycleWorlds     = []world{hostGoroutines, spanGoroutines, fakeGoroutines, fakeProcesses, fakeSpanProcesses, cardProcesses}
	streamWorlds    = []world{fakeProcesses, fakeSpanProcesses, cardProcesses}
)

// inCycle asserts that err shows ranks that each wait for the next.
func (r *rank) inCycle(err error, ranks []int, words ...string) {
	r.Helper()
	var got []int
	if !errors.As(err, new(*tutti.DeadlockError)) {
		r.Log(r.log) // which may say what was in doubt
	}
	cycle := failure[*tutti.DeadlockError](r, err, words...).Cycle
	for i, wait := range cycle {
		got = append(got, wait.Rank)
		equal(r, "the awaited rank", wait.Awaited, cycle[(i+1)%len(cycle)].Rank)
	}
	equal(r, "the cycle", got, ranks)
}

func (r *rank) split(color int) *tutti.Comm {
	r.Helper()
	c := must(r.Split(r.ctx, color, 0))(r)
	if c != nil {
		r.Cleanup(c.Abort)
	}
	return c
}

func TestTwoReceivesAreADeadlock(t *testing.T) {
	sideBySide(t, append(cycleWorlds, hostProcesses, spanProcesses), 2, func(r *rank) {
		err := r.Recv(r.ctx, zeros[int8](r, 1), 1-r.index, 7)
		r.inCycle(err, []int{0, 1}, "rank 0 waits in receive from rank 1 with tag 7", "rank 1 waits in receive from rank 0")
	})
}

func TestTwoLongSendsAreADeadlock(t *testing.T) {
	sideBySide(t, append(cycleHostWorlds, fakeSpanProcesses), 2, func(r *rank) {
		r.inCycle(r.Send(r.ctx, zeros[int8](r, 1<<20), 1-r.index, 0), []int{0, 1}, "rank 1 waits in send to rank 0")
	})
}

func TestAMessageWithAnotherTagBreaksNoCycle(t *testing.T) {
	sideBySide(t, cycleHostWorlds, 2, func(r *rank) {
		r.ok(r.Send(r.ctx, zeros[int8](r, 1), 1-r.index, 1))
		r.inCycle(r.Group().Recv(zeros[int8](r, 1), 1-r.index, 2).Start(r.ctx).Wait(), []int{0, 1}, "tag 2")
	})
}

func TestCommunicatorsInOppositeOrdersAreADeadlock(t *testing.T) {
	sideBySide(t, append(cycleHostWorlds, fakeProcesses, cardProcesses), 2, func(r *rank) {
		comms, b := []*tutti.Comm{r.split(0), r.split(0)}, zeros[int32](r, 1)
		defer comms[0].Abort()
		defer comms[1].Abort()
		r.inCycle(comms[r.index].AllReduce(r.ctx, b, b, tutti.Sum), []int{0, 1}, "all-reduce #1")
		failsWith[*tutti.DeadlockError](r, comms[1-r.index].Err())
		r.ok(r.Barrier(r.ctx)) // which was in no cycle
	})
}

// Each rank leaves as soon as it has its error, which must not reach the others first.
func TestEveryRankOfALongCycleGetsIt(t *testing.T) {
	const size = 4
	sideBySide(t, []world{hostGoroutines, spanUneven}, size+1, func(r *rank) {
		var pairs []*tutti.Comm
		for i := range size {
			if pairs = append(pairs, r.split(choose(r.index == i || r.index == (i+1)%size, 0, tutti.NoColor))); pairs[i] != nil {
				defer pairs[i].Abort()
			}
		}
		if r.index < size {
			r.inCycle(pairs[r.index].Barrier(r.ctx), []int{0, 1, 2, 3})
			pairs[(r.index+size-1)%size].Abort()
		}
		r.ok(r.Barrier(r.ctx))
	})
}

func TestACollectiveAndAReceiveFromAnyRankAreADeadlock(t *testing.T) {
	sideBySide(t, []world{hostGoroutines, spanGoroutines, fakeProcesses}, 6, func(r *rank) {
		var err error
		if r.index == 3 {
			_, err = r.RecvAny(r.ctx, zeros[int8](r, 1), 0)
		} else {
			err = r.Barrier(r.ctx)
		}
		r.inCycle(err, []int{0, 3}, "rank 0 waits in barrier #1", "rank 3 waits in receive from any rank")
	})
}

// No thread waits here, as none seems to in a program on the drop-in.
func TestTheOrderOfAStreamMakesADeadlock(t *testing.T) {
	sideBySide(t, streamWorlds, 2, func(r *rank) {
		comms, s, b := []*tutti.Comm{r.split(0), r.split(0)}, r.stream(), zeros[int32](r, 1)
		defer comms[0].Abort()
		defer comms[1].Abort()
		r.ok(comms[r.index].On(s).AllReduce(r.ctx, b, b, tutti.Sum))
		r.ok(comms[1-r.index].On(s).AllReduce(r.ctx, b, b, tutti.Sum))
		eventually(r, "the failure", func() bool { return comms[r.index].Err() != nil })
		r.inCycle(s.Sync(r.ctx), []int{0, 1})
	})
}

func TestTransfersOnAStreamMakeADeadlock(t *testing.T) {
	for name, thenSend := range map[string]bool{"by its order": true, "by the wait for it": false} {
		t.Run(name, func(t *testing.T) {
			sideBySide(t, streamWorlds, 2, func(r *rank) {
				s, in, out := r.stream(), zeros[int8](r, 1), zeros[int8](r, 1)
				r.ok(r.On(s).Recv(r.ctx, in, 1-r.index, 0))
				if thenSend {
					r.ok(r.On(s).Send(r.ctx, out, 1-r.index, 0))
					eventually(r, "the failure", func() bool { return r.Err() != nil })
				}
				r.inCycle(s.Sync(r.ctx), []int{0, 1}, "receive from rank 1")
			})
		})
	}
}

func TestTheDeadlineOfTheWholeJobHidesNoDeadlock(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := tutti.Spawn(ctx, 3, func(ctx context.Context, c *tutti.Comm) error {
		if c.Rank() == 2 { // whose goroutine is none of the others' business
			ranktest.Eventually(t, "the failure", func() bool { return c.Err() != nil })
			return nil
		}
		return c.Recv(ctx, tutti.Host([]int8{0}), 1-c.Rank(), 0)
	})
	failsWith[*tutti.DeadlockError](t, err)
}

// Rank 1 receives from rank 0 and then answers. Each of these has rank 0 await that answer before it sends.
var lateSenders = map[string]func(r *rank, receive, send func(context.Context) error){
	"a goroutine that has never called": func(r *rank, receive, send func(context.Context) error) {
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { time.Sleep(longerThanDetection); r.ok(send(r.ctx)) })
		r.ok(receive(r.ctx))
	},
	"the goroutine that joined": func(r *rank, receive, send func(context.Context) error) {
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { r.ok(receive(r.ctx)) })
		<-time.After(longerThanDetection)
		r.ok(send(r.ctx))
	},
	"a goroutine whose parent has ended": func(r *rank, receive, send func(context.Context) error) {
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { wg.Go(func() { time.Sleep(longerThanDetection); r.ok(send(r.ctx)) }) })
		r.ok(receive(r.ctx))
	},
	"a receive that expires": func(r *rank, receive, send func(context.Context) error) {
		ctx, cancel := context.WithTimeout(r.ctx, longerThanDetection)
		defer cancel()
		failsWith[*tutti.TimeoutError](r, receive(ctx))
		r.ok(send(r.ctx))
		r.ok(receive(r.ctx))
	},
	"a receive that is only started": func(r *rank, _, send func(context.Context) error) {
		request := r.Group().Recv(zeros[int8](r, 1), 1, 0).Start(r.ctx)
		time.Sleep(longerThanDetection)
		r.ok(send(r.ctx))
		r.ok(request.Wait())
	},
}

func (r *rank) exchangeLate(sender func(r *rank, receive, send func(context.Context) error)) {
	receive := func(ctx context.Context) error { return r.Recv(ctx, zeros[int8](r, 1), 1-r.index, 0) }
	send := func(ctx context.Context) error { return r.Send(ctx, zeros[int8](r, 1), 1-r.index, 0) }
	if r.index == 0 {
		sender(r, receive, send)
	} else {
		r.ok(receive(r.ctx))
		r.ok(send(r.ctx))
	}
}

// allAtOnce is sideBySide for several bodies, which must also log nothing.
func allAtOnce(t *testing.T, worlds []world, size int, bodies map[string]func(r *rank)) {
	t.Parallel()
	var wg sync.WaitGroup
	defer wg.Wait()
	for name, body := range bodies {
		for _, w := range worlds {
			wg.Go(func() {
				t.Run(fmt.Sprint(name, " in ", w.name), func(t *testing.T) {
					w.run(t, size, func(r *rank) {
						body(r)
						equal(r, "the log", r.log.String(), "")
					})
				})
			})
		}
	}
}

func TestARankThatWillYetSendIsInNoDeadlock(t *testing.T) {
	bodies := map[string]func(*rank){}
	for name, sender := range lateSenders {
		bodies[name] = func(r *rank) { r.exchangeLate(sender) }
	}
	allAtOnce(t, cycleHostWorlds, 2, bodies)
}

// In each of these rank 2 is merely slow.
func TestWaitsForASlowRankAreNoDeadlock(t *testing.T) {
	dawdle := func(r *rank) {
		if r.index == 2 {
			time.Sleep(longerThanDetection)
		}
	}
	allAtOnce(t, []world{hostGoroutines, spanGoroutines, fakeProcesses}, 3, map[string]func(*rank){
		"calls that overlap in opposite orders": func(r *rank) {
			comms := []*tutti.Comm{r.split(0), r.split(0)}
			defer comms[0].Abort()
			defer comms[1].Abort()
			if dawdle(r); r.index == 1 {
				slices.Reverse(comms)
			}
			a, b := zeros[int32](r, 1), zeros[int32](r, 1)
			first, second := comms[0].Group().AllReduce(a, a, tutti.Sum).Start(r.ctx), comms[1].Group().AllReduce(b, b, tutti.Sum).Start(r.ctx)
			r.ok(first.Wait())
			r.ok(second.Wait())
			r.ok(r.Barrier(r.ctx))
		},
		"a ring in a group": func(r *rank) {
			dawdle(r)
			r.ok(r.Group().Recv(zeros[int8](r, 1<<18), (r.index+2)%3, 0).Send(zeros[int8](r, 1<<18), (r.index+1)%3, 0).Run(r.ctx))
		},
		"a receive from any rank": func(r *rank) {
			switch dawdle(r); r.index {
			case 0:
				equal(r, "the sender", must(r.RecvAny(r.ctx, zeros[int8](r, 1), 0))(r), 2)
				r.ok(r.Send(r.ctx, zeros[int8](r, 1), 1, 0))
			case 1:
				r.ok(r.Recv(r.ctx, zeros[int8](r, 1), 0, 0))
			case 2:
				r.ok(r.Send(r.ctx, zeros[int8](r, 1), 0, 0))
			}
		},
	})
}

func TestACycleInDoubtIsWarnedOf(t *testing.T) {
	sideBySide(t, []world{hostGoroutines}, 2, func(r *rank) {
		r.exchangeLate(func(r *rank, receive, send func(context.Context) error) {
			var wg sync.WaitGroup
			defer wg.Wait()
			wg.Go(func() {
				eventually(r, "the warning", func() bool { return strings.Contains(r.log.String(), "may yet make a call") })
				r.ok(send(r.ctx))
			})
			r.ok(receive(r.ctx))
			equal(r, "the warnings", strings.Count(r.log.String(), "possible deadlock: rank 0 waits in receive from rank 1"), 1)
		})
	}, tutti.WithWarnAfter(time.Millisecond))
}

func TestTheErrorCanBeTurnedDown(t *testing.T) {
	for mode, warnings := range map[string]int{"warn": 1, "off": 0} {
		t.Run(mode, func(t *testing.T) {
			sideBySide(t, []world{hostGoroutines}, 2, func(r *rank) {
				failsWith[*tutti.TimeoutError](r, r.Recv(r.ctx, zeros[int8](r, 1), 1-r.index, 0))
				equal(r, "the warnings", strings.Count(r.log.String(), "tutti: deadlock: rank 0 waits"), warnings)
			}, tutti.WithDeadlock(mode), tutti.WithTimeout(longerThanDetection+time.Second))
		})
	}
}

// BenchmarkTimeToDeadlock reports how long the ranks of a ring of receives wait for their error.
func BenchmarkTimeToDeadlock(b *testing.B) {
	for _, hosts := range []string{"one", "%r"} {
		for _, size := range []int{2, 16} {
			b.Run(fmt.Sprintf("hosts=%s/ranks=%d", strings.Replace(hosts, "%r", "each", 1), size), func(b *testing.B) {
				for b.Loop() {
					failsWith[*tutti.DeadlockError](b, tutti.Spawn(context.Background(), size, func(ctx context.Context, c *tutti.Comm) error {
						return c.Recv(ctx, tutti.Host([]int8{0}), (c.Rank()+1)%size, 0)
					}, tutti.WithHostID(hosts)))
				}
			})
		}
	}
}
