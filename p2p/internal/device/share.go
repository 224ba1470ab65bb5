package device

import (
	"errors"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/regcache"
	"github.com/tutti/tutti/internal/transport/shm"
	"github.com/tutti/tutti/p2p/internal/blocks"
)

// A Share lets another process map some allocations: by a handle, or by a descriptor for each piece.
type Share struct {
	Handle cuda.IPCHandle
	Pieces []uint64 // their sizes
}

// Export returns the share of adjacent segments, and its descriptors, which the caller closes.
func (g *GPU) Export(kind cuda.MemoryKind, segments []regcache.Segment) (s Share, fds []int, err error) {
	err = g.do("sharing GPU memory", func(cur cuda.Current) (err error) {
		if kind == cuda.Legacy {
			s.Handle, err = cur.ExportIPC(cuda.Ptr(segments[0].Base))
			return err
		}
		for _, segment := range segments {
			fd, err := cur.ExportPiece(cuda.Ptr(segment.Base))
			if err != nil {
				wire.CloseAll(fds)
				fds = nil
				return err
			}
			fds, s.Pieces = append(fds, fd), append(s.Pieces, segment.Size)
		}
		return nil
	})
	return s, fds, err
}

// Import maps a share, and leaves its descriptors open. unmap waits for all work in the context.
func (g *GPU) Import(s Share, fds []int) (address uint64, unmap func(), err error) {
	if len(fds) != len(s.Pieces) {
		return 0, nil, errors.New("its pieces came without their descriptors")
	}
	pieces := make([]cuda.Piece, len(fds))
	for i, fd := range fds {
		pieces[i] = cuda.Piece{FD: fd, Size: s.Pieces[i]}
	}
	var base cuda.Ptr
	if err := g.do("", func(cur cuda.Current) (err error) {
		if len(pieces) == 0 {
			base, err = cur.OpenIPC(s.Handle)
		} else {
			base, err = cur.MapPieces(pieces)
		}
		return err
	}); err != nil {
		return 0, nil, errors.Unwrap(err)
	}
	return uint64(base), func() {
		_ = g.do("", func(cur cuda.Current) error {
			if len(pieces) == 0 {
				return cur.CloseIPC(base)
			}
			return cur.FreeVirtual(base)
		})
	}, nil
}

// Pin lets the GPU address mapped host memory, and returns where.
func (g *GPU) Pin(memory []byte) (address uint64, err error) {
	err = g.do("pinning host memory", func(cur cuda.Current) error {
		if err := cur.RegisterHost(memory); err != nil {
			return err
		}
		p, err := cur.HostAddress(blocks.Pointer(shm.AddressOf(memory)))
		if address = uint64(p); err != nil {
			err = errors.Join(err, cur.UnregisterHost(memory))
		}
		return err
	})
	return address, err
}

// Unpin undoes Pin. It waits for all work in the context.
func (g *GPU) Unpin(memory []byte) {
	_ = g.do("", func(cur cuda.Current) error { return cur.UnregisterHost(memory) })
}
