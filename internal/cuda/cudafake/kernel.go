package cudafake

import (
	"slices"

	"github.com/tutti/tutti/internal/cuda"
)

// Limits of a launch on every supported GPU.
const (
	maxGridX      = 1<<31 - 1
	maxGridYZ     = 1<<16 - 1
	maxBlock      = 1024
	maxParamBytes = 4096
)

// The shared memory of a block, by default and on request.
const defaultSharedBytes, maxSharedBytes = 48 << 10, 227 << 10

type function struct {
	name        string
	sharedBytes uint32 // the most
}

// LoadModule ignores the code: Config.Kernel stands in for it.
func (c *context) LoadModule(string) (cuda.Module, error) {
	return query(c, func() (cuda.Module, error) {
		if err := c.drain(); err != nil {
			return 0, err
		}
		module := cuda.Module(c.m.newHandle())
		c.modules[module] = true
		return module, nil
	})
}

// Function accepts any name. One that Config.Kernel does not know faults when it runs.
func (c *context) Function(module cuda.Module, name string) (cuda.Function, error) {
	return query(c, func() (cuda.Function, error) {
		if !c.modules[module] {
			return 0, refuse(cuda.ErrInvalidHandle, "module %#x is not one of this context's", module)
		}
		f := cuda.Function(c.m.newHandle())
		c.functions[f] = &function{name, defaultSharedBytes}
		return f, nil
	})
}

func (c *context) AllowShared(f cuda.Function, nbytes uint32) error {
	return c.call(func() error {
		kernel, ok := c.functions[f]
		if !ok || nbytes > maxSharedBytes {
			return refuse(cuda.ErrInvalidValue, "function %#x cannot have %d bytes of shared memory", f, nbytes)
		}
		kernel.sharedBytes = nbytes
		return nil
	})
}

func (c *context) Launch(handle cuda.Stream, f cuda.Function, shape cuda.Launch, params []uint64) error {
	return c.queueOn(handle, func(s *stream) error {
		kernel, ok := c.functions[f]
		if !ok {
			return refuse(cuda.ErrInvalidHandle, "function %#x is not one of this context's", f)
		}
		if !launchable(shape) || shape.SharedBytes > kernel.sharedBytes || 8*len(params) > maxParamBytes {
			return refuse(cuda.ErrInvalidValue, "%s cannot be launched as %+v with %d bytes of parameters", kernel.name, shape, 8*len(params))
		}
		// Going through the context's buffer keeps the caller's from escaping to the heap.
		c.params = append(c.params[:0], params...)
		return s.submit(work{kind: launch, name: kernel.name, params: c.params})
	})
}

func launchable(shape cuda.Launch) bool {
	return !slices.Contains(shape.Grid[:], 0) && shape.Grid[0] <= maxGridX && max(shape.Grid[1], shape.Grid[2]) <= maxGridYZ &&
		shape.Block > 0 && shape.Block <= maxBlock
}

// runKernel gives up the machine's lock while the kernel runs.
func (q *queue) runKernel(w *work) {
	c, m := q.ctx, q.ctx.m
	q.kernel = w.name
	m.kernels++
	if w.kind == launch {
		c.p.launches++
	} else {
		q.kernel = "a test's kernel"
	}
	m.mu.Unlock()
	unknown := q.callKernel(w)
	m.mu.Lock()
	if w.kind == launch {
		c.p.launches--
	}
	m.kernels--
	m.unmapRetired()
	if unknown {
		c.fault("Config.Kernel does not know the kernel " + w.name)
	}
}

// trap is the panic that ends a kernel whose context has failed.
type trap struct{}

func (q *queue) callKernel(w *work) (unknown bool) {
	defer func() {
		if cause := recover(); cause != nil && cause != (trap{}) {
			panic(cause)
		}
	}()
	if w.kind == testKernel {
		w.body(func(p cuda.Ptr, nbytes uint64) []byte { return q.kernelMemory(p, nbytes, true) })
		return false
	}
	kernel := q.ctx.m.cfg.Kernel
	return kernel == nil || !kernel(w.name, w.params, q.memory)
}

func (q *queue) kernelMemory(p cuda.Ptr, nbytes uint64, write bool) []byte {
	c := q.ctx
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	data := c.touch(q.kernel, p, nbytes, write)
	if c.err != nil {
		panic(trap{})
	}
	return data
}
