package launch

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// A rank is one process of the job, and the leader of a process group.
type rank struct {
	number, pid    int
	stdout, stderr *relay
	ended          bool // reaped, so pid may belong to a stranger
	status         unix.WaitStatus

	replacement bool // started in the place of a lost rank
	predeceased bool // it was already dying when the first rank finished
	excused     bool // its end is no failure of the job
}

// startRank forks a rank. The goroutine must be locked to a thread that outlives the rank, since
// the kernel kills the rank when that thread ends.
func startRank(o order, number int, env environment, stdin *os.File, out, errs *console) (*rank, error) {
	tag := ""
	if !o.Plain {
		tag = fmt.Sprintf("[%*d] ", len(strconv.Itoa(o.Ranks-1)), number)
	}
	// If anything fails the job ends, which closes the pipes.
	stdout, rankStdout, errOut := os.Pipe()
	stderr, rankStderr, errErr := os.Pipe()
	if err := errors.Join(errOut, errErr); err != nil {
		return nil, err
	}
	r := &rank{number: number, stdout: newRelay(stdout, out, tag), stderr: newRelay(stderr, errs, tag)}
	fork := func() (err error) {
		r.pid, err = syscall.ForkExec(o.Path, o.Command, &syscall.ProcAttr{
			Env:   env.forRank(o.Job, number),
			Files: []uintptr{stdin.Fd(), rankStdout.Fd(), rankStderr.Fd()},
			Sys:   &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
		})
		return err
	}
	var err error
	if o.Bind {
		err = withAffinity(number, o.Ranks, fork)
	} else {
		err = fork()
	}
	return r, errors.Join(err, rankStdout.Close(), rankStderr.Close())
}

// signal signals the rank's process group, or the rank alone if it has left that group.
func (r *rank) signal(sig syscall.Signal) {
	if r.ended {
		return
	}
	_ = unix.Kill(-r.pid, sig)
	if group, err := unix.Getpgid(r.pid); err == nil && group != r.pid {
		_ = unix.Kill(r.pid, sig)
	}
}

func (r *rank) failed() bool { return r.ended && r.status != 0 && !r.excused }

// exiting reports whether the rank is on its way out but cannot be reaped yet.
func (r *rank) exiting() bool {
	if r.ended {
		return false
	}
	p, _ := inspect(r.pid)
	return p.exiting
}

// caughtUp reports whether everything that the rank wrote has been relayed.
func (r *rank) caughtUp() bool { return isClosed(r.stdout.caughtUp) && isClosed(r.stderr.caughtUp) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// fate completes the sentence "the rank ...".
func (r *rank) fate() string {
	if !r.status.Signaled() {
		return fmt.Sprintf("exited with status %d", r.status.ExitStatus())
	}
	return "was killed by " + signalName(r.status.Signal())
}

func signalName(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return fmt.Sprintf("%s (signal %d)", name, int(sig))
	}
	return fmt.Sprintf("signal %d", int(sig))
}
