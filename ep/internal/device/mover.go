// Package device moves tokens in GPU memory.
//
// An island is ranks whose buffers one launch reaches. If there is only one, a step is a single
// operation of the engine, whose kernels read each token once and write each row once. Otherwise all
// ranks get all sheets, and each round has a launch for the ranks' own tokens, transfers between the
// islands, and a launch for the relayed tokens. The host never learns the routing, so the number of
// rounds is that of MaxTokens, and a transfer between hosts reads its length from the GPU.
package device

import (
	"context"

	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/gpu/work"
)

// A Mover is one rank's end. It queues one step at a time.
type Mover struct {
	*routing.Geometry
	*routing.Topology
	layout       routing.Layout
	gathered     bool
	device       *gpu.Device
	comm         *core.Comm
	state, boxes call.Buffer
	operations   map[launch]*work.Operation

	// Scratch.
	header    routing.Header
	dsts      [ownBuffers + outputs]call.Buffer
	srcs      [inputs]call.Buffer
	sheets    []call.Buffer
	transfers core.Group
}

// A launch says which kernels an operation has.
type launch struct {
	purpose                     call.Purpose
	count, place, move, relayed bool
}

// New returns a mover that must be connected. With masking, a rank's sheet must outlive it.
func New(d *gpu.Device, g *routing.Geometry, masking bool) *Mover {
	return &Mover{
		Geometry: g, layout: g.Layout(), gathered: masking || g.Islands > 1, device: d,
		operations: map[launch]*work.Operation{}, sheets: make([]call.Buffer, g.Ranks),
	}
}

// TableWords returns the length of a table.
func (m *Mover) TableWords() int {
	if m.gathered {
		return m.layout.Sheets + m.Ranks*m.layout.SheetWords
	}
	return m.layout.Sheets + m.layout.SheetWords
}

// Run queues a step on a stream.
func (m *Mover) Run(ctx context.Context, stream *gpu.Stream, s *routing.Step) error {
	if !m.gathered {
		return m.launch(ctx, stream, s, 0, launch{count: s.Routes, place: s.Routes, move: s.Purpose != call.Route})
	}
	// Only a call among all hosts can tell that they make the same step.
	barrier := s.Barrier()
	if err := m.comm.Do(ctx, stream, &barrier); err != nil {
		return err
	}
	if err := m.runGathered(ctx, stream, s); err != nil {
		return m.comm.Fail(err)
	}
	return nil
}

func (m *Mover) runGathered(ctx context.Context, stream *gpu.Stream, s *routing.Step) (err error) {
	run := func(round int, l launch) {
		if err == nil {
			err = m.launch(ctx, stream, s, round, l)
		}
	}
	if s.Routes {
		if run(0, launch{count: true}); err == nil {
			share := m.ShareSheets(&m.layout, s.Table, m.sheets)
			err = m.comm.Do(ctx, stream, &share)
		}
		run(0, launch{place: true})
	}
	combines := routing.Combines(s.Purpose)
	for round := 0; err == nil && s.Purpose != call.Route && round < m.Rounds(m.MaxTokens); round++ {
		if run(round, launch{move: true, relayed: combines}); err == nil {
			err = m.exchange(ctx, stream, s, round)
		}
		run(round, launch{move: true, relayed: !combines})
	}
	return err
}

func (m *Mover) launch(ctx context.Context, stream *gpu.Stream, s *routing.Step, round int, l launch) error {
	if l.purpose = s.Purpose; l.relayed && len(m.Mates) == m.Ranks {
		return nil
	}
	in, out := s.Lists()
	m.dsts[0], m.dsts[1], m.dsts[2] = s.Table, m.state, m.boxes
	for i, b := range out {
		m.dsts[ownBuffers+i] = *b
	}
	for i, b := range in {
		m.srcs[i] = *b
	}
	return m.comm.Do(ctx, stream, &call.Call{
		Kind: call.Custom, Operation: m.operation(l), Purpose: s.Purpose, Routing: s.Routing,
		Tag: m.IslandOf[m.Rank], Scalar: scalarOf(s.Tokens, round, m.Rank), Dsts: m.dsts[:], Srcs: m.srcs[:],
	})
}

func (m *Mover) operation(l launch) *work.Operation {
	if op := m.operations[l]; op != nil {
		return op
	}
	var kernels []work.Kernel
	if l.count {
		kernels = append(kernels, counting(m.Geometry))
	}
	if l.place {
		kernels = append(kernels, placing)
	}
	if l.move {
		kernels = append(kernels, moving(m.Geometry, l.purpose, l.relayed))
	}
	m.operations[l] = define(paramsOf(m.Geometry, l.purpose, m.gathered, l.relayed), false, kernels...)
	return m.operations[l]
}

// exchange moves a round's parcels between islands. Within a host a box travels whole.
func (m *Mover) exchange(ctx context.Context, stream *gpu.Stream, s *routing.Step, round int) error {
	parcelBytes, hostOf := parcelOf(m.Geometry, s.Purpose).Bytes, m.comm.HostOf()
	m.transfers.Reset()
	m.Legs(routing.Combines(s.Purpose), func(l routing.Leg) {
		transfer := m.Transfer(l, m.boxes.Slice(l.Box*m.BoxBytes(), l.Box*m.BoxBytes()+m.Chunk*parcelBytes))
		if hostOf[transfer.Peer] != hostOf[m.comm.Rank()] {
			length := m.layout.Sheets + l.Sender*m.layout.SheetWords + m.layout.Lengths + round*m.Islands + l.Island
			transfer.ScalarAt, transfer.ScalarType, transfer.Scalar = s.Table.Slice(length, length+1).Addr, dtype.Uint32, uint64(parcelBytes)
		}
		m.transfers.Add(m.comm, stream, &transfer)
	})
	return m.transfers.Run(ctx)
}
