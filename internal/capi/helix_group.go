package capi

import (
	"context"
	"errors"
	"structs"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/fault"
)

// HelixConfig is tutti_helix_config. Its constants have the values of package helix's.
type HelixConfig struct {
	_                                                               structs.HostLayout
	Heads, KVHeads, HeadSize, Latent, PageTokens, MaxBatch, Threads int
	Scale                                                           float32
	Type, HeadMajor, Medium                                         uint8
	Reserved                                                        [65]uint8
}

// HelixFault is tutti_helix_fault.
type HelixFault struct {
	_                                   structs.HostLayout
	Rank, Sequence, Length, Entry, Page int
	Reserved                            [3]int64
}

// A helixGroup has streams of its own, so that a sync of the communicator takes none of its faults.
type helixGroup struct {
	member
	*helix.Group

	inUse  sole
	ctx    polled
	latest error
}

func (c *HelixConfig) translate() (helix.Config, error) {
	if c.Reserved != [len(c.Reserved)]uint8{} {
		return helix.Config{}, refuseReserved("helix.Config")
	}
	return helix.Config{
		Heads: c.Heads, KVHeads: c.KVHeads, HeadSize: c.HeadSize, Latent: c.Latent, Scale: c.Scale, Type: tutti.Type(c.Type),
		PageTokens: c.PageTokens, HeadMajor: c.HeadMajor != 0, MaxBatch: c.MaxBatch, Medium: helix.Medium(c.Medium), Threads: c.Threads,
	}, nil
}

// HelixCreate is tutti_helix_create.
func (l *Library) HelixCreate(comm uintptr, c *HelixConfig, device int) (uintptr, error) {
	g := new(helixGroup)
	config, err := c.translate()
	if err := g.enrol(l, "helix.NewGroup", comm, device, call.Call{Kind: call.AllGather}, err); err != nil {
		return 0, err
	}
	err = g.comm.interrupt.run(func(ctx context.Context) (err error) {
		g.Group, err = helix.NewGroup(ctx, core.Wrap(g.comm.Comm).(*tutti.Comm), (*tutti.Device)(g.device), config)
		return err
	})
	if err != nil {
		return 0, err
	}
	return l.helixGroups.Add(g), nil
}

// withHelix gives f the sole use of a group, and keeps its error for HelixLastFault.
func (l *Library) withHelix(handle uintptr, f func(*helixGroup) error) error {
	g, err := l.helixGroups.find("helix", "group", handle)
	if err == nil {
		err = g.inUse.acquire("helix", "group")
	}
	if err != nil {
		return err
	}
	defer g.inUse.Unlock()
	if err = f(g); err != nil {
		g.latest = err
	}
	return err
}

// HelixClose is tutti_helix_close.
func (l *Library) HelixClose(handle uintptr) error {
	return l.withHelix(handle, func(g *helixGroup) error {
		l.helixGroups.Take(handle)
		return g.Close()
	})
}

// HelixCheck is tutti_helix_check.
func (l *Library) HelixCheck(handle uintptr) error { return l.withHelix(handle, (*helixGroup).Err) }

// HelixAsk is for the functions that a group answers without an error.
func (l *Library) HelixAsk(handle uintptr, ask func(*helix.Group)) error {
	return l.withHelix(handle, func(g *helixGroup) error {
		ask(g.Group)
		return nil
	})
}

// HelixRefuse is tutti_helix_refuse.
func (l *Library) HelixRefuse(handle uintptr, reason string) error {
	return l.HelixAsk(handle, func(g *helix.Group) { g.Refuse(errors.New(reason)) })
}

// HelixLastFault is tutti_helix_last_fault.
func (l *Library) HelixLastFault(handle uintptr, f *HelixFault) error {
	return l.withHelix(handle, func(g *helixGroup) error {
		*f = HelixFault{Rank: -1, Sequence: -1, Length: -1, Entry: -1, Page: -1}
		if e, ok := errors.AsType[*helix.TableError](g.latest); ok {
			f.Rank, f.Sequence, f.Length, f.Entry, f.Page = e.Rank, e.Sequence, e.Length, e.Entry, e.Page
		} else if e, ok := errors.AsType[*fault.PeerError](g.latest); ok {
			f.Rank = e.Peer
		}
		return nil
	})
}
