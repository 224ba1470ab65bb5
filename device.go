package tutti

import (
	"context"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// A Device is a GPU. It uses the context that the CUDA runtime does, so memory and streams can be
// shared with other libraries. Devices, streams and graphs can be used from any goroutine.
//
// A rank's communicator stays with the GPU of its first call on one. Any number of ranks may use
// the same GPU.
type Device gpu.Device

// DeviceCount returns the number of visible GPUs. If there is none, a [DeviceError] says why.
func DeviceCount() (int, error) {
	runtime, err := gpu.System()
	if err != nil {
		return 0, err
	}
	return runtime.Count(), nil
}

// OpenDevice returns a visible GPU, counting from 0. There is nothing to close.
func OpenDevice(ordinal int) (*Device, error) {
	runtime, err := gpu.System()
	if err != nil {
		return nil, err
	}
	d, err := runtime.Device(ordinal)
	return (*Device)(d), err
}

func (d *Device) inner() *gpu.Device { return (*gpu.Device)(d) }

// Ordinal returns the number that the device was opened with.
func (d *Device) Ordinal() int { return d.inner().Ordinal() }

// Name returns the model, such as "NVIDIA H100 80GB HBM3".
func (d *Device) Name() string { return d.inner().Info().Name }

// Alloc returns count uninitialised elements, which stay allocated until [Device.Free].
func (d *Device) Alloc(t Type, count int) (Buffer, error) {
	if err := checkShape("Alloc", t, count); err != nil {
		return Buffer{}, err
	}
	b, err := d.inner().Alloc(dtype.Type(t), count)
	return Buffer{b}, err
}

// Free frees a buffer that Alloc returned. Like cudaFree, it first waits for all work on the GPU.
func (d *Device) Free(b Buffer) error { return d.inner().Free(b.buffer) }

// Wrap returns a buffer over memory on this GPU that something else allocated and will free.
func (d *Device) Wrap(pointer uintptr, t Type, count int) (Buffer, error) {
	if err := checkShape("Wrap", t, count); err != nil {
		return Buffer{}, err
	}
	b, err := d.inner().Wrap(cuda.Ptr(pointer), dtype.Type(t), count)
	return Buffer{b}, err
}

// NewStream returns a stream that does not synchronise with the default stream.
func (d *Device) NewStream() (*Stream, error) {
	s, err := d.inner().NewStream()
	return (*Stream)(s), err
}

// WrapStream returns a Stream for a cudaStream_t of this GPU that something else made and will
// destroy. Handle 0 is the default stream.
func (d *Device) WrapStream(handle uintptr) (*Stream, error) {
	s, err := d.inner().WrapStream(cuda.Stream(handle))
	return (*Stream)(s), err
}

// Copy copies between buffers of the same type and length, each on the host or on a GPU, and returns
// when it is done. It does not wait for work on any stream; [Stream.Copy] does.
func Copy(dst, src Buffer) error {
	dst.buffer.FindLoan()
	src.buffer.FindLoan()
	return gpu.Copy(dst.buffer, src.buffer)
}

// A Registration keeps a buffer ready for calls.
type Registration struct {
	release func()
}

// Register prepares a GPU buffer for calls now, and exempts it from eviction from the registration
// cache until the registration is closed. It is optional and involves no other rank: any buffer is
// registered when it is first used. A host buffer needs nothing.
func (c *Comm) Register(ctx context.Context, b Buffer) (*Registration, error) {
	release, err := c.core.Register(ctx, b.buffer)
	if err != nil {
		return nil, err
	}
	return &Registration{release}, nil
}

// Close ends the registration and, unless the memory is otherwise in use, unmaps it. Closing again does nothing.
func (r *Registration) Close() { r.release() }

// CacheStats counts the work of a registration cache.
type CacheStats struct {
	Hits          uint64 // buffers that a call found registered
	Misses        uint64 // buffers that had to be registered
	Evictions     uint64 // registrations dropped to make room
	Invalidations uint64 // registrations dropped because their memory was freed
	Entries       int    // registrations now
	Bytes         uint64 // the memory that they cover
}

// CacheStats returns the counters of the registration cache, which a process's communicators on
// one GPU share. Ranks that are all in one process register nothing.
func (c *Comm) CacheStats() CacheStats {
	s := c.core.CacheStats()
	return CacheStats{s.Hits, s.Misses, s.Evictions, s.Invalidations, s.Entries, s.Bytes}
}
