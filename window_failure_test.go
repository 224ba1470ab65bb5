package tutti_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tutti/tutti"
)

func TestBadOneSidedCallsAreRefused(t *testing.T) {
	each(t, []world{hostGoroutines, fakeProcesses, cardProcesses}, 2, func(r *rank) {
		w, two, peer := r.window(tutti.TypeInt32, 8), zeros[int32](r, 2), 1-r.index
		for want, err := range map[string]error{
			fmt.Sprint("8 bytes at offset 28 do not fit in the window of rank ", peer): w.Put(r.ctx, peer, 7, two),
			"offset -1 is outside":  w.Get(r.ctx, two, peer, -1),
			"offset 9 is outside":   w.Get(r.ctx, two.Slice(0, 0), peer, 9),
			"peer 2 is not a rank":  w.Signal(r.ctx, 2),
			"peer -1 is not a rank": w.Wait(r.ctx, -1),
			"holds float32":         w.Put(r.ctx, peer, 0, zeros[float32](r, 1)),
			"the zero Buffer":       w.Put(r.ctx, peer, 0, tutti.Buffer{}),
			"overlaps its place":    w.Put(r.ctx, r.index, 1, w.Buffer().Slice(0, 2)),
		} {
			failsWith[*tutti.ArgumentError](r, err, want)
		}
		if r.dev != nil {
			failsWith[*tutti.ArgumentError](r, w.Put(r.ctx, peer, 0, tutti.Host([]int32{1})), "not in the same memory")
			failsWith[*tutti.ArgumentError](r, r.dev.Free(w.Buffer()), "belongs to a window")
		}
		r.ok(errors.Join(w.Close(), w.Close()))
		stale := w.Buffer().Slice(0, 2)
		for _, err := range []error{w.Signal(r.ctx, peer), tutti.Copy(two, stale), r.AllReduce(r.ctx, two, stale, tutti.Sum)} {
			failsWith[*tutti.ArgumentError](r, err, "window 1 has been closed")
		}
		r.ok(r.Barrier(r.ctx))
	})
	each(t, []world{spanUneven}, 3, func(r *rank) {
		w := r.window(tutti.TypeInt32, 1)
		if r.index != 1 {
			failsWith[*tutti.ArgumentError](r, w.Signal(r.ctx, 1), "rank 1 is on another host")
			r.ok(errors.Join(w.Put(r.ctx, 2-r.index, 0, place(r, int32(r.index))), w.Signal(r.ctx, 2-r.index), w.Wait(r.ctx, 2-r.index)))
			holds(r, w.Buffer(), int32(2-r.index))
		}
		r.ok(r.Barrier(r.ctx))
	})
}

func TestRanksAgreeOnAWindowOrHaveNone(t *testing.T) {
	each(t, []world{hostProcesses, spanUneven, fakeProcesses, cardProcesses}, 3, func(r *rank) {
		_, err := r.NewWindow(r.ctx, r.dev, tutti.TypeInt8, choose(r.index == 2, -5, 6))
		equal(r, "the odd ranks", failure[*tutti.MismatchError](r, err, "window allocation", "count").Odd, []int{2})
		_, err = r.NewWindow(r.ctx, r.dev, tutti.TypeInt8, -1)
		failsWith[*tutti.ArgumentError](r, err, "-1 elements")
		if _, err = r.NewWindow(r.ctx, r.dev, tutti.TypeInt8, 1<<43); r.dev == nil {
			failsWith[error](r, err, "has room for")
		} else {
			failsWith[*tutti.DeviceError](r, err, "allocating")
		}
		r.ok(r.window(tutti.TypeInt8, 6).Close())
	})
}

func TestAWaitForASignalEnds(t *testing.T) {
	each(t, oneHostWorlds, 2, func(r *rank) {
		w := r.window(tutti.TypeInt32, 1)
		ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
		defer cancel()
		failsWith[*tutti.TimeoutError](r, w.Wait(ctx, 1-r.index), "wait for a signal")
		r.ok(r.Barrier(r.ctx))
		if r.index == 1 {
			r.ok(w.Signal(r.ctx, 0))
			time.Sleep(20 * time.Millisecond)
			r.ok(w.Close())
		} else {
			r.ok(w.Wait(r.ctx, 1))
			failsWith[*tutti.PeerError](r, w.Wait(r.ctx, 1), "rank 1 has closed window 1")
			failsWith[*tutti.PeerError](r, w.Get(r.ctx, zeros[int32](r, 1), 1, 0), "rank 1 has closed window 1")
		}
		r.ok(r.Barrier(r.ctx))
	})
	each(t, []world{hostProcesses, cardProcesses}, 2, func(r *rank) {
		w := r.window(tutti.TypeInt32, 1)
		if r.ok(r.Barrier(r.ctx)); r.index == 1 {
			time.Sleep(20 * time.Millisecond)
			r.die()
		}
		failsWith[*tutti.PeerError](r, w.Wait(r.ctx, 1), "rank 1 died")
	})
}

func TestAKillDuringACallInAWindowGivesAnErrorAndNoWrongSum(t *testing.T) {
	each(t, []world{hostProcesses}, 3, func(r *rank) {
		w := r.window(tutti.TypeInt32, 1<<18)
		values := tutti.HostSlice[int32](w.Buffer())
		if r.index == 0 { // which made the memory
			time.AfterFunc(20*time.Millisecond, r.die)
		}
		for round := int32(0); ; round++ {
			for i := range values {
				values[i] = round
			}
			if err := r.AllReduce(r.ctx, w.Buffer(), w.Buffer(), tutti.Sum); err != nil {
				failsWith[*tutti.PeerError](r, err, "rank 0 died")
				return
			}
			equal(r, "the first wrong sum", slices.IndexFunc(values, func(v int32) bool { return v != 3*round }), -1)
		}
	})
}

func TestAWindowOutlivesItsCommunicatorAndItsSlicesOutliveIt(t *testing.T) {
	each(t, []world{hostGoroutines}, 2, func(r *rank) {
		w := r.window(tutti.TypeInt32, 1<<12)
		values := tutti.HostSlice[int32](w.Buffer())
		values[7] = 7
		if r.index == 0 {
			request := r.Group().AllReduce(w.Buffer(), w.Buffer(), tutti.Sum).Start(r.ctx)
			failsWith[*tutti.ArgumentError](r, w.Close(), "a call is still using window 1")
			r.ok(errors.Join(r.Send(r.ctx, zeros[int8](r, 1), 1, 0), request.Wait()))
		} else {
			r.ok(errors.Join(r.Recv(r.ctx, zeros[int8](r, 1), 0, 0), r.AllReduce(r.ctx, w.Buffer(), w.Buffer(), tutti.Sum)))
		}
		r.ok(r.Close())
		equal(r, "an element", values[7], 14)
		equal(r, "a signal's error", w.Signal(r.ctx, 0), tutti.ErrClosed)
		r.ok(w.Close())
		values[7]++
		equal(r, "an element of blank memory", values[7], 1)
	})
}

// The root has nothing to do in a broadcast, so it has taken its last step while the other still reads.
func TestARankThatLeavesACallInAWindowFailsItsReaders(t *testing.T) {
	if race {
		t.Skip("it watches a buffer that a call is filling")
	}
	const count = 8 << 20
	dst := make([]int32, count)
	each(t, []world{hostGoroutines}, 2, func(r *rank) {
		w := r.window(tutti.TypeInt32, count)
		values := tutti.HostSlice[int32](w.Buffer())
		if r.index == 1 {
			if err := r.Broadcast(r.ctx, tutti.Host(dst), tutti.Buffer{}, 0); err != nil {
				failsWith[*tutti.PeerError](r, err, "rank 0 aborted")
			} else {
				equal(r, "the last element", dst[count-1], 7)
			}
			return
		}
		values[0], values[count-1] = 7, 7
		var left sync.WaitGroup
		defer left.Wait()
		left.Go(func() {
			for atomic.LoadInt32(&dst[0]) != 7 {
				time.Sleep(20 * time.Microsecond)
			}
			r.Abort()
		})
		_ = r.Broadcast(r.ctx, w.Buffer(), w.Buffer(), 0)
		values[count-1] = -1
	})
}

func TestAPutToAClosedWindowOnAGPUIsAnError(t *testing.T) {
	each(t, engineWorlds, 2, func(r *rank) {
		w, other, src := r.window(tutti.TypeInt32, 1), r.window(tutti.TypeInt32, 1), place[int32](r, 1)
		if r.index == 1 {
			r.ok(errors.Join(w.Close(), other.Signal(r.ctx, 0)))
			failsWith[error](r, other.Wait(r.ctx, 0), "no such window")
			return
		}
		r.ok(other.Wait(r.ctx, 1))
		failsWith[*tutti.DeviceError](r, w.Put(r.ctx, 1, 0, src), "a put found no such window on rank 1")
	})
}

func TestARingOfWaitsForSignalsIsADeadlock(t *testing.T) {
	sideBySide(t, []world{hostGoroutines}, 3, func(r *rank) {
		r.inCycle(r.window(tutti.TypeInt8, 0).Wait(r.ctx, (r.index+1)%3), []int{0, 1, 2}, "wait for a signal")
	})
}

func TestAWaitForASignalWithADeadlineIsNoDeadlock(t *testing.T) {
	sideBySide(t, []world{hostGoroutines}, 2, func(r *rank) {
		w := r.window(tutti.TypeInt8, 0)
		if r.index == 1 {
			r.ok(w.Wait(r.ctx, 0))
			return
		}
		ctx, cancel := context.WithTimeout(r.ctx, longerThanDetection)
		defer cancel()
		failsWith[*tutti.TimeoutError](r, w.Wait(ctx, 1))
		r.ok(w.Signal(r.ctx, 1))
	})
}
