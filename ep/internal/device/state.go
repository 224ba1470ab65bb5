package device

import (
	"cmp"
	"errors"
	"slices"

	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// A rank's state in GPU memory is a header with the first unreported fault, each expert's load as an
// int64, and then the lists that tell the kernels the topology.
func listsAt(experts int) int { return routing.HeaderWords + 2*experts }

// lists returns each rank's place, each rank's island, the numbers of outward boxes and of relayed
// ranks, and those ranks.
func lists(t *routing.Topology) []int32 {
	ranks := len(t.Peer)
	words := make([]int32, 3*ranks+2)
	for rank := range ranks {
		place := slices.Index(t.Mates, rank)
		if !t.Masked(rank) && !t.IsMate(rank) {
			place = firstBox - t.Box[t.IslandOf[rank]]
		}
		words[rank], words[ranks+rank] = int32(place), int32(t.IslandOf[rank])
	}
	words[2*ranks], words[2*ranks+1] = int32(len(t.Outward)), int32(len(t.Relayed))
	for i, sender := range t.Relayed {
		words[2*ranks+2+i] = int32(sender)
	}
	return words
}

// Connect has the mover use a communicator.
func (m *Mover) Connect(comm *core.Comm, t *routing.Topology) (err error) {
	m.comm, m.Topology = comm, t
	words, at := lists(t), listsAt(m.Experts)
	if !m.state.Given {
		if m.state, err = m.device.Alloc(dtype.Int32, at+len(words)); err != nil {
			return err
		}
		words, at = append(make([]int32, at), words...), 0
	}
	if err := gpu.Copy(m.state.Slice(at, m.state.Count), call.HostBuffer(words, dtype.Int32)); err != nil {
		return err
	}
	if nbytes := (len(t.Outward) + len(t.Relayed)) * m.BoxBytes(); m.Islands > 1 && nbytes > m.boxes.Count {
		err = m.free(&m.boxes)
		boxes, allocErr := m.device.Alloc(dtype.Uint8, nbytes)
		m.boxes, err = boxes, cmp.Or(err, allocErr)
	}
	return err
}

// TakeFault returns the first fault that kernels have met since it was last called.
func (m *Mover) TakeFault() (routing.Fault, error) {
	onHost, onGPU := call.HostBuffer(m.header[:], dtype.Int32), m.state.Slice(0, len(m.header))
	if err := gpu.Copy(onHost, onGPU); err != nil {
		return routing.Fault{}, err
	}
	fault := m.header.Fault()
	if fault.Kind == routing.NoFault {
		return fault, nil
	}
	clear(m.header[:])
	return fault, gpu.Copy(onGPU, onHost)
}

// Load reads the tokens that each expert has had.
func (m *Mover) Load(into []int64) error {
	load := m.state.Slice(routing.HeaderWords, listsAt(m.Experts))
	load.Type, load.Count = dtype.Int64, m.Experts
	return gpu.Copy(call.HostBuffer(into, dtype.Int64), load)
}

// Close frees the mover's memory.
func (m *Mover) Close() error { return errors.Join(m.free(&m.state), m.free(&m.boxes)) }

func (m *Mover) free(b *call.Buffer) (err error) {
	if b.Given {
		err = m.device.Free(*b)
	}
	*b = call.Buffer{}
	return err
}
