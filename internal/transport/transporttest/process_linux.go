package transporttest

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const childVariable = "TRANSPORTTEST_CHILD"

// inChild reports whether this process was started by a test to play rank 1.
func inChild() bool { return os.Getenv(childVariable) != "" }

// withChild makes a world of two processes, by running the current test again. It returns rank 0
// and a function that kills the other. In the child it returns rank 1 and nil; the child's result
// does not count.
func withChild(t *testing.T, factory Factory) (r *Rank, kill func()) {
	t.Helper()
	var cards [2]card
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	if inChild() {
		r, cards[1] = newRank(t, factory, 1, 2, loopback(t, "127.0.0.1"))
		must(json.Unmarshal([]byte(os.Getenv(childVariable)), &cards[0]))
		must(json.NewEncoder(os.NewFile(3, "parent")).Encode(cards[1]))
		r.start(cards[:])
		return r, nil
	}
	r, cards[0] = newRank(t, factory, 0, 2, loopback(t, "127.0.0.1"))
	mine, err := json.Marshal(cards[0])
	must(err)
	answers, answer, err := os.Pipe()
	must(err)
	defer func() { _ = answers.Close() }()

	var output bytes.Buffer
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	child := exec.Command(os.Args[0], "-test.run="+pattern, "-test.timeout=3m")
	child.Env = append(os.Environ(), childVariable+"="+string(mine))
	child.ExtraFiles, child.Stdout, child.Stderr = []*os.File{answer}, &output, &output
	err = child.Start()
	_ = answer.Close()
	must(err)
	kill = func() {
		_ = child.Process.Signal(syscall.SIGKILL) // both fail the second time
		_ = child.Wait()
	}
	t.Cleanup(func() {
		if kill(); t.Failed() {
			t.Logf("rank 1 wrote:\n%s", &output)
		}
	})
	must(json.NewDecoder(answers).Decode(&cards[1]))
	r.start(cards[:])
	return r, kill
}

// countDescriptors returns how many this process has open.
func countDescriptors(tb testing.TB) int {
	tb.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		tb.Fatal(err)
	}
	return len(entries)
}

// pin binds the calling goroutine to the nth core that it may use. Its thread ends with it.
func pin(n int) error {
	runtime.LockOSThread()
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getppid(), &allowed); err != nil {
		return err
	}
	for core := 0; n < allowed.Count() && one.Count() == 0; core++ {
		if allowed.IsSet(core) {
			if n--; n < 0 {
				one.Set(core)
			}
		}
	}
	return unix.SchedSetaffinity(0, &one)
}

// revocable returns memory, and a function after which any access to it faults, as after a free.
func revocable(tb testing.TB, nbytes int) (memory []byte, revoke func()) {
	tb.Helper()
	memory, err := unix.Mmap(-1, 0, nbytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = unix.Munmap(memory) })
	return memory, func() {
		if err := unix.Mprotect(memory, unix.PROT_NONE); err != nil {
			tb.Error(err)
		}
	}
}
