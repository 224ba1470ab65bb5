package core

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/host"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/span"
	"github.com/tutti/tutti/internal/transport/gate"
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
	rank := bootstrap.JobRank() // so that a process is on one host in all its communicators
	if rank < 0 {
		rank = meeting.Rank
	}
	cfg.HostID = strings.ReplaceAll(cfg.HostID, "%r", strconv.Itoa(rank))
	var endpoint *span.Endpoint
	party, err := meet(ctx, meeting, cfg, nil, func(on gate.Interface) (_ []byte, err error) {
		if endpoint, err = span.Listen(on, meeting.Rank, meeting.Size, cfg.Settings, cfg.Log); err != nil {
			return nil, err
		}
		return endpoint.Card(), nil
	})
	if err != nil {
		endpoint.Close()
		return nil, err
	}
	inherited := heritage{
		family: party.Family, crowding: crowdingOf(party), network: party.Interface,
		global: globalRanks(party, cfg.NameByJob),
	}
	all := make([]int, len(party.Members))
	for rank := range all {
		all[rank] = rank
	}
	inherited.sharesProcess = countProcesses(party, all, inherited.global, cfg) < len(all)
	return assemble(party, endpoint, inherited, cfg)
}

// A heritage is what a communicator takes from its parent, whose other ranks still compete for the
// same cores and hardware queues.
type heritage struct {
	family        [16]byte
	crowding      roster.Crowding
	sharesProcess bool
	network       gate.Interface
	global        []int
	generation    uint32 // see call.ID
}

func meet(ctx context.Context, meeting bootstrap.Meeting, cfg Config, global []int, card func(gate.Interface) ([]byte, error)) (*bootstrap.Party, error) {
	size := min(max(meeting.Size, 1), bootstrap.MaxRanks) // the meeting refuses sizes out of range
	return meeting.Join(ctx, bootstrap.Config{
		SegmentBytes: func(local int) int {
			if local < size {
				return roster.Bytes(size, local) + span.Bytes(size, local)
			}
			return roster.Bytes(size, local) + host.Bytes(size)
		},
		Prepare: func(segment []byte, local int) {
			if mem := segment[roster.Bytes(size, local):]; local < size {
				span.Prepare(mem, size, local)
			} else {
				host.Prepare(mem, size)
			}
		},
		Secret: cfg.Secret, Timeout: cfg.Timeout, WarnAfter: cfg.WarnAfter, HeartbeatTimeout: cfg.HeartbeatTimeout, Log: cfg.Log,
		HostID: cfg.HostID, Interface: cfg.Interface, Card: card, Global: global,
		Agree: map[string]string{
			"TUTTI_GPU_LAYOUT": cfg.GPULayout, "TUTTI_ALGORITHM": cfg.Algorithm,
			"TUTTI_TRANSPORT": strings.Replace(cfg.Transport, "auto", "tcp", 1),
		},
	})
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

func countProcesses(party *bootstrap.Party, ranks, global []int, cfg Config) int {
	seen := map[any]bool{}
	for _, rank := range ranks {
		if cfg.ProcessOf != nil {
			seen[cfg.ProcessOf(global[rank])] = true
		} else {
			seen[party.Members[rank].Process] = true
		}
	}
	return len(seen)
}

func crowdingOf(party *bootstrap.Party) roster.Crowding {
	var cores unix.CPUSet
	local, rivals := 0, party.Local
	if party.Cards != nil {
		rivals = span.OnThisMachine(party.Cards)
	}
	for _, rank := range rivals {
		member := &party.Members[rank]
		for i := range cores {
			cores[i] |= member.CPUs[i]
		}
		if member.Process == party.Members[party.Rank].Process {
			local++
		}
	}
	return roster.Crowding{
		Cores:      len(rivals) > cores.Count(),
		Goroutines: local > runtime.GOMAXPROCS(0),
		Alone:      local == len(rivals),
	}
}
