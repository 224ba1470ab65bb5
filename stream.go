package tutti

import (
	"context"

	"github.com/tutti/tutti/internal/gpu"
)

// A Stream is a CUDA stream: work queued on it runs in order.
type Stream gpu.Stream

func (s *Stream) inner() *gpu.Stream { return (*gpu.Stream)(s) }

// Handle returns the cudaStream_t, for launching kernels with other libraries.
func (s *Stream) Handle() uintptr {
	s.inner().Show()
	return uintptr(s.inner().Handle())
}

// Copy queues a copy between buffers of the same type and length. If one is on the host, Copy
// returns when that memory is free again, and cannot be captured in a graph.
func (s *Stream) Copy(dst, src Buffer) error { return s.inner().Copy(dst.buffer, src.buffer) }

// Fill queues setting every byte of a GPU buffer to value.
func (s *Stream) Fill(dst Buffer, value byte) error { return s.inner().Fill(dst.buffer, value) }

// After makes later work on s wait for the work that is now queued on other.
func (s *Stream) After(other *Stream) error { return s.inner().After(other.inner()) }

// Sync waits for all work on the stream. If a communicator gave up a call that was queued there,
// it returns that failure, and the call's destinations hold nothing of use. If ctx ends first, the
// work stays queued.
func (s *Stream) Sync(ctx context.Context) error { return s.inner().Sync(ctx) }

// Close frees the stream once its work has finished. A wrapped stream is left to its owner.
func (s *Stream) Close() error { return s.inner().Close() }

// Capture records in a graph, rather than runs, the work that f queues on the stream.
// If one rank captures a call, the other ranks of that call must capture it too.
func (s *Stream) Capture(f func() error) (*Graph, error) {
	g, err := s.inner().Capture(f)
	return (*Graph)(g), err
}

// A Graph is work that [Stream.Capture] recorded. Its buffers and communicators must outlive it.
type Graph gpu.Graph

// Launch queues the work on a stream. Each launch makes the captured calls anew, so all their ranks
// must launch their graphs equally often and in the same order.
func (g *Graph) Launch(ctx context.Context, s *Stream) error {
	return (*gpu.Graph)(g).Launch(ctx, s.inner())
}

// Close frees the graph once its launches have finished.
func (g *Graph) Close() error { return (*gpu.Graph)(g).Close() }
