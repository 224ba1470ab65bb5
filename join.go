package tutti

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/settings"
)

// An ID lets ranks find each other without a launcher. One party makes it with [NewID] and carries
// it to every rank by any means. It serves for one communicator, and for its replacements: see [Comm.Grow].
type ID [128]byte

// NewID returns a fresh ID.
func NewID() ID { return ID(bootstrap.NewID()) }

// A Store is a key-value store that all ranks can reach.
type Store interface {
	Set(ctx context.Context, key string, value []byte) error
	// Get waits until the key has been set, or ctx ends.
	Get(ctx context.Context, key string) ([]byte, error)
}

// An Option changes how a rank joins. Options take precedence over TUTTI_* variables, and
// communicators that are split off inherit them.
type Option struct {
	apply func(*options)
}

type options struct {
	core.Config
	meeting *bootstrap.Meeting
}

// WithID joins as the given rank of size ranks that hold the same id.
func WithID(id ID, rank, size int) Option {
	return Option{func(o *options) { o.meeting = new(bootstrap.FromID(bootstrap.ID(id), rank, size)) }}
}

// WithStore joins as the given rank of size ranks that share a store. Each communicator needs an
// empty store, or one that adds a prefix of its own to the keys.
func WithStore(store Store, rank, size int) Option {
	return Option{func(o *options) { o.meeting = new(bootstrap.FromStore(store, rank, size)) }}
}

// WithTimeout sets how long a call waits for other ranks when its context has no deadline.
// The default is 10 minutes; 0 waits for ever.
func WithTimeout(d time.Duration) Option { return Option{func(o *options) { o.Timeout = max(d, 0) }} }

// WithWarnAfter sets how long a call waits before a warning names who is awaited.
// The default is 10 seconds; 0 never warns.
func WithWarnAfter(d time.Duration) Option {
	return Option{func(o *options) { o.WarnAfter = max(d, 0) }}
}

// WithLogger sends warnings to log rather than to [slog.Default].
func WithLogger(log *slog.Logger) Option { return Option{func(o *options) { o.Log = log }} }

// Join waits for all ranks of the job and returns this rank's end of their communicator.
// Without [WithID] or [WithStore] it reads the variables of `tutti run`, torchrun, srun, mpirun or
// a Kubernetes Indexed Job; without those it makes a world of one. ctx governs only the joining.
func Join(ctx context.Context, opts ...Option) (*Comm, error) {
	var o options
	var err error
	if o.Settings, err = settings.FromEnvironment(); err != nil {
		return nil, err
	}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&o)
		}
	}
	if o.Log == nil {
		o.Log = slog.Default()
	}
	if o.meeting == nil {
		o.meeting = new(bootstrap.Meeting)
		if *o.meeting, err = bootstrap.FromEnvironment(o.Settings); err != nil {
			return nil, err
		}
	}
	return wrap(core.Join(ctx, *o.meeting, o.Config))
}

// Spawn runs size ranks as goroutines, waits for them all, and returns the first error.
// A rank's communicator is closed when its function returns nil and aborted otherwise, so the
// failure of one rank ends the calls of the others.
func Spawn(ctx context.Context, size int, rank func(ctx context.Context, comm *Comm) error, opts ...Option) error {
	if size < 1 || size > bootstrap.MaxRanks {
		return &fault.ArgumentError{
			Op: "Spawn", Problem: fmt.Sprintf("a communicator cannot have %d ranks", size),
			Remedy: fmt.Sprintf("ask for 1 to %d", bootstrap.MaxRanks),
		}
	}
	var (
		ranks sync.WaitGroup
		once  sync.Once
		first error
	)
	failed := func(err error) bool {
		if err != nil {
			once.Do(func() { first = err })
		}
		return err != nil
	}
	id := NewID()
	for i := range size {
		ranks.Go(func() {
			comm, err := Join(ctx, append(opts[:len(opts):len(opts)], WithID(id, i, size))...)
			if failed(err) {
				return
			}
			defer comm.Abort() // does nothing after Close
			if !failed(rank(ctx, comm)) {
				failed(comm.Close())
			}
		})
	}
	ranks.Wait()
	return first
}
