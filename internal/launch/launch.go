// Package launch starts a job's ranks on this machine, relays their output, reports the first
// failure and leaves no process behind.
//
// Two processes share the work, so that either can clean up when the other is killed. The launcher
// is the one that called Run. It starts the supervisor, a copy of the same program in a session of
// its own, and passes signals to it through a pipe, the lifeline. The supervisor is the parent of
// the ranks and adopts every orphan below them, whatever group or session that orphan has joined.
// When the lifeline breaks, it kills them all.
package launch

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Exit statuses of the command line.
const (
	StatusOK     = 0
	StatusFailed = 1
	StatusUsage  = 2
)

// Limits of a Job.
const (
	MaxRanks         = 1024
	MaxSurvive       = 10_000
	DefaultKillAfter = 5 * time.Second
)

// supervisorVariable marks the copy of the program that is to supervise.
const supervisorVariable = "_TUTTI_SUPERVISOR"

// A Job describes the ranks to start.
type Job struct {
	Command    []string // the program or Python script, and its arguments
	Module     bool     // Command begins with a Python module instead
	NCCL       string   // NCCLAuto, NCCLTutti or NCCLKeep; empty means the last
	Ranks      int
	GPUs       int           // how many are visible; no node is given more ranks than this
	MasterPort int           // 0 for any free port
	Bind       bool          // pin each rank to its share of the CPUs
	KillAfter  time.Duration // how long a rank that was told to stop may take
	Patient    bool          // allow that long even after a failure, when the job otherwise ends within a second
	Survive    int           // how many ranks may fail without ending the job
	Replace    bool          // start a new process in the place of each of those

	// Plain is for ranks that speak for the launcher: their output is not tagged, one that exits
	// with an error is trusted to have said why, and a closed output ends the job quietly.
	Plain bool
}

// An order is what the launcher sends first on the lifeline. Signals follow.
type order struct {
	Job
	Path   string // of Command[0]
	DropIn string // the library to preload, if any
}

// Run runs job on this process's standard streams and returns the exit status. An error, which the
// caller should print, comes with a status other than StatusOK; failures of ranks are already
// reported. The program's main function must begin with a call of SuperviseIfAsked.
func Run(job Job) (status int, err error) {
	o, warnings, err := prepare(job)
	if err != nil {
		return StatusUsage, err
	}
	var releasePort func()
	if o.MasterPort, releasePort, err = masterPort(job.MasterPort); err != nil {
		return StatusUsage, err
	}
	defer releasePort()
	for _, warning := range warnings {
		fmt.Fprintln(os.Stderr, "tutti: warning:", warning)
	}
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, append(stopSignals(), syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT)...)
	defer signal.Stop(signals)

	supervisor, lifeline, err := startSupervisor()
	if err != nil {
		return StatusFailed, fmt.Errorf("cannot start the job's supervisor: %w", err)
	}
	defer lifeline.Close() //nolint:errcheck // its reader has gone by then
	ended := make(chan error, 1)
	go func() { ended <- supervisor.Wait() }()

	// A write fails only if the supervisor has ended, which the loop is about to learn.
	messages := gob.NewEncoder(lifeline)
	_ = messages.Encode(o)
	for {
		select {
		case sig := <-signals:
			_ = messages.Encode(sig)
			if sig == syscall.SIGTSTP {
				_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
			}
		case err := <-ended:
			if state := supervisor.ProcessState; state != nil && state.Exited() {
				return state.ExitCode(), nil
			}
			killAdopted()
			return StatusFailed, fmt.Errorf("the job's supervisor died (%w), so the ranks were killed", err)
		}
	}
}

func prepare(job Job) (o order, warnings []string, err error) {
	switch {
	case len(job.Command) == 0:
		return o, nil, errors.New("no program to run; name one after the flags")
	case job.Ranks < 1 || job.Ranks > MaxRanks:
		return o, nil, fmt.Errorf("cannot start %d ranks; give a number from 1 to %d", job.Ranks, MaxRanks)
	case job.KillAfter < 0:
		return o, nil, fmt.Errorf("--kill-after is %v; give a duration of 0 or more", job.KillAfter)
	case job.Survive < 0 || job.Survive > MaxSurvive:
		return o, nil, fmt.Errorf("--survive is %d; give a number from 0 to %d", job.Survive, MaxSurvive)
	case job.Replace && job.Survive == 0:
		return o, nil, errors.New("--replace needs --survive, to say how many ranks may be replaced")
	}
	o.Job = job
	if o.Command, o.Path, err = resolve(job); err != nil {
		return o, nil, err
	}
	warnings = nestingWarnings(o.Command)
	var missing string
	if o.DropIn, missing, err = chooseDropIn(job); err != nil {
		return o, nil, err
	} else if missing != "" {
		warnings = append(warnings, missing)
	}
	return o, warnings, nil
}

func startSupervisor() (supervisor *exec.Cmd, lifeline *os.File, err error) {
	if err := adoptOrphans(); err != nil {
		return nil, nil, err
	}
	theirs, lifeline, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	supervisor = &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        []string{os.Args[0], "(supervisor)"},
		Env:         append(os.Environ(), supervisorVariable+"=1"),
		Stdin:       os.Stdin,
		Stdout:      os.Stdout,
		Stderr:      os.Stderr,
		ExtraFiles:  []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = supervisor.Start()
	_ = theirs.Close()
	if err != nil {
		_ = lifeline.Close()
	}
	return supervisor, lifeline, err
}
