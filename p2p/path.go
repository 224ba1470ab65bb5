package p2p

import (
	"context"
	"errors"
	"fmt"

	"github.com/tutti/tutti/p2p/internal/link"
)

// A PathKind is a way for bytes to move.
type PathKind string

// With the first four, the side that starts a transfer does all of it. With the others, goroutines of
// the peer's endpoint take part.
const (
	CUDAIPC      PathKind = "cuda-ipc"      // a kernel, on the peer's mapped GPU memory
	SharedMemory PathKind = "shared-memory" // a copy, on the peer's mapped AllocHost memory
	KernelCopy   PathKind = "kernel-copy"   // process_vm_readv or process_vm_writev
	SameProcess  PathKind = "same-process"
	UnixSocket   PathKind = "unix-socket"
	TCP          PathKind = "tcp"
	UCX          PathKind = "ucx"
)

// A Path says how bytes move, and why.
type Path struct {
	Kind     PathKind
	Reason   string
	Fallback bool // the hardware should allow a faster one
}

func (p Path) String() string { return fmt.Sprintf("%s, because %s", p.Kind, p.Reason) }

// Path returns the path to ordinary memory where the peer is bound: on its GPU, or else on its host.
func (c *Conn) Path() Path { return c.path }

// PathTo returns the path that transfers really take to a token's memory. It also does the set-up that
// would otherwise delay the first of them.
func (c *Conn) PathTo(ctx context.Context, t *Token) (Path, error) {
	if t == nil {
		return Path{}, refuse("PathTo", "pass a token", "the token is nil")
	}
	leases, err := c.lease(ctx, []*Token{t}, nil)
	if err != nil {
		return Path{}, err
	}
	return leases[0].path, nil
}

func (c *Conn) choosePath() {
	switch {
	case c.link.Kind != link.Unix:
	case c.inSameProcess(false):
	case !c.e.SingleCopy:
		c.noKernelCopy = errSwitchedOff
	default:
		c.noKernelCopy = c.peer.Probe.Try(c.link.PID)
	}
	c.path = c.expectedPath(c.peer.Device.Runtime != "")
}

var errSwitchedOff = errors.New("TUTTI_SINGLE_COPY is off")

func (c *Conn) inSameProcess(gpuMemory bool) bool {
	if gpuMemory {
		return c.peer.AddressSpace == c.e.self.AddressSpace
	}
	return c.peer.Probe == c.e.self.Probe && !c.e.apart
}

// expectedPath is for memory that the peer has registered, and that turns out to be of the usual kind.
func (c *Conn) expectedPath(onGPU bool) Path {
	switch k := c.link; {
	case k.Kind == link.TCP:
		return Path{TCP, k.Reason, k.Fallback}
	case k.Kind == link.UCX:
		return Path{UCX, k.Reason, k.Fallback}
	case onGPU && c.e.gpu == nil:
		return Path{UnixSocket, "the memory is on a GPU, and this endpoint is bound to none", false}
	case onGPU:
		if err := c.e.gpu.CanReach(c.peer.Device.UUID); err != nil {
			return fallBack("%v", err)
		}
	}
	switch {
	case c.inSameProcess(onGPU):
		return Path{SameProcess, "the peer is in this process", false}
	case onGPU && c.peer.Device.Same(c.e.self.Device):
		return Path{CUDAIPC, "both endpoints are on one GPU", false}
	case onGPU:
		return Path{CUDAIPC, "the GPUs have peer access", false}
	case errors.Is(c.noKernelCopy, errSwitchedOff):
		return Path{UnixSocket, c.noKernelCopy.Error(), false}
	case c.noKernelCopy != nil:
		return fallBack("the system does not let this process reach the peer's (%v), as it would with CAP_SYS_PTRACE in one pid namespace; memory from AllocHost needs neither", c.noKernelCopy)
	}
	return Path{KernelCopy, "the peer is on this host, and the memory is not from AllocHost", false}
}

func fallBack(format string, args ...any) Path {
	return Path{UnixSocket, fmt.Sprintf(format, args...), true}
}

// allow warns of a fall-back, once for each reason, or forbids it.
func (c *Conn) allow(p Path) error {
	switch {
	case !p.Fallback:
		return nil
	case c.e.strict:
		return &FallbackError{c.Peer(), p}
	}
	c.mu.Lock()
	warned := c.warned[p.Reason]
	c.warned[p.Reason] = true
	if c.mu.Unlock(); !warned {
		c.e.log.Warn("tutti: p2p: falling back to a slower path", "peer", c.Peer().String(), "path", string(p.Kind), "reason", p.Reason)
	}
	return nil
}
