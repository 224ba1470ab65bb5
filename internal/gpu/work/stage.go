package work

import (
	"errors"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/gpu/kernels"
	"github.com/tutti/tutti/internal/transport/shm"
)

// StagingBytes is the host memory through which an executor passes what its kernels cannot reach.
const StagingBytes = 8 << 20

// bounce is an executor's staging memory.
type bounce struct {
	memory   []byte
	owned    bool
	pinnedBy *GPU
	events   map[*GPU]*cuda.Event
	lastUse  cuda.Event // runs on different streams must take turns
}

func (b *bounce) open(gpu *GPU) (err error) {
	if b.memory == nil {
		b.memory, err = unix.Mmap(-1, 0, StagingBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if b.owned = err == nil; err != nil {
			return err
		}
	}
	if b.pinnedBy == nil {
		cur := gpu.Context.Enter()
		defer cur.Exit()
		if err := cur.RegisterHost(b.memory); err != nil {
			return err
		}
		b.pinnedBy, b.events = gpu, map[*GPU]*cuda.Event{}
		debuglog.Latest().Alloc(debuglog.Block{Memory: "pinned", Purpose: "staging", Address: shm.AddressOf(b.memory), Bytes: StagingBytes, Dynamic: true})
	}
	return nil
}

func (b *bounce) close() {
	for gpu, event := range b.events {
		cur := gpu.Context.Enter()
		for done, err := false, error(nil); !done && err == nil; done, err = cur.EventDone(*event) {
			time.Sleep(100 * time.Microsecond)
		}
		_ = cur.DestroyEvent(*event)
		cur.Exit()
	}
	if b.pinnedBy != nil {
		cur := b.pinnedBy.Context.Enter()
		_ = cur.UnregisterHost(b.memory)
		cur.Exit()
	}
	if b.owned {
		_ = unix.Munmap(b.memory)
	}
	*b = bounce{}
}

func (b *bounce) address(gpu *GPU, offset uint64) (cuda.Ptr, error) {
	base, err := hostAddress(gpu, b.memory)
	return base + cuda.Ptr(offset), err
}

func hostAddress(gpu *GPU, pinned []byte) (cuda.Ptr, error) {
	cur := gpu.Context.Enter()
	defer cur.Exit()
	return cur.HostAddress(unsafe.Pointer(unsafe.SliceData(pinned)))
}

// stage runs a task at the place of its first source, a piece at a time: unreachable sources are
// fetched to staging memory, the kernel runs, and its result is delivered from there.
func (e *Executor) stage(t *task) error {
	home := e.laneAt(t.srcs[0].Post.Place)
	if err := e.bounce.open(home.GPU); err != nil {
		return err
	}
	if e.bounce.lastUse != 0 {
		if err := errors.Join(e.gather(), e.lead.await(e.bounce.lastUse)); err != nil {
			return err
		}
	}
	// Each source has a cell of staging memory, and so has each distinct result.
	cell := StagingBytes / uint64(len(t.srcs)+2) &^ 255
	var err error
	for offset, nbytes := uint64(0), t.srcs[0].Bytes; err == nil && offset < nbytes; offset += cell {
		err = e.stagePiece(t, home, cell, offset, min(cell, nbytes-offset))
	}
	event := e.bounce.events[e.lead.GPU]
	if event == nil {
		event = new(cuda.Event)
		e.bounce.events[e.lead.GPU] = event
	}
	err = errors.Join(err, e.gather(), e.lead.mark(event))
	e.bounce.lastUse = *event
	return err
}

func (e *Executor) stagePiece(t *task, home *lane, cell, offset, nbytes uint64) error {
	cellOf := func(index int, fetch bool) uint64 {
		switch {
		case fetch:
			return uint64(index) * cell
		case t.kind == kernels.Exchange:
			return uint64(len(t.srcs)+index) * cell
		default:
			return uint64(len(t.srcs)) * cell
		}
	}
	move := func(list []Buffer, fetch bool) error {
		for i := range list {
			if b := list[i].cut(offset, nbytes); !home.reaches(&b) {
				if err := e.carry(&b, cellOf(i, fetch), fetch); err != nil {
					return err
				}
			}
		}
		return e.gather()
	}
	locate := func(list []Buffer, fetch bool) error {
		for i := range list {
			var addr cuda.Ptr
			var err error
			if b := list[i].cut(offset, nbytes); home.reaches(&b) {
				addr, err = b.address(home.GPU)
			} else {
				addr, err = e.bounce.address(home.GPU, cellOf(i, fetch))
			}
			if err != nil {
				return err
			}
			home.addrs = append(home.addrs, addr)
		}
		return nil
	}
	if err := move(t.srcs, true); err != nil {
		return err
	}
	if err := errors.Join(e.use(home), locate(t.srcs, true), locate(t.dsts, false)); err != nil {
		return err
	}
	home.add(t, nbytes)
	if err := e.gather(); err != nil {
		return err
	}
	return move(t.dsts, false)
}

// carry copies between b and staging memory, after the work on the lead lane.
func (e *Executor) carry(b *Buffer, offset uint64, fetch bool) error {
	if b.Reach == Owner {
		cur := e.lead.GPU.Context.Enter()
		err := cur.SyncStream(e.lead.stream)
		cur.Exit()
		if err != nil {
			return err
		}
		return b.Post.Stager.Stage(StagedCopy{b.Offset, offset, b.Bytes, fetch})
	}
	l := e.laneAt(b.Post.Place)
	dst, err := b.address(l.GPU)
	src, stagingErr := e.bounce.address(l.GPU, offset)
	if err := errors.Join(err, stagingErr, e.use(l)); err != nil {
		return err
	}
	if fetch {
		dst, src = src, dst
	}
	cur := l.GPU.Context.Enter()
	defer cur.Exit()
	return cur.Copy(l.stream, dst, src, b.Bytes)
}
