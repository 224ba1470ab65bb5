package p2p

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/regcache"
	"github.com/tutti/tutti/internal/transport/shm"
	"github.com/tutti/tutti/p2p/internal/device"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// An export is memory that peers on this host map whole, once for all its regions and tokens: an
// entry of the registration cache, or what AllocHost made.
type export struct {
	key, base uint64
	segments  []regcache.Segment
	fd        int // without segments
	nbytes    int

	users    users // goroutines that are sharing it
	unmapped chan struct{}

	// Guarded by e.mu.
	kind    cuda.MemoryKind
	mappers map[*Conn]bool
	grants  map[*grant]bool
}

// A share is the reply to wire.Map.
type share struct {
	device.Share
	HostBytes int
}

// An exporter is the registration cache's backend. Handles are made only when a peer asks.
type exporter struct{ *Endpoint }

func (e exporter) Locate(addr uint64) (regcache.Segment, bool) { return e.gpu.SegmentAt(addr) }

func (e exporter) Register(key uint64, segments []regcache.Segment) error {
	e.addExport(&export{key: key, base: segments[0].Base, segments: segments})
	return nil
}

// Deregister also comes for memory that was freed while it was registered.
func (e exporter) Deregister(key uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	x := e.exports[key]
	revocations := slices.Collect(maps.Keys(x.grants))
	for _, g := range revocations {
		g.revoke()
	}
	e.tasks.Go(func() {
		for _, g := range revocations {
			<-g.revoked
		}
		e.withdraw(x)
	})
	x.users.shut()
}

func (e *Endpoint) addExport(x *export) {
	e.mu.Lock()
	defer e.mu.Unlock()
	x.unmapped, x.mappers, x.grants = make(chan struct{}), map[*Conn]bool{}, map[*grant]bool{}
	e.exports[x.key] = x
}

// withdraw has all peers unmap an export, none of whose tokens is left.
func (e *Endpoint) withdraw(x *export) {
	<-x.users.shut()
	e.mu.Lock()
	delete(e.exports, x.key)
	mappers := slices.Collect(maps.Keys(x.mappers))
	for _, c := range mappers {
		delete(c.mapped, x)
	}
	e.mu.Unlock()
	e.demand(mappers, wire.Unmap, x.key, x.mappers)
	close(x.unmapped)
}

func (e *Endpoint) exportGPU(op string, r *Region, explicit bool) error {
	kind, segments, err := e.gpu.Locate(op, r.buffer)
	if err != nil {
		return err
	}
	claim, unclaim := e.cache.Acquire, e.cache.Release
	if explicit {
		claim, unclaim = e.cache.Hold, e.cache.Unhold
	}
	entry, err := claim(segments)
	if errors.Is(err, regcache.ErrClosed) {
		return closed("endpoint")
	} else if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.export = e.exports[entry.Key]; r.export == nil {
		return refuse("Register", "keep it allocated", "the buffer was freed meanwhile")
	}
	r.export.kind, r.forKernels, r.ends = max(r.export.kind, kind), r.address, [2]regcache.Segment{segments[0], segments[len(segments)-1]}
	r.unexport = func() {
		if unclaim(entry); r.export.users.isShut() {
			<-r.export.unmapped
		}
	}
	return nil
}

// lastHostKey starts above any that the registration cache gives.
var lastHostKey atomic.Uint64

// AllocHost returns a region of zeroed host memory, which is freed when the region or the endpoint is
// closed. It is faster than registered memory: peers on this host map it, and the endpoint's GPU reaches it directly.
// Closing it also closes the regions that were registered within it, and waits for collectives that use it.
func (e *Endpoint) AllocHost(nbytes int) (*Region, error) {
	if nbytes < 1 || nbytes > wire.MaxBytes {
		return nil, refuse("AllocHost", fmt.Sprintf("ask for 1 to %d", wire.MaxBytes), "a region cannot have %d bytes", nbytes)
	}
	x := &export{key: 1<<63 | lastHostKey.Add(1), nbytes: shm.RoundUp(nbytes, shm.PageBytes)}
	memory, err := x.create()
	if err != nil {
		return nil, refuse("AllocHost", "ask for less", "the host cannot provide %d bytes (%v)", nbytes, err)
	}
	lent, b := lend(memory[:nbytes], e.log)
	r := e.newRegion(b)
	block := debuglog.HostBlock("p2p", memory, false)
	debuglog.Latest().Alloc(block)
	r.export, x.base = x, r.address
	r.unexport = func() {
		lent.end()
		if e.withdraw(x); r.forKernels != 0 {
			e.gpu.Unpin(memory)
		}
		debuglog.Latest().Free(block)
		shm.Unmap(memory)
		_ = unix.Close(x.fd)
	}
	if e.addExport(x); e.gpu != nil {
		if r.forKernels, err = e.gpu.Pin(memory); err != nil {
			r.forKernels = 0
			r.unexport()
			return nil, err
		}
	}
	return e.add(r, false)
}

func (x *export) create() (memory []byte, err error) {
	// Shared memory is granted in any amount, and fails only when touched. Private memory is refused at once.
	trial, err := unix.Mmap(-1, 0, x.nbytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	_ = unix.Munmap(trial)
	if x.fd, err = shm.Create("tutti-p2p", x.nbytes); err != nil {
		return nil, err
	}
	if memory, err = shm.Map(x.fd, x.nbytes); err != nil {
		_ = unix.Close(x.fd)
	}
	return memory, err
}

// share answers wire.Map, for a peer that has opened a token of the export. The caller closes the descriptors.
func (c *Conn) share(key uint64) (s share, fds []int, err error) {
	e := c.e
	e.mu.Lock()
	x := e.exports[key]
	if x == nil || !x.mappers[c] || !x.users.enter() {
		e.mu.Unlock()
		return s, nil, errors.New("the memory is no longer registered")
	}
	defer x.users.leave()
	kind := x.kind
	if e.mu.Unlock(); x.segments != nil {
		s.Share, fds, err = e.gpu.Export(kind, x.segments)
		return s, fds, err
	}
	fd, err := unix.FcntlInt(uintptr(x.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return s, nil, err
	}
	return share{HostBytes: x.nbytes}, []int{fd}, nil
}
