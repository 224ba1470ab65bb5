package ranktest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	childVariable = "TUTTI_TEST_CHILD"
	lastWords     = "dying on purpose"
)

// InProcesses runs the current test again in a process for each rank, with a launcher's variables
// and the given ones, and calls body there. body may end its goroutine. A test calls this once,
// and nothing that follows may depend on body. Lines from "measured: " on reach the test's log.
func InProcesses(t *testing.T, size int, body func(rank int), variables ...string) {
	var wg sync.WaitGroup
	defer wg.Wait()
	if os.Getenv(childVariable) != "" {
		rank, _ := strconv.Atoi(os.Getenv("RANK"))
		wg.Go(func() { body(rank) })
		return
	}
	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	job := []string{childVariable + "=1", fmt.Sprint("WORLD_SIZE=", size), fmt.Sprintf("TUTTI_JOB=test-%d-%d", os.Getpid(), time.Now().UnixNano())}
	for i := range size {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+strings.Join(pattern, "/"), "-test.timeout=3m", "-test.v") //nolint:gosec // this very test
		cmd.Env = slices.Concat(os.Environ(), job, variables, []string{fmt.Sprint("RANK=", i), "GORACE=atexit_sleep_ms=0"})
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		wg.Go(func() {
			output, err := cmd.CombinedOutput()
			if passed := err == nil && bytes.Contains(output, []byte("--- PASS: "+t.Name()+" ")); !passed && !bytes.Contains(output, []byte(lastWords)) {
				t.Errorf("rank %d: %v\n%s", i, err, output)
			}
			for _, line := range regexp.MustCompile(`measured: .*`).FindAll(output, -1) {
				t.Logf("%s", line)
			}
		})
	}
}

// Die kills a process of InProcesses, which passes unless it has failed before.
func Die(t testing.TB) {
	if !t.Failed() {
		fmt.Println(lastWords)
	}
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}
