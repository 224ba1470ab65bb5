// Package engine is the process that runs GPU calls for ranks in different processes.
//
// Kernels of different processes take turns on a GPU, so ranks that wait for each other in kernels
// crawl. Here ranks only post their calls and hold their streams on flags. The engine watches the
// flags from the host, launches one kernel for all ranks from a context of its own, and frees the
// streams. No rank could do that: its own stream may be held, or its context locked.
//
// One engine serves all communicators and GPUs of a job, and exits when its last client has gone.
package engine

import (
	"sync"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/gpu/work"
)

const (
	spinTime   = time.Millisecond
	longestNap = 4 * time.Millisecond
	tidyEvery  = 10 * time.Millisecond
)

// An engine's state belongs to the goroutine in Serve; see stagedLane for the one exception.
type engine struct {
	driver   func() (cuda.Driver, error)
	yield    func()
	listener wire.Socket
	greeting []int // the descriptors of a Welcome
	poller   *poller
	inbox    *wire.Inbox

	gpus    map[cuda.UUID]*device
	clients map[wire.Socket]*client
	comms   map[call.ID]*comm
	spare   []*post

	waiting  []operation // matched, in order; captured ones stay while they run
	parked   int         // posts, of all communicators
	flights  []*flight   // launched; those past len are kept for reuse
	executor *work.Executor
	plan     work.Plan
	staged   stagedLane
}

// A Host is what an engine runs in: a process of its own, or a simulated one.
type Host struct {
	Load  func() (cuda.Driver, error)
	Yield func() // called between polls
	PIDFD int    // if not negative, lets clients see when the engine is really gone
}

// Serve runs an engine until it has no client left, and closes the listener. A connection must
// already be waiting.
func Serve(listener wire.Socket, host Host) error {
	e := &engine{
		driver: sync.OnceValues(host.Load), yield: host.Yield, listener: listener, inbox: new(wire.Inbox),
		gpus: map[cuda.UUID]*device{}, clients: map[wire.Socket]*client{}, comms: map[call.ID]*comm{},
		executor: work.NewExecutor(nil),
	}
	defer e.close()
	defer listener.Close() // first, so that a newcomer can start its own engine at once
	var err error
	if e.poller, err = newPoller(); err != nil {
		return err
	}
	staging, err := e.staged.start()
	if err != nil {
		return err
	}
	if e.greeting = []int{staging}; host.PIDFD >= 0 {
		e.greeting = append(e.greeting, host.PIDFD)
	}
	if err := e.poller.add(int(listener)); err != nil {
		return err
	}
	e.accept()
	return e.loop()
}

func (e *engine) loop() error {
	active, tidied := time.Now(), time.Now()
	for len(e.clients) > 0 || len(e.flights) > 0 {
		landed, launched := e.land(), e.launch()
		now := time.Now()
		if landed || launched {
			active = now
		}
		if now.Sub(tidied) > tidyEvery {
			tidied = now
			e.tidy()
			if err := e.checkFlights(); err != nil {
				return e.failAll(err)
			}
		}
		ready := e.poller.wait(e.nap(now.Sub(active)))
		for _, event := range ready {
			if c := e.clients[wire.Socket(event.Fd)]; c != nil {
				e.read(c)
			} else if wire.Socket(event.Fd) == e.listener {
				e.accept()
			}
		}
		if len(ready) > 0 {
			active = time.Now()
		}
	}
	return nil
}

// nap returns how long to sleep unless a message comes. A stream cannot wake
// the engine, so matched calls are polled, ever more slowly: a call is late by a small fraction of
// the time for which it has been awaited.
func (e *engine) nap(idle time.Duration) time.Duration {
	switch {
	case idle < spinTime || (len(e.flights) > 0 && idle < 10*spinTime):
		e.yield()
		return 0
	case len(e.waiting)+len(e.flights)+e.parked == 0:
		return time.Hour
	default:
		return min(idle/64, longestNap)
	}
}

// failAll answers a fault of the GPU itself, after which the context is useless.
func (e *engine) failAll(cause error) error {
	err := &fault.DeviceError{
		Problem: "a kernel of the GPU engine failed", Err: cause,
		Remedy: "check that no buffer is freed while a call uses it, and see dmesg for Xid errors",
	}
	for _, c := range e.clients {
		c.report(0, err)
	}
	return err
}

func (e *engine) close() {
	for _, c := range e.clients {
		e.disconnect(c)
	}
	e.staged.stop()
	e.executor.Close()
	if e.poller != nil {
		e.poller.close()
	}
}
