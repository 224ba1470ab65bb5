package window

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"strconv"
)

// CheckRoom refuses an amount of memory that the host or the container plainly cannot provide. Linux would
// grant it, and kill a process when it is touched.
func CheckRoom(nbytes int) error {
	if nbytes < 16<<20 { // reading the figures would take longer than the allocation
		return nil
	}
	room := figureAfter("/sys/fs/cgroup/memory.max", "")
	if kib := figureAfter("/proc/meminfo", "MemAvailable:"); kib < math.MaxInt {
		room = min(room, kib<<10)
	}
	if nbytes > room {
		return fmt.Errorf("%d bytes are needed, and the host has room for %d", nbytes, room)
	}
	return nil
}

// figureAfter returns the number that follows a label in a file or, if there is none, the largest int.
func figureAfter(path, label string) int {
	text, _ := os.ReadFile(path)
	_, rest, _ := bytes.Cut(text, []byte(label))
	if words := bytes.Fields(rest); len(words) > 0 {
		if figure, err := strconv.Atoi(string(words[0])); err == nil {
			return figure
		}
	}
	return math.MaxInt
}
