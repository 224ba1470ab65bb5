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
	room := min(roomIn("/sys/fs/cgroup/", "memory.max", "anon ", "shmem "),
		roomIn("/sys/fs/cgroup/memory/", "memory.limit_in_bytes", "total_rss ", "total_shmem "))
	if kib := figureAfter("/proc/meminfo", "MemAvailable:"); kib < math.MaxInt {
		room = min(room, kib<<10)
	}
	if nbytes > room {
		return fmt.Errorf("%d bytes are needed, and the host has room for %d", nbytes, room)
	}
	return nil
}

// roomIn returns a control group's limit, less the kinds of memory in use that the kernel cannot drop.
func roomIn(folder, limitFile string, kinds ...string) int {
	room := figureAfter(folder+limitFile, "")
	for _, kind := range kinds {
		if used := figureAfter(folder+"memory.stat", kind); used < math.MaxInt {
			room -= used
		}
	}
	return max(room, 0)
}

// figureAfter returns the number that follows a label at the start of a line or, if there is none, the largest int.
func figureAfter(path, label string) int {
	text, _ := os.ReadFile(path)
	_, rest, _ := bytes.Cut(append([]byte("\n"), text...), []byte("\n"+label))
	if words := bytes.Fields(rest); len(words) > 0 {
		if figure, err := strconv.Atoi(string(words[0])); err == nil {
			return figure
		}
	}
	return math.MaxInt
}
