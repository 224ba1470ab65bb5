package bootstrap

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport/shm"
)

// watchPeriod is how often the watch reads the pulses, and the lifelines that it cannot poll.
const watchPeriod = 20 * time.Millisecond

// A watch is the thread that keeps this rank's pulse and looks for the deaths of other processes.
type watch struct {
	party    *Party
	onDeath  func(rank int)
	wake     int // an eventfd; without one (-1), stopping takes up to watchPeriod
	stopping atomic.Bool
	done     chan struct{}
}

// startWatch returns once the pulse is armed.
func startWatch(p *Party, onDeath func(rank int)) *watch {
	w := &watch{party: p, onDeath: onDeath, wake: -1, done: make(chan struct{})}
	if fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC); err == nil {
		w.wake = fd
	}
	armed := make(chan struct{})
	go func() {
		defer close(w.done)
		withPulse(p.pulse(p.Rank), func() {
			close(armed)
			w.run()
		})
	}()
	<-armed
	return w
}

func (w *watch) stop() {
	w.stopping.Store(true)
	if w.wake >= 0 {
		defer closeAll(w.wake)
		_, _ = unix.Write(w.wake, binary.NativeEndian.AppendUint64(nil, 1))
	}
	<-w.done
}

// A suspect is another process that has not been seen to end.
type suspect struct {
	process processKey
	ranks   []int
}

// run returns when the watch is stopped or no other process is left.
func (w *watch) run() {
	suspects := w.suspects()
	// fds[i] belongs to suspects[i], and the last to wake. The kernel skips negative descriptors.
	fds := make([]unix.PollFd, len(suspects)+1)
	for i, s := range suspects {
		fds[i] = unix.PollFd{Fd: -1, Events: unix.POLLIN}
		if line := w.party.lifelines[s.process]; line.pollable {
			fds[i].Fd = int32(line.fd)
		}
	}
	fds[len(suspects)] = unix.PollFd{Fd: int32(w.wake), Events: unix.POLLIN}

	for len(suspects) > 0 && !w.stopping.Load() {
		for i := 0; i < len(suspects); {
			if !w.dead(suspects[i], fds[i]) {
				i++
				continue
			}
			for _, rank := range suspects[i].ranks {
				w.onDeath(rank)
			}
			suspects, fds = slices.Delete(suspects, i, i+1), slices.Delete(fds, i, i+1)
		}
		if _, err := shm.Poll(fds, watchPeriod); err != nil {
			time.Sleep(time.Millisecond) // never spin
		}
	}
}

func (w *watch) suspects() []suspect {
	var suspects []suspect
	index := map[processKey]int{}
	for _, rank := range w.party.Local {
		m := w.party.Members[rank]
		if m.Process == thisProcess() {
			continue
		}
		i, known := index[m.Process]
		if !known {
			i, index[m.Process] = len(suspects), len(suspects)
			suspects = append(suspects, suspect{process: m.Process})
		}
		suspects[i].ranks = append(suspects[i].ranks, rank)
	}
	return suspects
}

func (w *watch) dead(s suspect, polled unix.PollFd) bool {
	if polled.Revents != 0 || polled.Fd < 0 && w.party.lifelines.ended(s.process) {
		return true
	}
	return slices.ContainsFunc(s.ranks, func(rank int) bool { return w.party.pulse(rank).Load()&ownerDied != 0 })
}
