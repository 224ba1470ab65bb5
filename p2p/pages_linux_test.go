package p2p_test

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/p2p"
)

const hugePage = 2 << 20

// hugeKiB returns how much of the mapping that starts with memory is in huge pages, or -1 if none starts there.
func hugeKiB(t *testing.T, memory []byte) int {
	pattern := fmt.Sprintf(`(?ms)^%x-.*?^AnonHugePages: +(\d+)`, tutti.Host(memory).Pointer())
	found := regexp.MustCompile(pattern).FindSubmatch(must(os.ReadFile("/proc/self/smaps"))(t))
	if found == nil {
		return -1
	}
	return must(strconv.Atoi(string(found[1])))(t)
}

func TestRegisteredMemoryGetsHugePagesAndKeepsItsBytes(t *testing.T) {
	t.Parallel()
	if policy, _ := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled"); !bytes.Contains(policy, []byte("[madvise]")) || os.Getpagesize() != 4096 {
		t.Skip("needs huge pages of 2 MiB that come only on request")
	}
	mapping := must(unix.Mmap(-1, 0, 8*hugePage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))(t)
	defer unix.Munmap(mapping) //nolint:errcheck // it is mapped
	memory, want := mapping[-tutti.Host(mapping).Pointer()%hugePage:], noise(1, 2*hugePage)
	trial := memory[6*hugePage:][:hugePage]
	if trial[0] = 1; unix.Madvise(trial, unix.MADV_COLLAPSE) != nil {
		t.Skip("needs a kernel that merges pages on request")
	}
	// The region has three whole pages, of which two are in use.
	region, whole := tutti.Host(memory[1:5*hugePage-1]), memory[hugePage:]
	copy(whole, want)
	for _, on := range []bool{false, true} {
		endpoint := must(p2p.Open(nil, p2p.WithSettings(func(s *settings.Settings) { s.HugePages = on })))(t)
		must(endpoint.Register(region))(t)
		equal(t, "whether the system was asked", hugeKiB(t, whole) >= 0, on)
		for start := time.Now(); on && hugeKiB(t, whole) < 4096 && time.Since(start) < 20*time.Second; {
			time.Sleep(50 * time.Millisecond)
		}
		equal(t, "the error of Close", endpoint.Close(t.Context()), nil)
	}
	equal(t, "the KiB in huge pages", hugeKiB(t, whole), 4096)
	equal(t, "whether the bytes are the same", bytes.Equal(whole[:len(want)], want), true)
}
