package p2p

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/regcache"
	"github.com/tutti/tutti/internal/unwrap"
	"github.com/tutti/tutti/p2p/internal/blocks"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// A Region is registered memory, which must stay allocated until Close has returned nil.
type Region struct {
	e      *Endpoint
	buffer call.Buffer
	// An address for kernels is that of GPU memory or of pinned host memory, or else 0.
	address, forKernels, nbytes uint64

	export   *export // nil for ordinary host memory
	ends     [2]regcache.Segment
	unexport func() // gives up the region's claim on its export

	writable atomic.Bool // known to be
	users    users       // transfers of this endpoint
	once     sync.Once
	released chan struct{}

	// Guarded by e.mu.
	grants  map[*grant]bool
	holders map[*Conn]bool // while it is being released
	merging *time.Timer    // nil without huge pages
}

// Register makes a buffer usable in transfers. It is on the host or on the endpoint's GPU, and may be
// any part of an allocation. Regions may overlap. Host memory is asked to use huge pages, unless TUTTI_HUGE_PAGES is off.
// The memory of a window or a lease is refused, since its end would wait for no peer.
func (e *Endpoint) Register(b tutti.Buffer) (*Region, error) {
	accepted, err := accept("Register", b)
	if err != nil {
		return nil, err
	}
	return e.register("Register", accepted, true)
}

// register leaves GPU memory in the cache after the region's end, unless it is explicit.
func (e *Endpoint) register(op string, b call.Buffer, explicit bool) (*Region, error) {
	r := e.newRegion(b)
	switch d, _ := r.buffer.Device.(*gpu.Device); {
	case !r.buffer.Given:
		return nil, refuse(op, "pass a buffer, even an empty one", "the buffer is the zero Buffer")
	case r.nbytes > wire.MaxBytes:
		return nil, refuse(op, fmt.Sprintf("pass at most %d", wire.MaxBytes), "the buffer has %d bytes", r.nbytes)
	case d == nil || r.nbytes == 0:
	case e.gpu == nil || d != e.gpu.Device:
		return nil, refuse(op, "open an endpoint on the buffer's GPU", "the buffer is on %v, but the endpoint is bound to %v",
			identify((*tutti.Device)(d), e.Settings), e.self.Device)
	default:
		if err := e.exportGPU("p2p."+op, r, explicit); err != nil {
			return nil, err
		}
	}
	if a := allocationOf(&b); a != nil {
		return a.admit(op, r)
	}
	return e.add(r, explicit && !r.onGPU() && e.HugePages)
}

func (e *Endpoint) newRegion(b call.Buffer) *Region {
	return &Region{
		e: e, buffer: b, address: b.Start(), nbytes: uint64(b.Bytes()), released: make(chan struct{}),
		grants: map[*grant]bool{}, holders: map[*Conn]bool{},
	}
}

func (e *Endpoint) add(r *Region, hugePages bool) (*Region, error) {
	e.mu.Lock()
	if isClosed(e.closing) {
		if e.mu.Unlock(); r.unexport != nil {
			r.unexport()
		}
		return nil, closed("endpoint")
	}
	defer e.mu.Unlock()
	e.regions[r] = true
	for c := range e.pinning {
		r.pinFor(c)
	}
	if hugePages {
		r.useHugePages()
	}
	if r.export == nil && r.nbytes > 0 {
		debuglog.Latest().Register(r.block())
	}
	return r, nil
}

func (r *Region) block() debuglog.Block {
	return debuglog.Block{Memory: "host", Purpose: "p2p", Address: r.address, Bytes: r.nbytes}
}

// pinFor lets UCX keep its registration of host memory. The caller holds e.mu.
func (r *Region) pinFor(c *Conn) {
	if r.isPinnable() {
		c.link.Hold(r.buffer.HostBytes())
	}
}

func (r *Region) isPinnable() bool { return !r.onGPU() && r.nbytes > 0 }

// Len returns the region's bytes.
func (r *Region) Len() int { return int(r.nbytes) }

// Buffer returns the region's memory. If that is from AllocHost, calls refuse it once the region is closed.
func (r *Region) Buffer() (b tutti.Buffer) {
	*unwrap.InPlace(&b) = r.buffer
	return b
}

func (r *Region) onGPU() bool { return r.buffer.Device != nil && r.nbytes > 0 }

func (r *Region) isNil() bool { return r == nil || r.e == nil }

func refuseNilRegion(op string) error {
	return refuse(op, "use one from Register or AllocHost", "the region is nil or zero")
}

// checkWritable is put off until a write is due, since it dirties pages. Only ordinary host memory can fail it.
func (r *Region) checkWritable(op string) error {
	if r.writable.Load() {
		return nil
	}
	if r.export == nil && r.buffer.Loan == nil && !blocks.Writable(r.address, r.nbytes) {
		return refuse(op, "only read it, or map it for writing", "the memory is mapped read-only, or not at all")
	}
	r.writable.Store(true)
	return nil
}

// errFreed is found by ids, since the addresses may be another allocation's by now.
var errFreed = errors.New("its GPU memory was freed while it was registered")

func (r *Region) checkAllocated() error {
	for i := 0; r.onGPU() && i < len(r.ends) && (i == 0 || r.ends[1] != r.ends[0]); i++ {
		if now, ok := r.e.gpu.SegmentAt(r.ends[i].Base); !ok || now.ID != r.ends[i].ID {
			return errFreed
		}
	}
	return nil
}

// Close revokes the region's tokens, and waits for the transfers that are moving its bytes; those yet to
// begin fail. When it returns nil, nothing touches the memory through it any more, and peers have unmapped
// it unless another region shares its allocation. If ctx ends first the rest goes on, and Close may be called again.
func (r *Region) Close(ctx context.Context) error {
	if r.isNil() {
		return nil
	}
	r.release()
	return r.e.awaitRelease(ctx, r.released, r.holders)
}

// release begins to close the region. The endpoint's Close waits for it, as long as it is among e.regions.
func (r *Region) release() {
	r.once.Do(func() {
		r.e.mu.Lock()
		defer r.e.mu.Unlock()
		unused, grants := r.users.shut(), slices.Collect(maps.Keys(r.grants))
		for _, g := range grants {
			g.revoke()
		}
		if r.merging != nil {
			r.merging.Stop()
		}
		go r.finish(unused, grants)
	})
}

func (r *Region) finish(unused <-chan struct{}, grants []*grant) {
	for _, g := range grants {
		<-g.revoked
	}
	if <-unused; r.unexport != nil {
		r.unexport()
	} else if r.nbytes > 0 {
		debuglog.Latest().Deregister(r.block())
	}
	if a := allocationOf(&r.buffer); a != nil {
		defer a.forget(r)
	}
	r.e.mu.Lock()
	defer r.e.mu.Unlock()
	for c := range r.e.pinning {
		if r.isPinnable() {
			c.link.Release(r.buffer.HostBytes())
		}
	}
	delete(r.e.regions, r)
	close(r.released)
}
