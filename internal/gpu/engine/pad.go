package engine

import (
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu/work"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A pad is host memory of a rank through which data passes to and from other hosts. It is pinned
// here because the rank's own context may be locked. It serves one job at a time.
type pad struct {
	work.Pinned
	owner   *member
	job     job
	busy    bool // the job is in flight
	dropped bool
}

// pin and unpin ignore a member that has left.
func (m *member) pin(key uint32, fd, nbytes int) {
	if m == nil {
		return
	}
	memory, err := shm.Map(fd, nbytes)
	if err == nil {
		cur := m.client.device.Context.Enter()
		if err = cur.RegisterHost(memory); err != nil {
			shm.Unmap(memory)
		}
		cur.Exit()
	}
	if err != nil {
		m.client.report(m.id, &fault.DeviceError{
			Problem: "the GPU engine could not pin host memory for a call between hosts", Err: err,
			Remedy: "leave the host more free memory, or have fewer transfers under way at once",
		})
		return
	}
	m.unpin(key)
	m.pads[key] = &pad{Pinned: work.Pinned{Bytes: memory}, owner: m}
}

func (m *member) unpin(key uint32) {
	if m == nil || m.pads[key] == nil {
		return
	}
	p := m.pads[key]
	delete(m.pads, key)
	if p.dropped = true; !p.busy {
		p.free()
	}
}

func (p *pad) free() {
	cur := p.owner.client.device.Context.Enter()
	_ = cur.UnregisterHost(p.Bytes)
	cur.Exit()
	shm.Unmap(p.Bytes)
}
