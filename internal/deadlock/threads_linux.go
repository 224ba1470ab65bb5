package deadlock

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// ThreadDoubt is Rank.Doubt for a program in another language, of which so many threads may make the
// rank's calls. Unless the program itself has vouched for that number, the process must also be idle.
func ThreadDoubt(threads, waits int, vouched bool) string {
	switch {
	case threads == 0:
		return "it is not known which threads make its calls"
	case threads > waits:
		return fmt.Sprintf("it has %d threads that may make calls, and only %d of them wait", threads, waits)
	case !vouched && isBusy():
		return "its process is busy"
	}
	return ""
}

// isBusy reports whether the process uses more than the waits themselves do.
func isBusy() bool {
	const span = 100 * time.Millisecond
	before := processorTime()
	time.Sleep(span)
	return processorTime()-before > span/10
}

func processorTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t) // every kernel has that clock
	return time.Duration(t.Nano())
}
