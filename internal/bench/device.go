package bench

import (
	"context"

	"github.com/tutti/tutti"
)

// A device is where one rank keeps its buffers and makes its calls.
type device interface {
	name() string
	// handle returns the GPU, or nil for the host.
	handle() *tutti.Device
	// order returns the view of comm whose calls run on the device.
	order(comm *tutti.Comm) *tutti.Comm
	// allocate returns memory that lasts until close.
	allocate(nbytes int) (memory, error)
	// copy copies in the order of the calls, within the device or to or from the host.
	copy(dst, src tutti.Buffer) error
	// repeat passes use a batch: a function that makes call n times and waits for the results.
	repeat(ctx context.Context, call func() error, n int, use func(batch func() error) error) error
	// sync waits for all calls and copies.
	sync(ctx context.Context) error
	close() error
}

// A memory presents itself as elements of any type.
type memory func(t tutti.Type) (tutti.Buffer, error)

// host is the CPU, with ordinary Go slices.
type host struct{}

func (host) name() string                       { return "CPU" }
func (host) handle() *tutti.Device              { return nil }
func (host) order(comm *tutti.Comm) *tutti.Comm { return comm }
func (host) copy(dst, src tutti.Buffer) error   { return tutti.Copy(dst, src) }
func (host) sync(context.Context) error         { return nil }
func (host) close() error                       { return nil }

func (host) allocate(nbytes int) (memory, error) {
	const alignment = 4096
	spare := make([]byte, nbytes+alignment)
	aligned := spare[-tutti.Host(spare).Pointer()%alignment:][:nbytes]
	return func(t tutti.Type) (tutti.Buffer, error) { return tutti.HostBytes(aligned, t) }, nil
}

func (host) repeat(_ context.Context, call func() error, n int, use func(batch func() error) error) error {
	return use(func() error { return times(n, call) })
}

func times(n int, call func() error) error {
	for range n {
		if err := call(); err != nil {
			return err
		}
	}
	return nil
}
