package core

import (
	"errors"
	"io"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/settings"
)

// withDebugLog opens the debug log for a rank that is about to join.
func (cfg Config) withDebugLog(rank, size int) (Config, error) {
	log, err := debuglog.Open(cfg.Debug, cfg.Log)
	if err != nil {
		return cfg, err
	}
	if cfg.debugLog = log.ForRank(rank); log.On(debuglog.Env) {
		for _, v := range settings.Variables {
			if value := settings.Getenv(v.Name); value != "" && v.Name != settings.SecretVariable {
				cfg.debugLog.Setting(v.Name, value)
			}
		}
	}
	cfg.Log = cfg.debugLog.Logger()
	cfg.debugLog.Joining(size)
	return cfg, nil
}

// record notes a numbered call in the flight recorder and the debug log.
func (c *Comm) record(b *recorder.Batch, k *call.Call, stream *gpu.Stream, manner recorder.Manner) {
	var handle uint64
	if stream != nil {
		handle, manner = uint64(stream.Handle()), manner|recorder.OnStream
	}
	if c.roster.Flight.Begin(b, c.index, k, manner, handle); c.cfg.debugLog.On(debuglog.Coll) {
		c.cfg.debugLog.Call(&c.group, k, handle, c.algorithm(k))
	}
}

// recordWhole is record for a call that ends as it is made.
func (c *Comm) recordWhole(k *call.Call, outcome recorder.State) {
	c.roster.Flight.Begin(new(recorder.Batch), c.index, k, recorder.Blocking, 0)
	c.roster.Flight.End(k.Mark, outcome)
}

func (c *Comm) algorithm(k *call.Call) string {
	switch {
	case k.Kind.IsTransfer():
		return "direct"
	case c.span != nil && k.Kind != call.Custom:
		return c.span.Algorithm(k.Signature)
	case k.Signature.Memory != call.Host:
		return "kernel"
	}
	return c.collectives.Algorithm(k)
}

// outcome says what a result means for a call that is still pending.
func (c *Comm) outcome(err error) recorder.State {
	if err == nil {
		return recorder.Done
	}
	return c.roster.Outcome()
}

// noteFailure does, once, what follows the communicator's failure. It must come before the program
// hears of that, since the program may then abort its other communicators, or exit.
func (c *Comm) noteFailure(err error) {
	if errors.Is(err, fault.ErrClosed) || (errors.Is(err, fault.ErrAborted) && !c.cutShort.Load()) {
		return
	}
	c.failed.Store(true)
	c.noted.Do(func() {
		if cycle, ok := errors.AsType[*fault.DeadlockError](err); ok {
			c.tracker.Condemn(cycle)
		}
		c.recordFailure(err)
	})
}

func (c *Comm) recordFailure(err error) {
	c.cfg.debugLog.Failed(&c.group, err)
	c.tracker.flight.Fail(c.index, err)
	if c.cfg.Dumps == "" {
		return
	}
	if folder, err := c.cfg.Dumps.Put(c.tracker.flight.Dump()); err != nil {
		c.cfg.Log.Warn("tutti: the flight recorder's dump could not be saved; set "+settings.DumpsVariable+" to another folder, or to off",
			"rank", c.GlobalRank(), "cause", err)
	} else {
		c.cfg.debugLog.Info(debuglog.Init, "dumped", "folder", folder)
	}
}

// hasPendingCalls is for a rank that gives up, as a watchdog does when its own timeout has passed.
func (c *Comm) hasPendingCalls() bool {
	records, _ := c.tracker.flight.Records()
	return slices.ContainsFunc(records, func(r recorder.Record) bool { return r.Group == c.index && r.State() == recorder.Pending })
}

// Dump writes the rank's recent calls on all its communicators. It works after a failure too.
func (c *Comm) Dump(w io.Writer) error {
	var d *dump.Dump
	if c.whileMapped(func() { d = c.tracker.flight.Dump() }); d == nil {
		return *c.ending.Load()
	}
	return d.Write(w)
}
