// Package hostmem tells how much memory is left. Linux grants more than that, and kills a process when it is touched.
package hostmem

import (
	"bytes"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Room returns the bytes that this process and its kin can still take, without swapping or passing the limit of
// a control group. What cannot be read sets no bound.
func Room() int { return roomIn(os.DirFS("/")) }

// A hierarchy is where one version of control groups keeps the figures for memory.
type hierarchy struct {
	controller, mount, limitFile string
	kept                         [2]string // the kinds of memory in use that the kernel cannot drop
}

var hierarchies = [...]hierarchy{
	{"", "sys/fs/cgroup", "memory.max", [2]string{"anon ", "shmem "}},
	{"memory", "sys/fs/cgroup/memory", "memory.limit_in_bytes", [2]string{"total_rss ", "total_shmem "}},
}

func roomIn(root fs.FS) int {
	room := math.MaxInt
	if kib, ok := figureAfter(root, "proc/meminfo", "MemAvailable:"); ok {
		room = kib << 10
	}
	for _, h := range hierarchies {
		// Slurm and systemd set their limits on an ancestor, and a container sees its own group as the top.
		for group := h.ownGroup(root); ; group = path.Dir(group) {
			if room = min(room, h.roomOf(root, group)); group == "/" {
				break
			}
		}
	}
	return room
}

func (h hierarchy) ownGroup(root fs.FS) string {
	text, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), h.controller) {
			return path.Join("/", fields[2])
		}
	}
	return "/"
}

func (h hierarchy) roomOf(root fs.FS, group string) int {
	room, limited := figureAfter(root, path.Join(h.mount, group, h.limitFile), "")
	if !limited {
		return math.MaxInt
	}
	for _, kind := range h.kept {
		used, _ := figureAfter(root, path.Join(h.mount, group, "memory.stat"), kind)
		room -= used
	}
	return max(room, 0)
}

// figureAfter returns the number that follows a label at the start of a line.
func figureAfter(root fs.FS, file, label string) (figure int, ok bool) {
	text, _ := fs.ReadFile(root, file)
	_, rest, _ := bytes.Cut(append([]byte("\n"), text...), []byte("\n"+label))
	words := bytes.Fields(rest)
	if len(words) == 0 {
		return 0, false
	}
	figure, err := strconv.Atoi(string(words[0]))
	return figure, err == nil
}
