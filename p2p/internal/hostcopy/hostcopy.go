// Package hostcopy copies blocks in host memory, within this process or between it and another.
package hostcopy

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/p2p/internal/blocks"
)

const (
	chunkBytes  = 1 << 20  // between two checks
	shareFrom   = 2 << 20  // bytes for each thread; waking one takes as long as copying half of that
	streamFrom  = 16 << 20 // longer copies bypass the cache
	mostThreads = 4
)

// A Checker ends a copy early, by an error. Several goroutines may ask it at once.
type Checker interface{ Check() error }

// A Copy says how to make one.
type Copy struct {
	Kernels *simd.Kernels
	Checker Checker
	// PID, if not 0, is the process that has the destination if Outward is set, and else the source.
	PID     int
	Outward bool
}

// Threads returns how many are worth waking for a copy.
func Threads(nbytes uint64) int {
	if nbytes < 2*shareFrom {
		return 1
	}
	return min(int(nbytes/shareFrom), runtime.GOMAXPROCS(0), mostThreads)
}

// Run moves both cursors on by nbytes.
func (c Copy) Run(dst, src *blocks.Cursor, nbytes uint64) error {
	streaming := nbytes >= streamFrom
	if threads := Threads(nbytes); threads > 1 {
		s := &shared{Copy: c, dst: *dst, src: *src, left: nbytes, streaming: streaming}
		err := s.run(threads)
		*dst, *src = s.dst, s.src
		return err
	}
	for ; nbytes > 0; nbytes -= min(nbytes, chunkBytes) {
		if err := c.chunk(dst, src, min(nbytes, chunkBytes), streaming); err != nil {
			return err
		}
	}
	return nil
}

func (c Copy) chunk(dst, src *blocks.Cursor, nbytes uint64, streaming bool) error {
	switch err := c.Checker.Check(); {
	case err != nil:
		return err
	case c.PID != 0 && c.Outward:
		return acrossProcesses(c.PID, true, src, dst, nbytes)
	case c.PID != 0:
		return acrossProcesses(c.PID, false, dst, src, nbytes)
	}
	return c.withinProcess(dst, src, nbytes, streaming)
}

func (c Copy) withinProcess(dst, src *blocks.Cursor, nbytes uint64, streaming bool) (err error) {
	defer blocks.CatchFault(debug.SetPanicOnFault(true), &err)
	for nbytes > 0 {
		to, from, n := blocks.Pair(dst, src, nbytes)
		if nbytes -= n; streaming {
			c.Kernels.CopyUnfenced(blocks.Pointer(to), blocks.Pointer(from), int(n), uintptr(from))
		} else {
			c.Kernels.Copy(blocks.Pointer(to), blocks.Pointer(from), int(n), false)
		}
	}
	if streaming {
		c.Kernels.Fence()
	}
	return nil
}

// A shared copy is one whose chunks several goroutines take in turn.
type shared struct {
	Copy
	streaming bool

	mu       sync.Mutex
	dst, src blocks.Cursor
	left     uint64
	err      error
}

func (s *shared) run(threads int) error {
	var helpers sync.WaitGroup
	for range threads - 1 {
		helpers.Go(s.work)
	}
	s.work()
	helpers.Wait()
	return s.err
}

func (s *shared) work() {
	for err := error(nil); ; {
		s.mu.Lock()
		if s.err = cmp.Or(s.err, err); s.err != nil || s.left == 0 {
			s.mu.Unlock()
			return
		}
		dst, src, n := s.dst, s.src, min(s.left, chunkBytes)
		s.dst.Skip(n)
		s.src.Skip(n)
		s.left -= n
		s.mu.Unlock()
		err = s.chunk(&dst, &src, n, s.streaming)
	}
}
