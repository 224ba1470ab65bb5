package capi

import (
	"context"
	"time"
)

// An Interrupt reports whether the program wants a wait to end. It may be called only on the thread
// that made the call, where Python, for one, must run its signal handlers. It may be nil.
type Interrupt func() bool

const interruptEvery = 20 * time.Millisecond

// A polled context asks an Interrupt when it is asked itself, so a call can run on the caller's
// thread, which saves it two wake-ups. Only that thread may use it.
type polled struct {
	context.Context
	interrupt Interrupt
	asks      int
	last      time.Time
	err       error
}

func (i Interrupt) polled() polled { return polled{Context: context.Background(), interrupt: i} }

func (p *polled) Err() error {
	// Every call asks once or twice before it waits for anything.
	if p.asks++; p.interrupt != nil && p.err == nil && p.asks > 2 && time.Since(p.last) > interruptEvery {
		if p.interrupt() {
			p.err = context.Canceled
		}
		p.last = time.Now()
	}
	return p.err
}

// run is for work that involves several goroutines.
func (i Interrupt) run(work func(context.Context) error) error {
	if i == nil {
		return work(context.Background())
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- work(ctx) }()
	for tick := time.Tick(interruptEvery); ; {
		select {
		case err := <-result:
			return err
		case <-tick:
			if ctx.Err() == nil && i() {
				cancel()
			}
		}
	}
}
