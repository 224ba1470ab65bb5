package core

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/simd"
)

// Duplicate returns a communicator of the same ranks for a feature's own calls, with sharedBytes of
// FeatureMemory for each rank. That is a multiple of the page size, and the same on all ranks.
func (c *Comm) Duplicate(ctx context.Context, sharedBytes int) (*Comm, error) {
	cfg := c.cfg
	cfg.FeatureBytes = sharedBytes
	return c.SplitWith(ctx, 0, c.Rank(), cfg)
}

// FeatureMemory returns the shared memory of a rank on this host. It starts zeroed, and is unmapped
// when the communicator is closed or aborted.
func (c *Comm) FeatureMemory(rank int) []byte {
	segment, local, each := c.party.Segment, c.party.Local, c.cfg.FeatureBytes
	return segment[len(segment)-(len(local)-slices.Index(local, rank))*each:][:each]
}

// Kernels returns the CPU kernels that the settings allow.
func (c *Comm) Kernels() *simd.Kernels { return c.kernels }

// Log returns the logger for warnings.
func (c *Comm) Log() *slog.Logger { return c.cfg.Log }

// HostOf returns the number of each rank's host, counting from 0. The caller must not change it.
func (c *Comm) HostOf() []int { return c.party.HostOf }

// GlobalRanks returns each rank's global rank. The caller must not change it.
func (c *Comm) GlobalRanks() []int { return c.roster.Global }

// Fail ends the communicator on every rank, for a feature that cannot finish what it has begun.
// It returns the first failure.
func (c *Comm) Fail(err error) error {
	if first := c.enter(); first != nil {
		return cmp.Or(err, first)
	}
	return c.leave(c.roster.Raise(err))
}

// Failed reports whether the communicator has failed or been aborted, even if it has been closed since.
func (c *Comm) Failed() bool {
	err := c.Err()
	return err != nil && (!errors.Is(err, fault.ErrClosed) || c.failed.Load())
}

// Await waits for a stream that holds the communicator's calls, and returns queued if that is an error.
// As with a call that has no stream, the end of ctx fails the communicator, and the buffers are then free.
func (c *Comm) Await(ctx context.Context, stream *gpu.Stream, queued error) error {
	err := stream.Wait(ctx)
	if err != nil && ctx.Err() != nil {
		err = c.Fail(err)
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeWait)
		defer cancel()
		_ = stream.Wait(limited)
	}
	return cmp.Or(queued, err)
}
