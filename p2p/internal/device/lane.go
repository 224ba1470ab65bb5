package device

import (
	"errors"
	"math/bits"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/transport/shm"
	"github.com/tutti/tutti/p2p/internal/blocks"
)

// StagingBytes is the size of a lane's staging memory.
const StagingBytes = 2 << 20

const (
	listBytes = 3 << 20
	// A kernel cannot be stopped, so this bounds the time to cancel.
	launchBytes = 4 << 30
	pieceBytes  = 128 << 10 // the longest in a list
	blockBytes  = 32 << 10  // about what a block takes from a list

	// These repeat the kernels' source.
	threads, tileBytes, mostFew, mostPerBlock = 256, 16 << 10, 64, 64
)

type piece struct{ dst, src, bytes uint64 }

// A Lane is a stream with the pinned memory that its kernels need. It serves one goroutine at a time.
type Lane struct {
	// Staging is host memory that the GPU can address.
	Staging []byte

	gpu    *GPU
	stream cuda.Stream
	list   []byte
	// The stream counts its launches in host memory, which shows sooner than an event.
	launches uint32
	finished *atomic.Uint32

	stagingAt, listAt uint64 // for the GPU
	mark              [1]cuda.MemOp
	params            [1 + 4*mostFew]uint64
	side              blocks.Side
}

// Lane returns an idle lane, to be given back by Release.
func (g *GPU) Lane() (*Lane, error) {
	g.mu.Lock()
	if last := len(g.idle) - 1; last >= 0 {
		defer g.mu.Unlock()
		l := g.idle[last]
		g.idle = g.idle[:last]
		return l, nil
	}
	g.mu.Unlock()
	memory, err := unix.Mmap(-1, 0, StagingBytes+listBytes+shm.PageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, failed("allocating staging memory", err)
	}
	l := &Lane{gpu: g, Staging: memory[:StagingBytes], list: memory[StagingBytes:][:listBytes]}
	if l.stagingAt, err = g.Pin(memory); err != nil {
		return nil, errors.Join(err, unix.Munmap(memory))
	}
	debuglog.Latest().Alloc(debuglog.Block{Memory: "pinned", Purpose: "p2p", Address: shm.AddressOf(memory), Bytes: uint64(len(memory)), Dynamic: true})
	l.listAt, l.finished = l.stagingAt+StagingBytes, &shm.View[atomic.Uint32](memory[StagingBytes+listBytes:], 1)[0]
	l.mark[0].Addr = cuda.Ptr(l.listAt + listBytes)
	if err := g.do("creating a stream", func(cur cuda.Current) (err error) { l.stream, err = cur.NewStream(); return err }); err != nil {
		g.Unpin(memory)
		return nil, errors.Join(err, unix.Munmap(memory))
	}
	return l, nil
}

// Release waits for the lane, which may be nil, and gives it back.
func (l *Lane) Release() {
	if l != nil && l.Wait() == nil {
		l.gpu.mu.Lock()
		defer l.gpu.mu.Unlock()
		l.gpu.idle = append(l.gpu.idle, l)
	}
}

// StagingOnHost returns a cursor over the start of Staging for a copy by the host, until the lane's next launch.
func (l *Lane) StagingOnHost(nbytes uint64) blocks.Cursor {
	l.side.Contiguous(shm.AddressOf(l.Staging), nbytes)
	return l.side.Start()
}

// Gather begins to copy the next bytes of src to the start of Staging.
func (l *Lane) Gather(src *blocks.Cursor, nbytes uint64) error {
	l.side.Contiguous(l.stagingAt, nbytes)
	staging := l.side.Start()
	return l.beginAll(&staging, src, nbytes)
}

// Scatter is the reverse of Gather.
func (l *Lane) Scatter(dst *blocks.Cursor, nbytes uint64) error {
	l.side.Contiguous(l.stagingAt, nbytes)
	staging := l.side.Start()
	return l.beginAll(dst, &staging, nbytes)
}

func (l *Lane) beginAll(dst, src *blocks.Cursor, nbytes uint64) error {
	for nbytes > 0 {
		n, err := l.Begin(dst, src, nbytes)
		if err != nil {
			return err
		}
		nbytes -= n
	}
	return nil
}

// Begin waits for the lane, and launches one kernel for as many of the next bytes as that can take.
func (l *Lane) Begin(dst, src *blocks.Cursor, nbytes uint64) (begun uint64, err error) {
	if err := l.Wait(); err != nil {
		return 0, err
	}
	nbytes = min(nbytes, launchBytes)
	if to, from := *dst, *src; l.fillFew(&to, &from, nbytes) {
		*dst, *src = to, from
		last := l.params[4*l.params[0]-3:]
		return nbytes, l.launch(fewKernel, last[3]+divideUp(last[2], tileBytes), l.params[:])
	}
	list, count := shm.View[piece](l.list, listBytes/shm.SizeOf[piece](1)), 0
	for ; begun < nbytes && count < len(list); count++ {
		to, from, n := blocks.Pair(dst, src, min(nbytes-begun, pieceBytes))
		list[count], begun = piece{to, from, n}, begun+n
	}
	return begun, l.launchListed(manyKernel, uint64(count), begun, l.listAt)
}

func (l *Lane) fillFew(dst, src *blocks.Cursor, nbytes uint64) (fits bool) {
	params, tiles := l.params[:1], uint64(0)
	for params[0] = 0; nbytes > 0 && params[0] < mostFew; params[0]++ {
		to, from, n := blocks.Pair(dst, src, nbytes)
		params, tiles, nbytes = append(params, to, from, n, tiles), tiles+divideUp(n, tileBytes), nbytes-n
	}
	return nbytes == 0
}

func (l *Lane) launchListed(kernel int, count, nbytes uint64, rest ...uint64) error {
	perBlock := uint64(1) << (bits.Len64(min(max(blockBytes*count/nbytes, 1), mostPerBlock)) - 1)
	return l.launch(kernel, divideUp(count, perBlock), append(append(l.params[:0], count, perBlock), rest...))
}

func (l *Lane) launch(kernel int, grid uint64, params []uint64) error {
	cur := l.gpu.Context().Enter()
	defer cur.Exit()
	if err := cur.Launch(l.stream, l.gpu.functions[kernel], cuda.Launch{Grid: [3]uint32{uint32(grid), 1, 1}, Block: threads}, params); err != nil {
		return failed("launching a transfer", err)
	}
	l.launches++
	l.mark[0].Value = uint64(l.launches)
	return failed("launching a transfer", cur.MemOps(l.stream, l.mark[:]))
}

// Wait returns when the lane's kernels have ended.
func (l *Lane) Wait() error {
	if l.finished.Load() == l.launches {
		return nil
	}
	for p := newPatience(); l.finished.Load() != l.launches; {
		if !p.pause() {
			continue
		}
		var idle bool // a context that has faulted counts no further
		if err := l.gpu.do("a transfer", func(cur cuda.Current) (err error) { idle, err = cur.StreamIdle(l.stream); return err }); err != nil {
			return err
		}
		if idle {
			l.finished.Store(l.launches)
		}
	}
	return nil
}

// patience paces a poll, so that it ends late by a small part of its length.
type patience struct{ start time.Time }

func newPatience() patience { return patience{time.Now()} }

func (p patience) pause() (slept bool) {
	waited := time.Since(p.start)
	if waited > 4*time.Millisecond {
		time.Sleep(min(waited/32, 5*time.Millisecond))
		return true
	}
	shm.Yield()
	shm.YieldGoroutine()
	return false
}

func divideUp(n, unit uint64) uint64 { return (n + unit - 1) / unit }
