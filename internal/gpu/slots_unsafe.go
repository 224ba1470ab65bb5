package gpu

import (
	"slices"
	"sync"
	"unsafe"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A slotPool hands out a device's flags. It is never unmapped, because a graph that outlives its
// communicator still reads and writes them.
type slotPool struct {
	fd    int
	flags *wire.Flags
	slots cuda.Ptr // the GPU's address of flags.Slots

	mu      sync.Mutex
	unused  uint32 // slots from here on have never been touched
	free    []uint32
	orphans []claim // given up, but a stream or a graph may still touch them
}

// A claim is a slot while a call has it.
type claim struct {
	wire.Ticket
	index  uint32
	kind   claimKind
	stream *Stream // nil on the host
}

type claimKind uint8

const (
	onHost   claimKind = iota // no stream: the caller sets Ready and waits
	onStream                  // touched by the stream until Done is Passed
	inGraph                   // touched until the tombstone is marked
)

// untouched reports whether the GPU has finished with the slot.
func (c claim) untouched() bool {
	return c.kind == onHost || (c.kind == onStream && c.Done.Load() == wire.Passed) || c.Tombstone.Marked()
}

func newSlotPool(context cuda.Context) (_ *slotPool, err error) {
	p, nbytes := new(slotPool), shm.SizeOf[wire.Flags](1)
	if p.fd, err = shm.Create("tutti-flags", nbytes); err != nil {
		return nil, err
	}
	mem, err := shm.Map(p.fd, nbytes)
	if err != nil {
		wire.CloseAll([]int{p.fd})
		return nil, err
	}
	p.flags = &shm.View[wire.Flags](mem, 1)[0]
	cur := context.Enter()
	defer cur.Exit()
	if err = cur.Relaxed(func() error { return cur.RegisterHost(mem) }); err != nil {
		shm.Unmap(mem)
		wire.CloseAll([]int{p.fd})
		return nil, failed("pinning host memory", err)
	}
	debuglog.Latest().Alloc(pinned("flags", mem, false))
	p.slots, err = cur.HostAddress(unsafe.Pointer(&p.flags.Slots))
	return p, failed("pinning host memory", err)
}

// take arms a slot, or fails if all are in use.
func (p *slotPool) take(kind claimKind) (claim, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 {
		p.orphans = slices.DeleteFunc(p.orphans, func(c claim) bool {
			untouched := c.untouched()
			if untouched {
				p.free = append(p.free, c.index)
			}
			return untouched
		})
	}
	index := p.unused
	switch last := len(p.free) - 1; {
	case last >= 0:
		index, p.free = p.free[last], p.free[:last]
	case p.unused < wire.NumSlots:
		p.unused++
	default:
		return claim{}, false
	}
	return claim{Ticket: p.flags.Slots[index].Arm(), index: index, kind: kind}, true
}

// give takes back a slot that the engine has finished with.
func (p *slotPool) give(c claim) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.untouched() {
		p.free = append(p.free, c.index)
	} else {
		p.orphans = append(p.orphans, c)
	}
}

func (p *slotPool) address(c claim) cuda.Ptr {
	return p.slots + cuda.Ptr(shm.SizeOf[wire.Slot](int(c.index)))
}

// appendMemory appends the bytes of a value that holds no pointers.
func appendMemory[T any](packet []byte, value *T) []byte {
	return append(packet, unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))...)
}
