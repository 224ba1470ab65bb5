package recorder

import (
	"time"

	"golang.org/x/sys/unix"
)

// Ticks are cycles of the processor, which take less than half as long to read as the time does, or
// else nanoseconds of the monotonic clock. Either is the same for all processes of a machine, so a
// reader can turn them into time after their writer has died.
type Ticks int64

func now(counted bool) Ticks {
	if counted {
		return cycles()
	}
	return monotonicBase.ticks + Ticks(time.Since(monotonicBase.time))
}

// monotonicBase lets the monotonic clock be read without a system call.
var monotonicBase = struct {
	ticks Ticks
	time  time.Time
}{Ticks(monotonicNs()), time.Now()}

func monotonicNs() int64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // every kernel has that clock
	return t.Nano()
}

// A fix is one moment on three clocks.
type fix struct {
	ticks               Ticks
	monotonicNs, unixNs int64
}

// takeFix keeps the best of a few tries, since the thread may be preempted between the clocks.
func takeFix(counted bool) (best fix) {
	var shortest Ticks
	for try := range 4 {
		before := now(counted)
		f := fix{monotonicNs: monotonicNs(), unixNs: time.Now().UnixNano()}
		if took := now(counted) - before; try == 0 || took < shortest {
			f.ticks = before + took/2
			best, shortest = f, took
		}
	}
	return best
}

// unixNs converts ticks by the rate between two fixes, counting back from the later one.
func unixNs(t Ticks, early, late fix) int64 {
	rate := float64(late.monotonicNs-early.monotonicNs) / float64(max(late.ticks-early.ticks, 1))
	return late.unixNs + int64(float64(t-late.ticks)*rate)
}
