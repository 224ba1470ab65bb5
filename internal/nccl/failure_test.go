package nccl_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/hotline"
	"github.com/tutti/tutti/internal/nccl"
	. "github.com/tutti/tutti/internal/ranktest" //nolint:revive,staticcheck // as in world_test.go
	"github.com/tutti/tutti/internal/settings"
)

// failsAndHolds makes a call that cannot run, and asserts that nothing behind it runs before the abort.
func (r *rank) failsAndHolds(c *nccl.Call, want nccl.Result, words ...string) {
	r.Helper()
	err := r.Call(nil, c)
	r.gives(r.failure(r.comm), want, words...)
	if err == nil {
		r.staysHeld()
	} else {
		r.gives(err, want, words...)
	}
	r.gives(r.Call(nil, c), want, words...)
	r.ok(r.Abort(r.comm))
	Eventually(r, "the stream", r.idle)
}

func TestAMismatchHoldsTheStreamsUntilTheAbort(t *testing.T) {
	for words, spoil := range map[string]func(*nccl.Call){
		"1 element": func(c *nccl.Call) { c.Count = 1 },
		"int32":     func(c *nccl.Call) { c.Type = int32(dtype.Int32) },
		"broadcast": func(c *nccl.Call) { c.Kind = call.Broadcast },
	} {
		t.Run(words, func(t *testing.T) {
			each(t, allWorlds, 3, func(r *rank) {
				x := r.put(1, 2)
				c := r.call(call.AllReduce, x, x, 2, 0)
				if r.index == 2 {
					spoil(c)
				}
				r.failsAndHolds(c, nccl.InvalidUsage, "rank 2", words)
				r.holds(x, 1, 2)
			})
		})
	}
}

func TestCommunicatorsInOppositeOrdersOnAStreamAreADeadlock(t *testing.T) {
	each(t, processWorlds, 2, func(r *rank) {
		comms, x := []uintptr{r.comm, 0}, r.put(1)
		if r.world.card { // as PyTorch makes its groups; pretended processes could not be told apart then
			r.ok(r.Init(nil, &comms[1], r.id("second"), r.index, 2, nil))
		} else {
			r.ok(r.Split(nil, r.comm, 0, 0, &comms[1], nil))
		}
		r.keep(comms[1])
		for i := range comms {
			c := r.call(call.AllReduce, x, x, 1, 0)
			c.Comm = comms[(r.index+i)%2]
			r.ok(r.Call(nil, c))
		}
		r.gives(r.failure(comms[r.index]), nccl.InvalidUsage, "deadlock: rank 0 waits in all-reduce", "; rank 1 waits in all-reduce")
		r.staysHeld()
	})
}

func TestAnEmptyCallCannotPairWithAFullOne(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		x := r.put(1)
		if r.index == 0 {
			r.do(call.AllReduce, x, x, 0, 0)
		}
		r.failsAndHolds(r.call(call.AllReduce, x, x, 1, 0), nccl.InvalidUsage, "0 elements")
	})
}

func TestABufferThatIsNotOnTheGPUFailsThePeers(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		x := r.put(1)
		if r.index == 0 {
			r.failsAndHolds(r.call(call.AllReduce, x, x, 1, 0), nccl.RemoteError, "rank 1", "refused")
		} else {
			r.gives(r.Call(nil, r.call(call.AllReduce, 4096, x, 1, 0)), nccl.InvalidArgument, "not GPU memory")
		}
		r.meet("the end")
	})
}

func TestABufferIsCheckedAgainAfterAMoment(t *testing.T) {
	each(t, threadWorlds, 1, func(r *rank) {
		x := r.put(1)
		r.gives(r.Call(nil, r.call(call.AllReduce, x, x, 1, 0)), nccl.Success)
		r.gives(r.Call(nil, r.call(call.AllReduce, x, x, 1<<24, 0)), nccl.InvalidArgument, "its allocation ends")
		r.ok(r.device.Free(r.at(x, 1)))
		time.Sleep(time.Millisecond)
		r.gives(r.Call(nil, r.call(call.AllReduce, x, x, 1, 0)), nccl.InvalidArgument, "has been freed")
	})
}

func TestAKilledRankIsNamed(t *testing.T) {
	each(t, []world{cardProcesses}, 3, func(r *rank) {
		x := r.put(1)
		if r.sums(r.comm, r.index, 3, 3); r.index == 1 {
			time.Sleep(200 * time.Millisecond)
			Die(r)
		}
		r.failsAndHolds(r.call(call.AllReduce, x, x, 1, 0), nccl.RemoteError, "rank 1 died")
	})
}

func TestARankMayLeaveOnceNobodyNeedsIt(t *testing.T) {
	each(t, allWorlds, 3, func(r *rank) {
		x := r.put(float32(r.index))
		if r.sums(r.comm, r.index, 3, 3); r.index == 2 {
			r.ok(r.Abort(r.comm))
		}
		if r.meet("rank 2 has left"); r.index == 2 {
			return
		}
		r.ok(r.settled(r.comm))
		r.do([]call.Kind{call.Recv, call.Send}[r.index], x, x, 1, 1-r.index)
		r.holds(x, 1)
		r.ok(r.Destroy(r.comm))
	})
}

func TestAnotherThreadCanAbortAWait(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		if x := r.put(1); r.index == 0 {
			aborted := make(chan error)
			time.AfterFunc(100*time.Millisecond, func() { aborted <- r.Abort(r.comm) })
			err := r.Call(nil, r.call(call.AllReduce, x, x, 1, 0))
			if err == nil { // it is queued, and this waits for it
				err = r.Finalize(nil, r.comm)
			}
			r.ok(<-aborted)
			Equal(r, "whether the wait failed", err != nil, true)
			r.holds(x, 1)
		}
		r.meet("the end")
	})
}

func TestASlowRankOnlyCausesAWarning(t *testing.T) {
	t.Setenv(settings.TimeoutVariable, "")
	t.Setenv("TUTTI_WARN_AFTER", "50ms")
	each(t, []world{fakeThreads, fakeProcesses}, 2, func(r *rank) {
		if r.index == 1 {
			time.Sleep(time.Second)
		}
		if r.sums(r.comm, r.index, 2, 1); r.index == 0 && !strings.Contains(r.log.String(), "rank 1") {
			r.Errorf("the log is %q", r.log)
		}
		Equal(r, "the timeout", nccl.TimeoutOf(r.Library, r.comm), 0)
	})
}

func TestATimeoutThatIsSetHolds(t *testing.T) {
	apart(t, []world{fakeProcesses}, 1, func(r *rank) {
		r.ok(r.Init(nil, &r.comm, r.id(""), 0, 1, nil))
		Equal(r, "the timeout", nccl.TimeoutOf(r.Library, r.keep(r.comm)), 40*time.Second)
	})
}

// listen plays the launcher of the test's job.
func listen(t *testing.T) (heard func() []error) {
	job := fmt.Sprintf("%x", bootstrap.NewID())
	t.Setenv(settings.JobVariable, job)
	line := Must(hotline.Listen(job, ""))(t)
	t.Cleanup(func() { _ = line.Close() })
	return func() (faults []error) {
		const last = 99
		hotline.Report(job, "", last, errors.New("that is all"))
		for f := Must(line.Next())(t); f.Rank != last; f = Must(line.Next())(t) {
			faults = append(faults, f.Err)
		}
		return faults
	}
}

func TestTheLauncherHearsOfAFault(t *testing.T) {
	heard := listen(t)
	each(t, []world{fakeThreads, fakeProcesses}, 3, func(r *rank) {
		x := r.put(1, 2)
		_ = r.Call(nil, r.call(call.AllReduce, x, x, 1+r.index/2, 0)) // the program may never look
		if r.index == 0 {
			var faults []error
			Eventually(r, "a report", func() bool { faults = append(faults, heard()...); return len(faults) == 3 })
			mismatch, _ := errors.AsType[*fault.MismatchError](faults[0])
			Equal(r, "the culprits", mismatch.Odd, []int{2})
		}
		r.meet("all have been heard")
	})
}

func TestTheLauncherLeavesRanksThatAbortTogetherAlone(t *testing.T) {
	heard := listen(t)
	each(t, []world{fakeProcesses}, 2, func(r *rank) {
		x := r.put(1)
		if r.index == 0 {
			r.do(call.AllReduce, x, x, 1, 0)
		}
		if r.meet("rank 0 waits"); r.index == 0 {
			r.gives(r.failure(r.comm), nccl.RemoteError, "rank 1 aborted")
		}
		r.ok(r.Abort(r.comm))
	})
	time.Sleep(2 * nccl.RecoveryGrace)
	Equal(t, "the reports", heard(), nil)
}
