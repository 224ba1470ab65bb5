package gpu

import (
	"errors"
	"sync"
	"unsafe"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/gpu/kernels"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/gpu/work"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A stager copies, when the engine asks, between memory that cannot be exported and the engine's
// staging memory. The rank's stream is held meanwhile, and its context may be locked, so the copies
// run in a context of their own. In return such memory works wherever any other does.
type stager struct {
	device *Device
	fd     int

	mu      sync.Mutex
	context cuda.Context
	kernels *kernels.Set
	stream  cuda.Stream
	memory  []byte
	staging cuda.Ptr
}

// open readies the stager, and reports whether it had to. It must come before the stream is held,
// since pinning memory may wait for that stream.
func (s *stager) open() (opened bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.staging != 0 {
		return false, nil
	}
	cur := s.device.context.Enter()
	defer cur.Exit()
	return true, failed("preparing to stage GPU memory", cur.Relaxed(s.create))
}

func (s *stager) create() (err error) {
	if s.memory == nil {
		if s.memory, err = shm.Map(s.fd, work.StagingBytes); err != nil {
			return err
		}
	}
	if s.context == nil {
		if s.context, err = s.device.runtime.driver.NewContext(s.device.Ordinal()); err != nil {
			return err
		}
	}
	cur := s.context.Enter()
	defer cur.Exit()
	if s.kernels, err = kernels.Load(cur, s.device.info); err != nil {
		return err
	}
	if s.stream, err = cur.NewStream(); err != nil {
		return err
	}
	if err := cur.RegisterHost(s.memory); err != nil {
		return err
	}
	debuglog.Latest().Alloc(pinned("staging", s.memory, true))
	s.staging, err = cur.HostAddress(unsafe.Pointer(unsafe.SliceData(s.memory)))
	return err
}

func (s *stager) copy(c work.StagedCopy) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.staging == 0 || c.Offset+c.Bytes > work.StagingBytes {
		return failed("staging a buffer", errors.New("the engine asked for a copy that no call needs"))
	}
	dst, src := cuda.Ptr(c.Addr), s.staging+cuda.Ptr(c.Offset)
	if c.Fetch {
		dst, src = src, dst
	}
	cur := s.context.Enter()
	defer cur.Exit()
	// The driver's own copy would wait for the held stream if the memory is managed. A kernel does not.
	task := kernels.Task{Kind: kernels.Copy, Srcs: []cuda.Ptr{src}, Dsts: []cuda.Ptr{dst}, Bytes: c.Bytes}
	return failed("staging a buffer", cur.Relaxed(func() error {
		return errors.Join(s.kernels.Run(cur, s.stream, []kernels.Task{task}), cur.SyncStream(s.stream))
	}))
}

func (s *stager) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.context != nil {
		primary := s.device.context.Enter()
		_ = primary.Relaxed(s.destroy)
		primary.Exit()
	}
	if s.memory != nil {
		debuglog.Latest().Free(pinned("staging", s.memory, true))
		shm.Unmap(s.memory)
	}
	wire.CloseAll([]int{s.fd})
}

func (s *stager) destroy() error {
	cur := s.context.Enter()
	err := cur.UnregisterHost(s.memory)
	cur.Exit()
	return errors.Join(err, s.context.Destroy())
}
