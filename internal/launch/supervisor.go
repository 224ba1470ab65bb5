package launch

import (
	"encoding/gob"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tutti/tutti/internal/hotline"
)

const (
	// survivorGrace lets the other ranks notice a failure and print their own errors.
	survivorGrace = 700 * time.Millisecond
	// failureLimit is when whatever still runs after a failure is killed. A rank that waits for a held
	// stream never gets to its handler of SIGTERM, and the kernel may need another second to free GPUs.
	failureLimit = time.Second
	// helperGrace lets what the ranks started, such as the GPU engine, end by itself after them.
	helperGrace = time.Second
	// outputGrace bounds the wait for a stalled reader of the output, once the user wants out.
	outputGrace = time.Second
	// verdictInterval is how often an unsure verdict is reconsidered.
	verdictInterval = 2 * time.Millisecond

	lifelineDescriptor = 3
)

// A supervisor runs a job. One goroutine owns all its fields, and never blocks on output.
type supervisor struct {
	order
	signals   <-chan syscall.Signal // SIGKILL means that the launcher is gone
	childEnd  chan os.Signal
	exits     *exitLog
	hotline   *hotline.Listener
	faults    <-chan hotline.Fault // nil once closed
	notices   chan string          // to stderr
	output    sync.WaitGroup
	env       environment
	out, errs *console
	nothing   *os.File // the standard input of all ranks but the first

	ranks       []*rank
	failed      []*rank // those that failed by themselves, earliest first
	first       *rank   // the failure that was reported
	fault       *reportedFault
	failedAt    time.Time // when the first failure or fault became known
	stopped     []*rank   // those that were running when told to stop
	stopping    bool
	interrupted bool // the user has asked for the job to end
	losses

	reconsider, terminate, kill <-chan time.Time
}

// SuperviseIfAsked runs a job and exits if Run started this process. Otherwise it does nothing.
func SuperviseIfAsked() {
	if os.Getenv(supervisorVariable) == "" {
		return
	}
	runtime.LockOSThread()
	status, err := supervise()
	if err != nil {
		fmt.Fprintln(os.Stderr, "tutti:", err)
	}
	os.Exit(status)
}

func supervise() (status int, err error) {
	_ = os.WriteFile("/proc/self/comm", []byte("tutti-supervise"), 0) // for ps, in place of "exe"
	syscall.CloseOnExec(lifelineDescriptor)
	messages := gob.NewDecoder(os.NewFile(lifelineDescriptor, "lifeline"))
	s := &supervisor{childEnd: make(chan os.Signal, 1)}
	if err := messages.Decode(&s.order); err != nil {
		return StatusFailed, fmt.Errorf("no job came from the launcher: %w; unset %s", err, supervisorVariable)
	}
	s.notices = make(chan string, 8+2*s.Survive) // room for all that a job can give
	s.signals = receiveSignals(messages, s.Plain)
	signal.Notify(s.childEnd, syscall.SIGCHLD)
	if err := adoptOrphans(); err != nil {
		return StatusFailed, err
	}
	if s.exits, err = newExitLog(); err != nil {
		return StatusFailed, err
	}

	everyone := func(process) bool { return true }
	if err := s.start(); err != nil {
		killChildren(everyone)
		if len(s.ranks) == 0 {
			return StatusUsage, err
		}
		return StatusFailed, err
	}
	s.watch()
	s.closeHotline()
	if s.awaitHelpers() {
		killChildren(everyone)
	}
	s.conclude()
	if s.fault != nil || slices.ContainsFunc(s.ranks, func(r *rank) bool { return !r.ended || r.failed() }) {
		return StatusFailed, nil
	}
	return StatusOK, nil
}

func (s *supervisor) start() (err error) {
	s.out, s.errs = newConsoles(os.Stdout, os.Stderr)
	s.output.Go(func() {
		self := &speaker{tag: "tutti: "}
		for notice := range s.notices {
			_ = s.errs.write(self, []byte(notice+"\n"))
		}
	})
	if s.nothing, err = os.Open(os.DevNull); err != nil {
		return err
	}
	env := jobEnvironment(s.Job, os.Environ())
	s.env = env
	if s.DropIn != "" {
		if err := env.preload(s.DropIn); err != nil {
			return err
		}
	}
	if err := s.openHotline(env); err != nil {
		return err
	}
	for number := range s.Ranks {
		r, err := s.startRank(number, env)
		if err != nil {
			return err
		}
		s.ranks = append(s.ranks, r)
	}
	return nil
}

func (s *supervisor) startRank(number int, env environment) (*rank, error) {
	stdin := s.nothing
	if number == 0 {
		stdin = os.Stdin
	}
	r, err := startRank(s.order, number, env, stdin, s.out, s.errs)
	if err != nil {
		return nil, fmt.Errorf("cannot start %q as rank %d: %w", s.Command[0], number, err)
	}
	s.exits.watch(r.pid)
	s.output.Go(r.stdout.run)
	s.output.Go(r.stderr.run)
	return r, nil
}

// watch returns once every rank has ended or been sent SIGKILL, and any failure is reported.
func (s *supervisor) watch() {
	for s.reconsider != nil || len(s.running()) > 0 {
		select {
		case <-s.childEnd:
			s.collect()
		case <-s.reconsider:
			s.collect()
		case f, open := <-s.faults:
			s.hear(f, open)
		case <-s.dismiss:
			s.dismissReplacements()
		case <-s.terminate:
			s.stop(syscall.SIGTERM)
		case <-s.kill:
			s.notices <- "killing the ranks that still run; --kill-after allows them more time"
			s.stop(syscall.SIGKILL)
			return
		case sig := <-s.signals:
			if s.forward(sig) == syscall.SIGKILL {
				return
			}
		}
	}
}

func (s *supervisor) running() []*rank {
	return slices.DeleteFunc(slices.Clone(s.ranks), func(r *rank) bool { return r.ended })
}

// collect reaps, and reports the first failure as soon as it is sure.
func (s *supervisor) collect() {
	statuses, _ := reap()
	var ended []*rank
	for _, r := range s.running() {
		if r.status, r.ended = statuses[r.pid]; r.ended {
			r.stdout.catchUp()
			r.stderr.catchUp()
			ended = append(ended, r)
		}
	}
	if s.failed = append(s.failed, s.bear(ended)...); len(s.failed) == 0 || s.first != nil {
		return
	}
	s.exits.sort(s.failed)
	s.startCountdown(s.failed[0].sinceMismatch())
	if first, sure := firstFailure(s.failed, s.ranks); sure {
		s.report(first)
	} else {
		s.reconsider = time.After(verdictInterval)
	}
}

// startCountdown begins the end of a job that has failed. The time that the ranks have already
// known of it counts towards their grace.
func (s *supervisor) startCountdown(known time.Duration) {
	if s.failedAt.IsZero() {
		known = min(known, survivorGrace)
		s.failedAt, s.terminate = time.Now().Add(-known), time.After(survivorGrace-known)
	}
}

// allow returns a channel that fires after a wait, or sooner if a failed job is due to end.
func (s *supervisor) allow(wait time.Duration) <-chan time.Time {
	if !s.failedAt.IsZero() && !s.Patient {
		wait = min(wait, time.Until(s.failedAt.Add(failureLimit)))
	}
	return time.After(wait)
}

func (s *supervisor) report(first *rank) {
	s.first, s.reconsider = first, nil
	if !s.Plain {
		s.notices <- failureReport(first) + lastWords(first)
	} else if first.status.Signaled() {
		s.notices <- failureReport(first)
	}
}

// awaitHelpers gives the ranks' descendants a moment to end, unless the ranks had to be killed.
// It reports whether any may remain.
func (s *supervisor) awaitHelpers() (remaining bool) {
	if len(s.running()) > 0 {
		return true
	}
	for deadline := s.allow(helperGrace); ; {
		if _, remaining := reap(); !remaining {
			return false
		}
		select {
		case <-s.childEnd:
		case <-deadline:
			return true
		}
	}
}

// conclude waits for the last output, and sums up a failure after it.
func (s *supervisor) conclude() {
	close(s.notices)
	for _, r := range slices.Concat(s.ranks, s.lost) {
		r.stdout.finish()
		r.stderr.finish()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.output.Wait()
		s.postmortem(os.Stderr)
		fmt.Fprint(os.Stderr, lossSummary(s.lost))
		if (s.first != nil || s.fault != nil) && !s.Plain {
			fmt.Fprintln(os.Stderr, "tutti:", summary(s.first, s.fault, s.failed, s.stopped))
		}
	}()
	for !s.interrupted {
		select {
		case <-done:
			return
		case sig := <-s.signals:
			s.interrupted = sig == syscall.SIGKILL || slices.Contains(stopSignals(), os.Signal(sig))
		}
	}
	select {
	case <-done:
	case <-time.After(outputGrace):
	}
}
