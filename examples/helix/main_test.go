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
	switch os.Args[len(os.Args)-1] {
	case "launcher":
		status, err := launch.Run(launch.Job{Command: []string{os.Args[0], "rank"}, Ranks: 4})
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

func TestFourRanksMatchOne(t *testing.T) {
	for name, hosts := range map[string]string{"one host": "", "four hosts": "%r"} {
		t.Run(name, func(t *testing.T) {
			job := exec.CommandContext(t.Context(), os.Args[0], "launcher") //nolint:gosec // this very test
			job.Env = append(os.Environ(), "TUTTI_HOST_ID="+hosts, "TUTTI_TIMEOUT=1m", "TUTTI_DUMP_DIR=off", "GORACE=atexit_sleep_ms=0")
			if output, err := job.CombinedOutput(); err != nil || !strings.Contains(string(output), "50 steps on 4 ranks match one rank") {
				t.Fatalf("the job ended with %v:\n%s", err, output)
			}
		})
	}
}
