package gpu

import (
	"slices"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/regcache"
)

// An exporter is the registration cache's way to an engine.
type exporter struct{ *client }

func (e exporter) Locate(addr uint64) (regcache.Segment, bool) { return e.device.SegmentAt(addr) }

func (e exporter) Register(key uint64, segments []regcache.Segment) error {
	cur := e.device.context.Enter()
	defer cur.Exit()
	return failed("sharing a buffer with the GPU engine", cur.Relaxed(func() error {
		base := cuda.Ptr(segments[0].Base)
		a, err := cur.Describe(base)
		if err != nil {
			return err
		}
		if a.Kind == cuda.Shareable {
			return e.exportPieces(cur, key, segments)
		}
		handle, err := cur.ExportIPC(base)
		if err == nil {
			e.send(wire.Message{Kind: wire.Register, Key: key, Handle: handle})
		}
		return err
	}))
}

func (e exporter) exportPieces(cur cuda.Current, key uint64, segments []regcache.Segment) error {
	left := len(segments)
	for chunk := range slices.Chunk(segments, wire.MaxDescriptors) {
		left -= len(chunk)
		m := wire.Message{Kind: wire.Register, Key: key, More: left > 0}
		var fds []int
		for _, s := range chunk {
			fd, err := cur.ExportPiece(cuda.Ptr(s.Base))
			if err != nil {
				wire.CloseAll(fds)
				e.Deregister(key)
				return err
			}
			fds, m.Pieces = append(fds, fd), append(m.Pieces, s.Size)
		}
		e.send(m, fds...)
		wire.CloseAll(fds)
	}
	return nil
}

func (e exporter) Deregister(key uint64) {
	e.send(wire.Message{Kind: wire.Deregister, Key: key})
	e.dirty.Store(true)
}
