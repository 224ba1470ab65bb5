package launch

import (
	"encoding/gob"
	"os"
	"os/signal"
	"syscall"
)

// stopSignals returns the signals that end a job. Under nohup a hang-up is not one of them.
func stopSignals() []os.Signal {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

// receiveSignals returns the signals that the launcher forwards. Of those sent to the supervisor
// itself only SIGTERM counts, so that an interrupt sent to every process is not seen twice. The
// others are caught, not ignored, because ranks would inherit that. Its goroutines end with the process.
func receiveSignals(messages *gob.Decoder, plain bool) <-chan syscall.Signal {
	signal.Notify(make(chan os.Signal, 1), append(stopSignals(), syscall.SIGPIPE)...)
	direct := make(chan os.Signal, 1)
	signal.Notify(direct, syscall.SIGTERM)
	if plain {
		signal.Notify(direct, syscall.SIGPIPE)
	}
	signals := make(chan syscall.Signal)
	go func() {
		for sig := range direct {
			if sig == syscall.SIGPIPE { // nobody reads any more, so end quietly, as one process would
				sig = syscall.SIGKILL
			}
			signals <- sig.(syscall.Signal)
		}
	}()
	go func() {
		for sig := syscall.Signal(0); messages.Decode(&sig) == nil; {
			signals <- sig
		}
		signals <- syscall.SIGKILL
	}()
	return signals
}

// forward passes a signal on, and returns the one that the ranks were sent.
func (s *supervisor) forward(sig syscall.Signal) syscall.Signal {
	switch sig {
	case syscall.SIGTSTP:
		sig = syscall.SIGSTOP
		fallthrough
	case syscall.SIGCONT, syscall.SIGUSR1, syscall.SIGUSR2:
		for _, r := range s.ranks {
			r.signal(sig)
		}
		return sig
	case syscall.SIGINT:
		if s.interrupted {
			sig = syscall.SIGKILL
		}
	}
	if !s.interrupted && sig != syscall.SIGKILL {
		s.notices <- "stopping the ranks on " + signalName(sig) + "; an interrupt now kills them"
	}
	s.interrupted = true
	s.stop(sig)
	return sig
}

// stop tells the ranks to end. Whatever happens to them from now on is not a failure of their own.
func (s *supervisor) stop(sig syscall.Signal) {
	if !s.stopping {
		if len(s.failed) > 0 && s.first == nil {
			first, _ := firstFailure(s.failed, s.ranks)
			s.report(first)
		}
		s.stopping, s.stopped = true, s.running()
		s.terminate, s.kill = nil, s.allow(s.KillAfter)
	}
	for _, r := range s.ranks {
		r.signal(sig)
		r.signal(syscall.SIGCONT) // a stopped rank would not act on it
	}
}
