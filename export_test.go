package tutti

import (
	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/gpu"
)

// WithProcesses makes goroutine ranks count as the given processes in GPU calls.
func WithProcesses(processOf func(rank int) int) Option {
	return Option{func(o *options) { o.ProcessOf = processOf }}
}

// WithHostID, WithAlgorithm and WithTransport stand for their variables, like the next two.
func WithHostID(id string) Option      { return Option{func(o *options) { o.HostID = id }} }
func WithAlgorithm(name string) Option { return Option{func(o *options) { o.Algorithm = name }} }
func WithTransport(name string) Option { return Option{func(o *options) { o.Transport = name }} }

// WithGPULayout and WithCacheSize stand for their variables, which parallel tests cannot set.
func WithGPULayout(layout string) Option { return Option{func(o *options) { o.GPULayout = layout }} }
func WithCacheSize(n int) Option         { return Option{func(o *options) { o.CacheSize = n }} }

// Inner returns what a Device wraps.
func (d *Device) Inner() *gpu.Device { return d.inner() }
func (s *Stream) Inner() *gpu.Stream { return s.inner() }

// WithDeadlock, WithDumps and WithDebug stand for their variables too.
func WithDeadlock(mode string) Option { return Option{func(o *options) { o.Deadlock = mode }} }
func WithDumps(folder string) Option {
	return Option{func(o *options) { o.Dumps = dump.Shelf(folder) }}
}
func WithDebug(subsystems string) Option {
	return Option{func(o *options) { _, _ = o.Debug.SetLevel("info", ""), o.Debug.SetSubsystems(subsystems, "") }}
}
