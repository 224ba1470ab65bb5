package capi

import (
	"sync"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu"
)

// PerThreadStream is cudaStreamPerThread, which means another stream on every thread.
const PerThreadStream = 2

// Streams remembers the streams of a communicator's calls, to spare each call a look at its own.
type Streams struct {
	mu    sync.Mutex
	known map[streamKey]*gpu.Stream
}

type streamKey struct {
	device *gpu.Device
	handle uintptr
}

// Get returns the stream that a cudaStream_t of d names.
func (s *Streams) Get(d *gpu.Device, handle uintptr) (*gpu.Stream, error) {
	const limit = 1024 // nobody says when a stream is destroyed
	s.mu.Lock()
	defer s.mu.Unlock()
	if stream := s.known[streamKey{d, handle}]; stream != nil {
		return stream, nil
	}
	stream, err := d.WrapStream(cuda.Stream(handle))
	if err != nil {
		return nil, err
	}
	if s.known == nil || len(s.known) == limit {
		s.known = map[streamKey]*gpu.Stream{}
	}
	s.known[streamKey{d, handle}] = stream
	return stream, nil
}
