package capi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tutti/tutti/p2p"
)

// A p2pObject is what a handle of tutti_p2p.h names.
type p2pObject struct {
	value     any       // a *p2p.Endpoint, Conn, Region, Prepared or Transfer
	interrupt Interrupt // its endpoint's
	free      func()    // may be nil
}

// P2PStatusOf classifies a result of tutti_p2p.h. None is a failure of the job.
func P2PStatusOf(err error) Status {
	switch {
	case err == nil:
		return OK
	case errors.Is(err, context.Canceled): // before a PeerError, which may wrap the end of a context
		return ErrorInterrupted
	case errors.Is(err, context.DeadlineExceeded):
		return ErrorTimeout
	case errors.Is(err, p2p.ErrClosed):
		return ErrorClosed
	case is[*p2p.TokenError](err):
		return ErrorToken
	case is[*p2p.FallbackError](err):
		return ErrorFallback
	case is[*p2p.PeerError](err):
		return ErrorPeer
	}
	return StatusOf(err)
}

// p2pGet finds an object whose value is a T, and calls that a kind in errors.
func p2pGet[T any](l *Library, handle uintptr, kind string) (value T, o *p2pObject, err error) {
	if o = l.objects.Get(handle); o != nil {
		if value, ok := o.value.(T); ok {
			return value, o, nil
		}
	}
	return value, nil, refuseObject(kind)
}

func refuseObject(kind string) error {
	return Refuse("p2p", "pass one that has not been freed", "the object is no %s", kind)
}

// adopt names what a call on parent has made, unless that failed.
func (l *Library) adopt(parent *p2pObject, value any, err error) (uintptr, error) {
	if err != nil {
		return 0, err
	}
	return l.objects.Add(&p2pObject{value: value, interrupt: parent.interrupt}), nil
}

// within runs work, which the program may interrupt, for at most a time that is not negative.
func (o *p2pObject) within(timeoutMillis int64, work func(context.Context) error) error {
	interrupt := o.interrupt
	if timeoutMillis == 0 {
		interrupt = nil // which saves a poll its goroutine
	}
	return interrupt.run(func(ctx context.Context) error {
		if timeoutMillis >= 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, millis(timeoutMillis))
			defer cancel()
		}
		return work(ctx)
	})
}

// ends reports whether done is closed before the time runs out or the program interrupts.
func (o *p2pObject) ends(done <-chan struct{}, timeoutMillis int64) bool {
	for began := time.Now(); ; {
		step := interruptEvery
		if timeoutMillis >= 0 {
			step = min(step, max(millis(timeoutMillis)-time.Since(began), 0))
		}
		if endsWithin(done, step) {
			return true
		}
		if step < interruptEvery || (o.interrupt != nil && o.interrupt()) {
			return false
		}
	}
}

// P2PWait is tutti_p2p_wait.
func (l *Library) P2PWait(handle uintptr, timeoutMillis int64) (nbytes int, err error) {
	ending, o, err := p2pGet[interface{ Done() <-chan struct{} }](l, handle, "transfer or connection")
	if err != nil {
		return 0, err
	}
	if !o.ends(ending.Done(), timeoutMillis) {
		return 0, ErrPending
	}
	if t, ok := ending.(*p2p.Transfer); ok {
		return t.Len(), t.Wait()
	}
	return 0, ending.(*p2p.Conn).Err()
}

// P2PClose is tutti_p2p_close.
func (l *Library) P2PClose(handle uintptr, timeoutMillis int64) error {
	value, o, err := p2pGet[any](l, handle, "object of tutti_p2p.h")
	if err != nil {
		return err
	}
	var end func() error // takes no context
	switch v := value.(type) {
	case interface{ Close(context.Context) error }:
		return o.within(timeoutMillis, v.Close)
	case interface{ Close() error }:
		end = v.Close
	case *p2p.Transfer:
		v.Cancel()
		end = func() error { <-v.Done(); return nil } //nolint:unparam // how it ended is for P2PWait
	}
	result := make(chan error, 1)
	go func() { result <- end() }()
	return o.within(timeoutMillis, func(ctx context.Context) error {
		select {
		case err := <-result:
			return err
		case <-ctx.Done():
			return fmt.Errorf("tutti: p2p: a transfer has not yet let go of its memory (%w)", ctx.Err())
		}
	})
}

// P2PFree is tutti_p2p_free.
func (l *Library) P2PFree(handle uintptr) error {
	o := l.objects.Take(handle)
	if o == nil {
		return refuseObject("object of tutti_p2p.h")
	}
	if o.free != nil {
		o.free()
	}
	return nil
}
