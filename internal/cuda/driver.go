// Package cuda binds the CUDA driver without cgo. It knows nothing of ranks or collectives.
// The rest of Tutti sees only the interfaces in this file, which package cudafake also implements.
//
// Every method is safe from any goroutine. Those marked "hot" do not allocate.
package cuda

import "unsafe"

type (
	// A Ptr is an address in the process's unified address space.
	Ptr uint64
	// A Stream is a CUstream. Stream 0 is the context's legacy default stream.
	Stream uintptr
	// An Event is a CUevent.
	Event uintptr
	// A Module is a CUmodule.
	Module uintptr
	// A Function is a CUfunction.
	Function uintptr
	// A GraphExec is a CUgraphExec.
	GraphExec uintptr
)

// A UUID identifies a GPU whatever CUDA_VISIBLE_DEVICES says.
type UUID [16]byte

// DeviceInfo describes one visible GPU.
type DeviceInfo struct {
	Ordinal      int
	UUID         UUID
	Name         string
	PCI          string // canonical form: 0000:ca:00.0
	Major, Minor int    // compute capability
	Processors   int
	Memory       uint64  // bytes
	Bandwidth    float64 // of the memory at its peak, in bytes a second
}

// A Driver is one process's view of the GPUs.
type Driver interface {
	// Version returns the CUDA version that the driver supports: 12040 for 12.4.
	Version() int
	Devices() []DeviceInfo
	// Primary returns the context that the CUDA runtime uses on a device; it is never released.
	// Like NewContext, it refuses a GPU that is too old, naming the minimum.
	Primary(ordinal int) (Context, error)
	// NewContext returns a context with hardware queues and locks of its own.
	NewContext(ordinal int) (Context, error)
	CanAccessPeer(ordinal, peer int) bool
	// CurrentDevice returns the GPU that the calling thread has chosen, or 0, as cudaGetDevice does.
	CurrentDevice() (ordinal int, err error)
}

// A Context is a CUDA context.
type Context interface {
	Device() DeviceInfo
	// Enter makes the context current until Exit, which the same goroutine must call. Entries nest,
	// and only the innermost may be used. Hot.
	Enter() Current
	// Destroy frees a context made by NewContext.
	Destroy() error
}

// MemoryKind says how another process can reach an allocation.
type MemoryKind uint8

// The kinds of memory.
const (
	Unknown   MemoryKind = iota // not GPU memory: freed, unmapped or on the host
	Legacy                      // cuMemAlloc: exported as an IPCHandle
	Shareable                   // cuMemCreate with descriptor handles: exported piece by piece
	Private                     // pools, managed memory and other virtual memory: not exportable
)

// An Allocation is one cuMemAlloc, or one mapped piece of virtual memory.
type Allocation struct {
	Kind    MemoryKind
	ID      uint64 // never reused within a process
	Base    Ptr
	Size    uint64
	Ordinal int
	Virtual bool // a piece, which the next one may continue
}

// An IPCHandle names a Legacy allocation to other processes.
type IPCHandle [64]byte

// A Piece is an exported part of Shareable memory.
type Piece struct {
	FD   int
	Size uint64
}

// MemOpKind is an operation that a stream performs on a word of memory.
type MemOpKind uint8

// The stream memory operations.
const (
	Write32   MemOpKind = iota // store Value after all earlier work on the stream is visible
	WaitAny64                  // hold the stream until the 64-bit word AND Value is not zero
)

// A MemOp is one stream memory operation.
type MemOp struct {
	Kind  MemOpKind
	Addr  Ptr
	Value uint64
}

// A Launch gives the shape of a kernel launch.
type Launch struct {
	Grid        [3]uint32
	Block       uint32
	SharedBytes uint32
}

// A Tombstone is marked by the driver when a graph and all its instances are gone.
// It must lie outside the Go heap, be 8-byte aligned and start zeroed.
type Tombstone [8]uint32

// Current is a context while it is current on the calling goroutine's thread.
type Current interface {
	// Exit restores the thread's previous context. Hot.
	Exit()
	// Relaxed runs f so that it cannot disturb a graph capture under way on any thread.
	Relaxed(f func() error) error

	Memory
	Streams
	Graphs

	// LoadModule compiles PTX. It may wait for all work in the context.
	LoadModule(ptx string) (Module, error)
	Function(m Module, name string) (Function, error)
	// AllowShared lets a kernel's launches ask for this much shared memory, where the default is 48 KiB.
	AllowShared(f Function, nbytes uint32) error
	// Launch queues a kernel, whose parameters are the bytes of params. Hot.
	Launch(s Stream, f Function, shape Launch, params []uint64) error
}

// Memory is the part of Current that allocates, describes and shares memory.
// Freeing, closing, unmapping and unregistering wait for all work in the context.
type Memory interface {
	Alloc(nbytes uint64) (Ptr, error)
	Free(p Ptr) error
	// AllocVirtual maps pieces of pieceBytes (a multiple of 2 MiB) side by side.
	// They are Shareable if asked, and Private otherwise.
	AllocVirtual(pieces int, pieceBytes uint64, shareable bool) (Ptr, error)
	// FreeVirtual undoes AllocVirtual or MapPieces.
	FreeVirtual(p Ptr) error
	// AllocPooled and FreePooled use the device's stream-ordered pool, whose memory is Private.
	AllocPooled(s Stream, nbytes uint64) (Ptr, error)
	FreePooled(s Stream, p Ptr) error
	MemoryInfo() (free, total uint64, err error)

	// Describe returns the allocation that holds p; its Kind is Unknown if there is none. Hot.
	Describe(p Ptr) (Allocation, error)
	ExportIPC(base Ptr) (IPCHandle, error)
	// OpenIPC maps another process's allocation, which may be on a peer GPU, and returns its base.
	OpenIPC(h IPCHandle) (Ptr, error)
	CloseIPC(base Ptr) error
	// ExportPiece returns a close-on-exec descriptor, which the caller owns, for a Shareable piece.
	ExportPiece(base Ptr) (fd int, err error)
	// MapPieces maps exported pieces side by side for this GPU. It leaves the descriptors open.
	MapPieces(pieces []Piece) (Ptr, error)
	// EnablePeer lets this context reach peer's Legacy memory. Repeating it is harmless.
	EnablePeer(peer Context) error

	// RegisterHost pins mapped host memory for every context of the process.
	RegisterHost(mem []byte) error
	UnregisterHost(mem []byte) error
	// HostAddress returns this context's address of registered host memory.
	HostAddress(p unsafe.Pointer) (Ptr, error)

	// Upload and Download copy in stream order, and return when the host memory is free again.
	Upload(s Stream, dst Ptr, src []byte) error
	Download(s Stream, dst []byte, src Ptr) error
	// Copy queues a copy between device or registered host addresses. Hot.
	Copy(s Stream, dst, src Ptr, nbytes uint64) error
	// Fill queues a memset. Hot.
	Fill(s Stream, dst Ptr, value byte, nbytes uint64) error
}

// Streams is the part of Current that orders work.
type Streams interface {
	// NewStream returns a stream that does not synchronise with the default stream.
	NewStream() (Stream, error)
	DestroyStream(s Stream) error
	// StreamDevice returns the ordinal of the GPU that s belongs to.
	StreamDevice(s Stream) (int, error)
	// StreamIdle reports whether all work on s has finished. Hot.
	StreamIdle(s Stream) (bool, error)
	SyncStream(s Stream) error
	// SyncAll waits for all work in the context.
	SyncAll() error
	// MemOps queues any number of operations, in order. Hot.
	MemOps(s Stream, ops []MemOp) error

	// NewEvent returns an event without timing.
	NewEvent() (Event, error)
	DestroyEvent(e Event) error
	Record(e Event, s Stream) error    // hot
	WaitEvent(s Stream, e Event) error // hot; e may belong to another context
	EventDone(e Event) (bool, error)   // hot
}

// Graphs is the part of Current that captures and replays work.
type Graphs interface {
	// BeginCapture starts a capture in relaxed mode, so that any thread may end it.
	BeginCapture(s Stream) error
	// EndCapture ends the capture and instantiates the graph.
	EndCapture(s Stream) (GraphExec, error)
	// CaptureID identifies the capture that s is part of; 0 means none. Hot.
	CaptureID(s Stream) (uint64, error)
	// MarkOnDestroy has t marked once the graph being captured on s can no longer run.
	MarkOnDestroy(s Stream, t *Tombstone) error
	LaunchGraph(g GraphExec, s Stream) error // hot
	DestroyGraph(g GraphExec) error
}
