package gpu

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu/work"
	"github.com/tutti/tutti/internal/regcache"
)

// A Device is a GPU's primary context. It lasts as long as the process.
type Device struct {
	runtime *Runtime
	context cuda.Context
	info    cuda.DeviceInfo
	// Made at first need. Freeing them would wait for all work on the GPU, so they stay.
	kernels    func() (*work.GPU, error)
	slots      func() (*slotPool, error)
	copyStream func() (*Stream, error)

	// allocated holds an *ownAllocation by its address. Ranks that call together look into it without
	// contending, as they would for the driver's lock.
	allocated sync.Map
	polling   atomic.Bool  // see Stream.idle
	pooled    atomic.Bool  // see NotePool
	capturing atomic.Int32 // calls of Stream.Capture in progress

	mu       sync.Mutex
	captures map[uint64]*Graph
	clients  map[[16]byte]*client // by family

	connecting chan struct{} // a lock whose wait can be cancelled
}

// An ownAllocation is what Alloc returned. Only Free ends it, so the driver need not be asked again.
type ownAllocation struct {
	cuda.Allocation
	nbytes int // as asked for
}

func (a *ownAllocation) block() debuglog.Block {
	return debuglog.Block{Memory: "gpu", Purpose: "buffer", Address: uint64(a.Base), Bytes: uint64(a.nbytes)}
}

func newDevice(r *Runtime, context cuda.Context) *Device {
	d := &Device{
		runtime: r, context: context, info: context.Device(), connecting: make(chan struct{}, 1),
		captures: map[uint64]*Graph{}, clients: map[[16]byte]*client{},
	}
	d.kernels = once(func() (*work.GPU, error) { return work.NewGPU(r.driver, context) })
	d.slots = once(func() (*slotPool, error) { return newSlotPool(context) })
	d.copyStream = once(d.NewStream)
	return d
}

// once is sync.OnceValues, except that a failure, such as a full GPU, is tried again.
func once[T any](build func() (*T, error)) func() (*T, error) {
	var mu sync.Mutex
	var value *T
	return func() (*T, error) {
		mu.Lock()
		defer mu.Unlock()
		if value == nil {
			built, err := build()
			if err != nil {
				return nil, err
			}
			value = built
		}
		return value, nil
	}
}

// Ordinal returns the GPU's number in this process.
func (d *Device) Ordinal() int { return d.info.Ordinal }

// Info describes the GPU.
func (d *Device) Info() cuda.DeviceInfo { return d.info }

// Context returns the GPU's primary context.
func (d *Device) Context() cuda.Context { return d.context }

// Alloc returns count uninitialised elements.
func (d *Device) Alloc(t dtype.Type, count int) (call.Buffer, error) {
	b := call.Buffer{Device: d, Count: count, Type: t, Given: true}
	if count == 0 {
		return b, nil
	}
	own, err := d.alloc(b.Bytes())
	if errors.Is(err, cuda.ErrOutOfMemory) { // an engine may still map memory that something else has freed
		for _, c := range d.liveClients() {
			c.cache.Sweep()
			c.flush()
		}
		own, err = d.alloc(b.Bytes())
	}
	if err != nil {
		return call.Buffer{}, failed(fmt.Sprintf("allocating %d bytes on GPU %d", b.Bytes(), d.Ordinal()), err)
	}
	b.Addr = uint64(own.Base)
	d.allocated.Store(b.Addr, own)
	debuglog.Latest().Alloc(own.block())
	return b, nil
}

func (d *Device) alloc(nbytes int) (*ownAllocation, error) {
	cur := d.context.Enter()
	defer cur.Exit()
	var ptr cuda.Ptr
	// The driver takes whole pages for this much anyway. Unless they are asked for, an engine gets a
	// mapping through which scattered rows move at little more than half the speed.
	const pageBytes = 2 << 20
	asked := uint64(nbytes)
	if asked > pageBytes/2 {
		asked = (asked + pageBytes - 1) / pageBytes * pageBytes
	}
	// Another library may be capturing a graph, in a mode that forbids allocations.
	if err := cur.Relaxed(func() (err error) { ptr, err = cur.Alloc(asked); return err }); err != nil {
		return nil, err
	}
	a, err := cur.Describe(ptr)
	if err != nil {
		return nil, errors.Join(err, cur.Free(ptr))
	}
	return &ownAllocation{a, nbytes}, nil
}

// ownAt returns the allocation of Alloc that starts at addr, or nil.
func (d *Device) ownAt(addr uint64) *ownAllocation {
	found, _ := d.allocated.Load(addr)
	own, _ := found.(*ownAllocation)
	return own
}

// Free frees what Alloc returned, after the engines have let go of it.
func (d *Device) Free(b call.Buffer) error {
	if b.Loan != nil {
		return refused("Free", "close or release that instead", "the buffer belongs to a window, a lease or a region")
	}
	if b.Device == call.Device(d) && b.Addr == 0 {
		return nil
	}
	own := d.ownAt(b.Addr)
	if own == nil || b.Device != call.Device(d) || own.nbytes != b.Bytes() || !d.allocated.CompareAndDelete(b.Addr, own) {
		return refused("Free", "free each whole buffer once, on its own device", "the buffer is not one that Alloc returned on GPU %d, or is freed already", d.Ordinal())
	}
	for _, c := range d.liveClients() {
		c.cache.Forget(b.Addr, uint64(own.nbytes))
		c.flush()
	}
	cur := d.context.Enter()
	defer cur.Exit()
	debuglog.Latest().Free(own.block())
	return failed("freeing GPU memory", cur.Free(cuda.Ptr(b.Addr)))
}

func (d *Device) liveClients() []*client {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.clients))
}

// Wrap returns a buffer over memory that something else owns.
func (d *Device) Wrap(ptr cuda.Ptr, t dtype.Type, count int) (call.Buffer, error) {
	b := call.Buffer{Device: d, Addr: uint64(ptr), Count: count, Type: t, Given: true}
	if b.Addr%uint64(t.Size()) != 0 {
		return call.Buffer{}, refused("Wrap", fmt.Sprintf("pass a multiple of %d", t.Size()), "address %#x is not aligned for %v", ptr, t)
	}
	if err := d.check("Wrap", &b); err != nil {
		return call.Buffer{}, err
	}
	return b, nil
}

// check refuses a buffer that is not, or no longer, memory of this GPU.
func (d *Device) check(op string, b *call.Buffer) error {
	cur := d.context.Enter()
	defer cur.Exit()
	var room [4]regcache.Segment
	_, _, err := d.locate(cur, op, b, room[:0])
	return err
}

func (d *Device) describe(cur cuda.Current, addr uint64) (cuda.Allocation, error) {
	if own := d.ownAt(addr); own != nil {
		return own.Allocation, nil
	}
	return cur.Describe(cuda.Ptr(addr))
}

// locate appends the allocations that hold a buffer, and returns the kind that serves for all.
func (d *Device) locate(cur cuda.Current, op string, b *call.Buffer, segments []regcache.Segment) (cuda.MemoryKind, []regcache.Segment, error) {
	kind, virtual := cuda.Unknown, true
	for at, end := b.Addr, b.Addr+uint64(b.Bytes()); at < end; {
		a, err := d.describe(cur, at)
		switch {
		case err != nil:
			return kind, segments, failed("looking up a buffer", err)
		case a.Kind == cuda.Unknown && at == b.Addr:
			return kind, segments, refused(op, "pass GPU memory that is still allocated", "address %#x is not GPU memory, or has been freed", at)
		case at > b.Addr && (!virtual || !a.Virtual):
			return kind, segments, refused(op, "allocate more, or give the buffer's true length",
				"the buffer at %#x needs %d bytes, but its allocation ends after %d", b.Addr, b.Bytes(), at-b.Addr)
		case a.Ordinal != d.Ordinal():
			return kind, segments, refused(op, "use the Device that the memory is on", "address %#x is on GPU %d, not GPU %d", at, a.Ordinal, d.Ordinal())
		}
		kind, virtual, at = max(kind, a.Kind), a.Virtual, uint64(a.Base)+a.Size
		segments = append(segments, regcache.Segment{ID: a.ID, Base: uint64(a.Base), Size: a.Size})
	}
	return kind, segments, nil
}
