package cudafake

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/tutti/tutti/internal/cuda"
)

// A context implements both cuda.Context and cuda.Current.
type context struct {
	m       *Machine
	p       *Process
	gpu     int // as the machine numbers it
	info    cuda.DeviceInfo
	entered atomic.Int64 // by all goroutines together

	err           error // once set, every call fails with it and queued work is dropped
	locked        bool  // a thread is waiting for pending to reach 0
	pending       int   // operations queued or running
	hardware      *queue
	defaultStream *stream
	peers         map[*context]bool
	modules       map[cuda.Module]bool
	functions     map[cuda.Function]*function
	params        []uint64 // scratch for Launch
}

func (p *Process) newContext(ordinal int) *context {
	gpu := p.visible[ordinal]
	c := &context{
		m:         p.m,
		p:         p,
		gpu:       gpu,
		info:      p.m.describe(gpu, ordinal),
		peers:     map[*context]bool{},
		modules:   map[cuda.Module]bool{},
		functions: map[cuda.Function]*function{},
	}
	c.hardware = c.newQueue()
	c.defaultStream = c.newStream()
	p.contexts = append(p.contexts, c)
	return c
}

func (c *context) Device() cuda.DeviceInfo { return c.info }

func (c *context) Enter() cuda.Current {
	c.entered.Add(1)
	return c
}

func (c *context) Exit() {
	if c.entered.Add(-1) < 0 {
		c.entered.Add(1)
		c.m.mu.Lock()
		defer c.m.mu.Unlock()
		c.p.violate("Exit without Enter")
	}
}

// Relaxed has nothing to do: BeginCapture's captures are all relaxed.
func (c *context) Relaxed(f func() error) error { return f() }

// Destroy takes with it the context's handles, Legacy memory, IPC mappings and host registrations.
// Virtual and pooled memory belong to the process. It is the one call that works after a fault.
func (c *context) Destroy() error {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	p := c.p
	if p.primaries[c.info.Ordinal] == c {
		return refuse(cuda.ErrInvalidContext, "a primary context cannot be destroyed")
	}
	if err := c.drain(); err != nil && (p.killed || !slices.Contains(p.contexts, c)) {
		return err
	}
	c.err = refuse(contextDestroyed, "the context has been destroyed")
	p.contexts = slices.DeleteFunc(p.contexts, func(other *context) bool { return other == c })
	maps.DeleteFunc(p.events, func(_ cuda.Event, e *event) bool { return e.ctx == c })
	for handle, s := range p.streams {
		if s.ctx == c {
			p.destroyStream(handle)
		}
	}
	for handle, g := range p.graphs {
		if g.ctx == c {
			p.destroyGraph(handle)
		}
	}
	p.unmapIf(func(mp *mapping) bool {
		delete(mp.opens, c)
		return mp.origin == allocated && mp.ctx == c || mp.origin == opened && len(mp.opens) == 0
	})
	p.space.host = slices.DeleteFunc(p.space.host, func(h hostRange) bool { return h.ctx == c })
	p.changed.Broadcast()
	return nil
}

// call runs the body of a method of cuda.Current under the machine's lock.
func (c *context) call(body func() error) error {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	if c.err != nil {
		return c.err
	}
	if c.entered.Load() <= 0 {
		return refuse(cuda.ErrInvalidContext, "the context was used after Exit")
	}
	return body()
}

// query is call for a method with a result.
func query[T any](c *context, body func() (T, error)) (result T, err error) {
	err = c.call(func() error {
		result, err = body()
		return err
	})
	return result, err
}

// queueOn is call for a method that queues work, which it cannot do while the context is locked.
func (c *context) queueOn(handle cuda.Stream, body func(*stream) error) error {
	return c.call(func() error {
		if err := c.awaitUnlocked(); err != nil {
			return err
		}
		s, err := c.stream(handle)
		if err != nil {
			return err
		}
		return body(s)
	})
}

// await gives up the machine's lock until done is true or the context fails.
func (c *context) await(done func() bool) error {
	for c.err == nil && !done() {
		c.p.changed.Wait()
	}
	return c.err
}

func (c *context) awaitUnlocked() error { return c.await(func() bool { return !c.locked }) }

// drain is the device-wide synchronisation: it waits for all the context's work, and admits no more meanwhile.
func (c *context) drain() error {
	if err := c.awaitUnlocked(); err != nil {
		return err
	}
	c.locked = true
	err := c.await(func() bool { return c.pending == 0 })
	c.locked = false
	c.p.changed.Broadcast()
	return err
}

// fault records a violation and ruins the context.
func (c *context) fault(problem string) {
	if c.err != nil {
		return
	}
	c.p.violate("GPU %d: %s", c.gpu, problem)
	c.err = refuse(cuda.ErrIllegalAddress, "%s", problem)
	c.p.changed.Broadcast()
}
