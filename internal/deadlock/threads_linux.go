package deadlock

import (
	"fmt"
	"os"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ThreadDoubt is Rank.Doubt for a program in another language, of which so many threads may make the
// rank's calls.
func ThreadDoubt(threads, waits int) string {
	switch {
	case threads == 0:
		return "it is not known which threads make its calls"
	case threads > waits:
		return fmt.Sprintf("it has %d threads that may make calls, and only %d of them wait", threads, waits)
	}
	return ""
}

// CountThreads is for a program that does not count them itself. Given the ids of the threads that have
// called for the rank and for any rank, it returns how many may call for the rank: those of the first
// that still run, and all that have never called. It returns 0 if it cannot tell.
func CountThreads(own, known []int) int {
	// A thread of Go's that starts or ends between the two counts of one look could hide another.
	first := countThreads(own, known)
	time.Sleep(20 * time.Millisecond)
	return max(first, countThreads(own, known))
}

func countThreads(own, known []int) int {
	ofGo := []metrics.Sample{{Name: "/sched/threads/total:threads"}}
	metrics.Read(ofGo)
	tasks, _ := os.ReadDir("/proc/self/task")
	callers, others := 0, 0
	for _, task := range tasks {
		switch id, _ := strconv.Atoi(task.Name()); {
		case slices.Contains(own, id):
			callers++
		case !slices.Contains(known, id) && !isCUDAs(task.Name()):
			others++
		}
	}
	if callers == 0 {
		return 0
	}
	return callers + max(others-int(ofGo[0].Value.Uint64()), 0)
}

// isCUDAs reports whether the driver has started a thread, which it names like cuda-EvtHandlr or cuda00001400006.
func isCUDAs(task string) bool {
	name, _ := os.ReadFile("/proc/self/task/" + task + "/comm") // it may have ended
	return strings.HasPrefix(string(name), "cuda-Evt") || strings.HasPrefix(string(name), "cuda0")
}
