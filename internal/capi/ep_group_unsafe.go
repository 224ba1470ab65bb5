package capi

import (
	"context"
	"errors"
	"structs"
	"unsafe"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
)

// EPFault is tutti_ep_fault.
type EPFault struct {
	_                                       structs.HostLayout
	Rank, Token, Choice, Expert, Rows, Zone int64
	Reserved                                [2]int64
}

type epGroup struct {
	inUse sole
	*ep.Group
	translator             // its communicator is the parent, which may have been closed
	device     *gpu.Device // nil on the host
	ranks      int
	masking    bool
	streams    Streams // its own, so that a sync of the parent takes none of the group's faults
	handles    map[int32]*ep.Handle
	thread     uintptr // of the latest call
	step       epStep
	ctx        polled
	latest     error
}

// EPCreate is tutti_ep_create.
func (l *Library) EPCreate(handle uintptr, c *EPConfig, device int) (group uintptr, err error) {
	parent, err := l.comm("ep.NewGroup", handle)
	if err != nil {
		return 0, err
	}
	config, err := c.translate()
	g := &epGroup{translator: translator{library: l, comm: parent}, ranks: parent.Size(), masking: config.Masking, handles: map[int32]*ep.Handle{}}
	if err == nil && device != OnHost {
		g.device, err = l.Device(device)
	}
	if err != nil {
		parent.Refuse(&call.Call{Kind: call.AllGather}, err)
		return 0, err
	}
	err = parent.interrupt.run(func(ctx context.Context) (err error) {
		g.Group, err = ep.NewGroup(ctx, core.Wrap(parent.Comm).(*tutti.Comm), (*tutti.Device)(g.device), config)
		return err
	})
	if err != nil {
		return 0, err
	}
	return l.groups.Add(g), nil
}

// withGroup gives f the sole use of a group, and keeps its error for EPLastFault.
func (l *Library) withGroup(handle uintptr, f func(*epGroup) error) error {
	g := l.groups.Get(handle)
	switch {
	case handle == 0:
		return RefuseNull("ep", "the group")
	case g == nil:
		return fault.ErrClosed
	}
	if err := g.inUse.acquire("ep", "group"); err != nil {
		return err
	}
	defer g.inUse.Unlock()
	err := f(g)
	if err != nil {
		g.latest = err
	}
	return err
}

// EPClose is tutti_ep_close and tutti_ep_abort.
func (l *Library) EPClose(handle uintptr, abort bool) error {
	return l.withGroup(handle, func(g *epGroup) error {
		if l.groups.Take(handle); abort {
			g.Abort()
			return nil
		}
		return g.Close()
	})
}

// EPCheck is tutti_ep_check.
func (l *Library) EPCheck(handle uintptr) error { return l.withGroup(handle, (*epGroup).Err) }

// EPRefuse is tutti_ep_refuse.
func (l *Library) EPRefuse(handle uintptr, reason string) error {
	return l.withGroup(handle, func(g *epGroup) error {
		g.Refuse(errors.New(reason))
		return nil
	})
}

// EPLastFault is tutti_ep_last_fault.
func (l *Library) EPLastFault(handle uintptr, f *EPFault) error {
	return l.withGroup(handle, func(g *epGroup) error {
		*f = EPFault{Rank: -1, Token: -1, Choice: -1, Expert: -1, Rows: -1, Zone: -1}
		if e, ok := errors.AsType[*ep.ExpertError](g.latest); ok {
			f.Rank, f.Token, f.Choice, f.Expert = int64(e.Rank), int64(e.Token), int64(e.Choice), e.Expert
		} else if e, ok := errors.AsType[*ep.CapacityError](g.latest); ok {
			f.Rank, f.Rows, f.Zone = int64(e.Rank), int64(e.Rows), int64(e.Zone)
		} else if e, ok := errors.AsType[*fault.PeerError](g.latest); ok {
			f.Rank = int64(e.Peer)
		}
		return nil
	})
}

// EPLoad is tutti_ep_load.
func (l *Library) EPLoad(handle uintptr, tokens *int64, count uint64) error {
	return l.withGroup(handle, func(g *epGroup) error {
		load, err := g.Load()
		if err != nil {
			return err
		}
		if count != uint64(len(load)) {
			return Refuse("load", "pass one element for each", "the count is %d, but there are %d experts", count, len(load))
		}
		copy(unsafe.Slice(tokens, count), load)
		return nil
	})
}

// EPMasked is tutti_ep_masked.
func (l *Library) EPMasked(handle uintptr, masked *bool, count uint64) error {
	return l.withGroup(handle, func(g *epGroup) error {
		if count != uint64(g.ranks) {
			return Refuse("masked", "pass one element for each", "the count is %d, but there are %d ranks", count, g.ranks)
		}
		flags := unsafe.Slice(masked, count)
		clear(flags)
		for _, rank := range g.Masked() {
			flags[rank] = true
		}
		return nil
	})
}
