package capi

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/gpu"
)

// A request is the calls of one tutti_run or tutti_start.
type request struct {
	translator
	calls   []call.Call // with a group, only for refusing them
	stream  *gpu.Stream // of the last call
	group   core.Group  // empty if there is one call and its caller waits
	mixed   bool        // the calls need more than one goroutine
	senders []sender
	ctx     polled
}

// A sender is the answer to a receive, and where C wants it.
type sender struct {
	rank int
	out  *int32
}

var requests = sync.Pool{New: func() any { return new(request) }}

// prepare returns a request that must be finished. If a call is malformed, all are refused.
func (l *Library) prepare(handle uintptr, calls []Call, grouped bool) (*request, error) {
	c, err := l.comm("", handle)
	if err != nil {
		return nil, err
	}
	r := requests.Get().(*request)
	r.library, r.comm, r.mixed = l, c, false
	r.calls = slices.Grow(r.calls, len(calls))[:len(calls)]
	r.senders = slices.Grow(r.senders, len(calls))[:len(calls)]
	for i := range calls {
		k, previous := &r.calls[i], r.stream
		var malformed error
		r.stream, malformed = r.translate(k, &calls[i])
		if r.senders[i] = (sender{}); k.Kind == call.Recv {
			if r.senders[i] = (sender{k.Peer, calls[i].Sender}); k.Peer == call.AnyRank {
				k.From = &r.senders[i].rank
			}
		}
		if i > 0 && ((previous == nil) != (r.stream == nil) || (previous == nil && k.Kind.IsTransfer() != r.calls[0].Kind.IsTransfer())) {
			r.mixed = true
		}
		if err = cmp.Or(err, malformed); grouped {
			r.group.Add(c.Comm, r.stream, k)
		}
	}
	if err == nil {
		return r, nil
	}
	for i := range r.calls {
		if k := &r.calls[i]; k.Kind != 0 {
			c.Refuse(k, err)
		}
	}
	return nil, r.finish(err)
}

// finish passes on the result and frees the request.
func (r *request) finish(err error) error {
	for _, s := range r.senders {
		if s.out != nil && err == nil {
			*s.out = int32(s.rank)
		}
	}
	r.group.Reset()
	clear(r.senders)
	r.calls, r.senders, r.comm, r.stream = r.calls[:0], r.senders[:0], nil, nil
	requests.Put(r)
	return err
}

// Run is tutti_run.
func (l *Library) Run(handle uintptr, calls []Call) error {
	r, err := l.prepare(handle, calls, len(calls) != 1)
	if err != nil {
		return err
	}
	switch r.ctx = r.comm.interrupt.polled(); {
	case len(calls) == 1:
		err = r.comm.Do(&r.ctx, r.stream, &r.calls[0])
	case r.mixed:
		err = r.comm.interrupt.run(r.group.Run)
	default:
		err = r.group.Run(&r.ctx)
	}
	return r.finish(err)
}

// Refuse is tutti_refuse.
func (l *Library) Refuse(handle uintptr, operation int32, reason string) error {
	c, err := l.comm("refuse", handle)
	if err != nil {
		return err
	}
	k := call.Call{Kind: KindOf(operation)}
	if k.Kind == 0 {
		return refuseOperation(operation)
	}
	c.Refuse(&k, errors.New(reason))
	return nil
}

// Start is tutti_start.
func (l *Library) Start(handle uintptr, calls []Call) (request uintptr, err error) {
	r, err := l.prepare(handle, calls, true)
	if err != nil {
		return 0, err
	}
	r.group.Start(context.Background())
	return l.requests.Add(r), nil
}

// Wait is tutti_wait, by a thread as CalledFrom names it.
func (l *Library) Wait(handle uintptr, timeoutMillis int64, thread uintptr) error {
	// While one thread waits the handle is unknown to others, who could otherwise free it meanwhile.
	r := l.requests.Take(handle)
	if r == nil {
		return Refuse("wait", "wait from one thread at a time, until the result is not TUTTI_PENDING", "the request is unknown, freed or being waited for")
	}
	r.comm.CalledFrom(thread)
	if (timeoutMillis >= 0 && !endsWithin(r.group.Done(), millis(timeoutMillis))) || (timeoutMillis < 0 && r.interrupted()) {
		l.requests.values.Store(handle, r)
		return ErrPending
	}
	return r.finish(r.group.Wait())
}

// interrupted waits for the calls unless the program's interrupt ends that, or there is none.
func (r *request) interrupted() bool {
	if r.comm.interrupt == nil || endsWithin(r.group.Done(), interruptEvery) {
		return false
	}
	r.group.NoteWait(true)
	for !r.comm.interrupt() {
		if endsWithin(r.group.Done(), interruptEvery) {
			return false
		}
	}
	r.group.NoteWait(false)
	return true
}

func endsWithin(done <-chan struct{}, limit time.Duration) bool {
	select {
	case <-done:
		return true
	default:
		if limit == 0 {
			return false
		}
	}
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}
