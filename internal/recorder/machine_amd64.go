package recorder

import (
	"os"
	"strings"
	"sync"
	"sync/atomic"
)

// cyclesAreTime reports whether the cycle counter is steady, and equal on all cores. The kernel has
// checked that if it keeps its own time by it.
var cyclesAreTime = sync.OnceValue(func() bool {
	source, _ := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
	return strings.TrimSpace(string(source)) == "tsc"
})

func cycles() Ticks

// Stores become visible in order here, so these spare the locked instruction of an atomic store.
// The load between them keeps the compiler from dropping the first.

func invalidate(status *uint64) {
	*status = 0
	atomic.LoadUint64(status)
}

func publish(status *uint64, value uint64) { *status = value }
