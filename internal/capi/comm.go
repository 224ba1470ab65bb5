package capi

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"structs"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
)

// Options is tutti_options.
type Options struct {
	_                            structs.HostLayout
	ID                           *bootstrap.ID
	Rank, Size                   int32
	TimeoutMillis                int64
	Interrupt, InterruptArgument uintptr
	CountThreads                 uintptr
	Reserved                     [7]uint64
}

type comm struct {
	*core.Comm
	interrupt Interrupt
	device    atomic.Pointer[gpu.Device] // of the latest call on one
	streams   Streams
}

// Refuse returns the error for a bad argument.
func Refuse(op, remedy, format string, args ...any) error {
	return &fault.ArgumentError{Op: op, Problem: fmt.Sprintf(format, args...), Remedy: remedy}
}

// RefuseNull returns the error for a pointer that is needed and missing.
func RefuseNull(op, what string) error { return Refuse(op, "", "%s is NULL", what) }

func refuseReserved(op string) error {
	return Refuse(op, "start from a zeroed structure, or use a newer library", "a reserved field is not zero")
}

func (l *Library) comm(op string, handle uintptr) (*comm, error) {
	if c := l.comms.Get(handle); c != nil {
		return c, nil
	}
	if handle == 0 {
		return nil, RefuseNull(op, "the communicator")
	}
	return nil, fault.ErrClosed
}

// Join is tutti_join.
func (l *Library) Join(o Options, interrupt Interrupt) (handle uintptr, err error) {
	cfg, err := l.Config()
	if err != nil {
		return 0, err
	}
	if o.TimeoutMillis != 0 {
		cfg.Timeout = max(millis(o.TimeoutMillis), 0)
	}
	var meeting bootstrap.Meeting
	switch {
	case o.Reserved != [len(o.Reserved)]uint64{}:
		err = refuseReserved("join")
	case o.ID != nil:
		meeting = bootstrap.FromID(*o.ID, int(o.Rank), int(o.Size))
	case o.Rank != 0 || o.Size != 0:
		err = Refuse("join", "give an id too, or leave them to the launcher", "a rank and size were given without an id")
	default:
		meeting, err = bootstrap.FromEnvironment(cfg.Settings)
	}
	if err != nil {
		return 0, err
	}
	return l.add(interrupt, func(ctx context.Context) (*core.Comm, error) { return core.Join(ctx, meeting, cfg) })
}

// millis converts without overflow, so that a huge limit stays one.
func millis(n int64) time.Duration {
	const century = 100 * 365 * 24 * 3600 * 1000
	return time.Duration(min(max(n, -1), century)) * time.Millisecond
}

func (l *Library) add(interrupt Interrupt, join func(context.Context) (*core.Comm, error)) (uintptr, error) {
	c := &comm{interrupt: interrupt}
	err := interrupt.run(func(ctx context.Context) (err error) {
		c.Comm, err = join(ctx)
		return err
	})
	if c.Comm == nil {
		return 0, err
	}
	return l.comms.Add(c), nil
}

// Split is tutti_split.
func (l *Library) Split(handle uintptr, color, key int) (child uintptr, err error) {
	c, err := l.comm("split", handle)
	if err != nil {
		return 0, err
	}
	return l.add(c.interrupt, func(ctx context.Context) (*core.Comm, error) { return c.Split(ctx, color, key) })
}

// Place is tutti_rank and tutti_size.
func (l *Library) Place(handle uintptr) (rank, size int, err error) {
	c, err := l.comm("", handle)
	if err != nil {
		return 0, 0, err
	}
	return c.Rank(), c.Size(), nil
}

// Check is tutti_check.
func (l *Library) Check(handle uintptr) error {
	c, err := l.comm("check", handle)
	if err != nil {
		return err
	}
	return c.Err()
}

// Dump is tutti_dump.
func (l *Library) Dump(handle uintptr, path string) error {
	c, err := l.comm("dump", handle)
	if err != nil {
		return err
	}
	var text bytes.Buffer
	if err := c.Dump(&text); err != nil {
		return err
	}
	if err := os.WriteFile(path, text.Bytes(), 0o600); err != nil {
		return fmt.Errorf("tutti: dump: %w", err)
	}
	return nil
}

// CalledFrom notes a thread that makes calls on a communicator. A bad handle is left for the call to refuse.
func (l *Library) CalledFrom(handle, thread uintptr) {
	if c := l.comms.Get(handle); c != nil {
		c.CalledFrom(thread)
	}
}

// CountThreadsWith takes the option count_threads, for a communicator that has just joined.
func (l *Library) CountThreadsWith(handle uintptr, count func() int) {
	if c := l.comms.Get(handle); c != nil {
		c.CountThreadsWith(count)
	}
}

// Sync is tutti_sync.
func (l *Library) Sync(handle, stream uintptr) error {
	c, err := l.comm("sync", handle)
	if err != nil {
		return err
	}
	if d := c.device.Load(); d != nil {
		s, err := c.streams.Get(d, stream)
		if err != nil {
			return err
		}
		if err := s.Sync(new(c.interrupt.polled())); err != nil {
			return err
		}
	}
	return c.Err() // a graph's calls are unknown to the stream that it was launched on
}

// Close is tutti_close. The handle lasts until the end, so that another thread can abort.
func (l *Library) Close(handle uintptr) error {
	c, err := l.comm("close", handle)
	if handle == 0 {
		return nil
	} else if err != nil {
		return err
	}
	defer l.comms.Take(handle)
	return c.Close()
}

// Abort is tutti_abort.
func (l *Library) Abort(handle uintptr) error {
	c := l.comms.Take(handle)
	if c != nil {
		c.Abort()
	} else if handle != 0 {
		return fault.ErrClosed
	}
	return nil
}
