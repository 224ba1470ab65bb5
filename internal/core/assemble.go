package core

import (
	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/host"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/span"
)

// assemble takes over a party and, if that spans hosts, its endpoint.
func assemble(party *bootstrap.Party, endpoint *span.Endpoint, inherited heritage, cfg Config) (*Comm, error) {
	c := &Comm{cfg: cfg, party: party, heritage: inherited, gone: make(chan struct{}), unused: make(chan struct{}, 1)}
	c.roster = roster.New(party.Segment, roster.Config{
		Comm: party.ID, Generation: c.generation, Rank: party.Rank, Global: c.global, Local: party.Local,
		Timeout: cfg.Timeout, WarnAfter: cfg.WarnAfter, Log: cfg.Log, Crowding: c.crowding, Lenient: cfg.Lenient,
	})
	mem := party.Segment[roster.Bytes(c.Size(), len(party.Local)):]
	onGPUs := gpu.Config{Family: c.family, SharesProcess: c.sharesProcess, Layout: cfg.GPULayout, CacheSize: cfg.CacheSize, Embedding: cfg.Embedding}
	if c.roster.Spans() {
		var err error
		c.span, err = span.New(endpoint, mem, c.roster, span.Config{Settings: cfg.Settings, HostOf: party.HostOf, Cards: party.Cards, Key: party.Key})
		if err != nil {
			endpoint.Close()
			party.Close()
			return nil, err
		}
		c.transfers, onGPUs.Span = c.span.Transfers(), c.span
	} else {
		engine := host.New(mem, c.roster, simd.Select(cfg.SIMD), cfg.SingleCopy, nil)
		c.collectives, c.transfers = engine.Collectives, engine.Transfers
		onGPUs.OneProcess = countProcesses(party, party.Local, c.global, cfg) == 1
	}
	c.gpu = gpu.NewMember(c.roster, onGPUs)
	party.Watch(func(rank int) {
		if c.roster.Depart(rank, roster.Died); c.span != nil && c.roster.Presence(rank) == roster.Died {
			c.span.ReportDeath(rank)
		}
	})
	return c, nil
}
