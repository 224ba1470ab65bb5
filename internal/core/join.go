package core

import (
	"context"
	"log/slog"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/host"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/simd"
)

// Config is what a communicator is made with, and passes on to those split from it.
type Config struct {
	settings.Settings
	Log *slog.Logger
	// ProcessOf, if set, says which process each global rank counts as for GPU calls. With it,
	// goroutines on a simulated driver can play processes.
	ProcessOf func(rank int) int

	// For programs in other languages, which make many communicators by id and seldom close them.
	Lenient   bool // see roster.Config
	NameByJob bool // global ranks are the RANK variables, if all ranks have different ones
	gpu.Embedding
}

// Join forms a communicator with the other ranks of a meeting.
func Join(ctx context.Context, meeting bootstrap.Meeting, cfg Config) (*Comm, error) {
	return join(ctx, meeting, cfg, nil, nil)
}

// join forms a world or, given a parent and each rank's global rank, a part of one.
func join(ctx context.Context, meeting bootstrap.Meeting, cfg Config, parent *Comm, global []int) (*Comm, error) {
	size := min(max(meeting.Size, 1), bootstrap.MaxRanks) // the meeting refuses sizes out of range
	rosterBytes := roster.Bytes(size)
	party, err := meeting.Join(ctx, bootstrap.Config{
		SegmentBytes: func(local int) int { return roster.Bytes(local) + host.Bytes(local) },
		Prepare:      func(segment []byte, local int) { host.Prepare(segment[roster.Bytes(local):], local) },
		Secret:       cfg.Secret,
		Timeout:      cfg.Timeout,
		WarnAfter:    cfg.WarnAfter,
		Log:          cfg.Log,
		Agree:        map[string]string{"TUTTI_GPU_LAYOUT": cfg.GPULayout},
		Global:       global,
	})
	if err != nil {
		return nil, err
	}
	c := &Comm{cfg: cfg, party: party, gone: make(chan struct{}), unused: make(chan struct{}, 1)}
	var crowding roster.Crowding
	if parent == nil {
		crowding, c.family, global = crowdingOf(party), party.Family, globalRanks(party, cfg.NameByJob)
	} else { // the parent's other ranks still compete for the same cores and hardware queues
		crowding, c.family, c.sharesProcess = parent.roster.Crowding, parent.family, parent.sharesProcess
	}
	c.roster = roster.New(party.Segment, roster.Config{
		Comm: party.ID, Rank: party.Rank, Global: global,
		Timeout: cfg.Timeout, WarnAfter: cfg.WarnAfter, Log: cfg.Log, Crowding: crowding, Lenient: cfg.Lenient,
	})
	c.host = host.New(party.Segment[rosterBytes:], c.roster, simd.Select(cfg.SIMD), cfg.SingleCopy)

	processes := c.countProcesses()
	c.sharesProcess = c.sharesProcess || processes < size
	c.gpu = gpu.NewMember(c.roster, gpu.Config{
		Family: c.family, OneProcess: processes == 1, SharesProcess: c.sharesProcess,
		Layout: cfg.GPULayout, CacheSize: cfg.CacheSize, Embedding: cfg.Embedding,
	})
	party.Watch(func(rank int) { c.roster.Depart(rank, roster.Died) })
	return c, nil
}

func globalRanks(party *bootstrap.Party, byJob bool) []int {
	var own, inJob []int
	for rank, member := range party.Members {
		byJob = byJob && member.JobRank >= 0 && !slices.Contains(inJob, member.JobRank)
		own, inJob = append(own, rank), append(inJob, member.JobRank)
	}
	if byJob {
		return inJob
	}
	return own
}

func (c *Comm) countProcesses() int {
	seen := map[any]bool{}
	for rank, member := range c.party.Members {
		if c.cfg.ProcessOf != nil {
			seen[c.cfg.ProcessOf(c.roster.Global[rank])] = true
		} else {
			seen[member.Process] = true
		}
	}
	return len(seen)
}

func crowdingOf(party *bootstrap.Party) roster.Crowding {
	var cores unix.CPUSet
	local := 0
	for _, member := range party.Members {
		for i := range cores {
			cores[i] |= member.CPUs[i]
		}
		if member.Process == party.Members[party.Rank].Process {
			local++
		}
	}
	return roster.Crowding{
		Cores:      len(party.Members) > cores.Count(),
		Goroutines: local > runtime.GOMAXPROCS(0),
		Alone:      local == len(party.Members),
	}
}
