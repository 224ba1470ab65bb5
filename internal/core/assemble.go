package core

import (
	"fmt"
	"strconv"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/host"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/span"
)

// assemble takes over a party and, if that spans hosts, its endpoint.
func assemble(party *bootstrap.Party, endpoint *span.Endpoint, inherited heritage, cfg Config) (*Comm, error) {
	c := &Comm{party: party, heritage: inherited, kernels: simd.Select(cfg.SIMD), gone: make(chan struct{}), unused: make(chan struct{}, 1)}
	if err := c.identify(&cfg); err != nil {
		endpoint.Close()
		party.Close()
		return nil, err
	}
	c.roster = roster.New(party.Segment, roster.Config{
		Comm: party.ID, Generation: c.generation, Rank: party.Rank, Global: c.global, Local: party.Local,
		Timeout: cfg.Timeout, WarnAfter: cfg.WarnAfter, Log: cfg.Log, Crowding: c.crowding, Lenient: cfg.Lenient,
		Flight: c.tracker.flight, Debug: cfg.debugLog, Group: &c.group, Scope: c.scope, Stalled: c.tracker.stalled,
	})
	mem := party.Segment[roster.Bytes(c.Size(), len(party.Local)):]
	onGPUs := gpu.Config{Family: c.family, SharesProcess: c.sharesProcess, Layout: cfg.GPULayout, CacheSize: cfg.CacheSize, Embedding: cfg.Embedding}
	onGPUs.Bound, onGPUs.OnFault = c.bound, func(err error) {
		if c.noteFailure(err); cfg.OnFault != nil {
			cfg.OnFault(err)
		}
	}
	if c.roster.Spans() {
		var err error
		c.span, err = span.New(endpoint, mem, c.roster, span.Config{Settings: cfg.Settings, HostOf: party.HostOf, Cards: party.Cards, Key: party.Key})
		if err != nil {
			endpoint.Close()
			party.Close()
			c.tracker.release()
			return nil, err
		}
		c.transfers, onGPUs.Span = c.span.Transfers(), c.span
	} else {
		engine := host.New(mem, c.roster, c.kernels, cfg.SingleCopy, nil)
		c.collectives, c.transfers = engine.Collectives, engine.Transfers
		onGPUs.OneProcess = countProcesses(party, party.Local, c.global, cfg) == 1
	}
	c.gpu = gpu.NewMember(c.roster, onGPUs)
	c.index = c.tracker.flight.Join(c.group.Name, c.global)
	c.tracker.add(c)
	cfg.debugLog.Alloc(sharedBlock("segment", party.Segment))
	cfg.debugLog.Joined(&c.group, c.Transport())
	party.Watch(func(rank int) {
		if c.roster.Depart(rank, roster.Died); c.span != nil && c.roster.Presence(rank) == roster.Died {
			c.span.ReportDeath(rank)
		}
	})
	return c, nil
}

// identify finds the communicator's place in its job, and completes its configuration with that.
func (c *Comm) identify(cfg *Config) (err error) {
	if c.job == "" {
		c.found(c.party, *cfg)
	}
	if cfg.debugLog == (debuglog.Log{}) { // a configuration that the parent has not passed on
		if cfg.debugLog, err = debuglog.Open(cfg.Debug, cfg.Log); err != nil {
			return err
		}
	}
	rank := c.global[c.party.Rank]
	cfg.debugLog = cfg.debugLog.ForRank(rank)
	cfg.Log = cfg.debugLog.Logger()
	c.group = debuglog.Group{Name: fmt.Sprintf("%012x", c.party.ID>>16), Parent: c.parent, Rank: c.party.Rank, Members: c.global}
	c.cfg, c.parent = *cfg, c.group.Name
	c.tracker, err = acquireTracker(c.lineage, rank, *cfg)
	return err
}

func (c *Comm) bound(d *gpu.Device) {
	c.tracker.flight.Bind(strconv.Itoa(d.Ordinal()), d.Info().PCI)
	c.cfg.debugLog.Bound(&c.group, d.Ordinal(), d.Info().PCI)
}
