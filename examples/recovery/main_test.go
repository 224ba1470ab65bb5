package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/launch"
)

// TestMain lets the test binary stand in for the launcher and for the example.
func TestMain(m *testing.M) {
	launch.SuperviseIfAsked()
	switch role := os.Args[len(os.Args)-1]; role {
	case "survive", "replace":
		status, err := launch.Run(launch.Job{
			Command: append(os.Args[:len(os.Args)-1], "rank"), Ranks: 4, Survive: 1, Replace: role == "replace",
		})
		if err != nil {
			fmt.Println(err)
		}
		os.Exit(status)
	case "rank":
		main()
	default:
		m.Run()
	}
}

func TestTheAnswerOutlivesARank(t *testing.T) {
	const answer = " ranks found y = 3.000000 x + 2.000000\n"
	for name, c := range map[string]struct {
		hosts string
		args  []string
		want  map[string]int
	}{
		"no death": {"", []string{"-victim=-1", "replace"}, map[string]int{"4" + answer: 4, "lost": 0}},
		"replaced": {"", []string{"-patience=1m", "replace"}, map[string]int{
			"4" + answer: 4, "lost [2], going on with 3 ranks": 3, "[2] step 100: took over as rank 2": 1, "replacing it with pid": 1,
		}},
		"rank 0 replaced across hosts": {"%r", []string{"-victim=0", "-patience=1m", "replace"}, map[string]int{"4" + answer: 4, "took over as rank 0": 1}},
		"not replaced":                 {"", []string{"-patience=10ms", "survive"}, map[string]int{"3" + answer: 3, "going on without it": 1}},
		"replaced too late":            {"", []string{"-patience=0", "replace"}, map[string]int{"3" + answer: 3, "stopping the replacement for rank 2": 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := exec.CommandContext(t.Context(), os.Args[0], c.args...) //nolint:gosec // this very test
			job.Env = append(os.Environ(), "TUTTI_HOST_ID="+c.hosts, "TUTTI_TIMEOUT=1m", "TUTTI_DUMP_DIR=off", "GORACE=atexit_sleep_ms=0")
			output, err := job.CombinedOutput()
			for text, count := range c.want {
				if got := strings.Count(string(output), text); got != count || err != nil {
					t.Fatalf("the job ended with %v, and said %q %d times, not %d:\n%s", err, text, got, count, output)
				}
			}
		})
	}
}
