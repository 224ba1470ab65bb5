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
	"github.com/tutti/tutti/internal/core/accord"
	"github.com/tutti/tutti/internal/debuglog"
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

	FeatureBytes int // shared memory that a feature gets for each rank of a host; see Comm.FeatureMemory
	debugLog     debuglog.Log
}

// Join forms a communicator with the other ranks of a meeting, who may be in Grow.
func Join(ctx context.Context, meeting bootstrap.Meeting, cfg Config) (*Comm, error) {
	rank := bootstrap.JobRank() // so that a process is on one host in all its communicators
	if rank < 0 {
		rank = meeting.Rank
	}
	cfg.HostID = strings.ReplaceAll(cfg.HostID, "%r", strconv.Itoa(rank))
	cfg, err := cfg.withDebugLog(rank, meeting.Size)
	if err != nil {
		return nil, err
	}
	inherited := heritage{lineage: lineage{scope: ctx.Done()}}
	if meeting.Replacement {
		defer bootstrap.ShowWaiting(cfg.Job, cfg.Secret, meeting.Rank)()
	}
	for {
		if c, again, err := tryJoin(ctx, meeting, inherited, cfg); !again {
			return c, err
		}
	}
}

// convene makes one try at a meeting. Of inherited it takes the lineage, and the generation that this
// rank proposes; the new communicator has the greatest.
func convene(ctx context.Context, meeting bootstrap.Meeting, inherited heritage, cfg Config) (*Comm, error) {
	var endpoint *span.Endpoint
	party, board, err := meet(ctx, meeting, cfg, nil, inherited.generation, func(on gate.Interface) (_ []byte, err error) {
		if endpoint, err = span.Listen(on, meeting.Rank, meeting.Size, cfg.Settings, cfg.Log); err != nil {
			return nil, err
		}
		return endpoint.Card(), nil
	})
	if err != nil {
		endpoint.Close()
		return nil, err
	}
	inherited = heritage{
		lineage: inherited.lineage, family: party.Family, crowding: crowdingOf(party), network: party.Interface,
		global: globalRanks(party, cfg.NameByJob), recovery: &recovery{board: board, meeting: &meeting},
	}
	all := make([]int, len(party.Members))
	for rank := range all {
		all[rank] = rank
		inherited.generation = max(inherited.generation, uint32(max(party.Members[rank].Generation, 0)))
	}
	inherited.sharesProcess = countProcesses(party, all, inherited.global, cfg) < len(all)
	c, err := assemble(party, endpoint, inherited, cfg)
	if err == nil {
		party.Vacate(func(rank int) bool { return c.roster.Presence(rank) >= roster.Aborted })
	}
	return c, err
}

// A heritage is what a communicator takes from its parent, whose other ranks still compete for the
// same cores and hardware queues.
type heritage struct {
	lineage
	family        [16]byte
	crowding      roster.Crowding
	sharesProcess bool
	network       gate.Interface
	global        []int
	generation    uint32    // see call.ID; it counts the shrinks and growths since the join
	recovery      *recovery // made anew for each communicator
}

// meet also returns the memory of an accord.Board, which it takes off the front of the party's segment.
func meet(
	ctx context.Context, meeting bootstrap.Meeting, cfg Config, global []int, generation uint32, card func(gate.Interface) ([]byte, error),
) (party *bootstrap.Party, board []byte, err error) {
	size := min(max(meeting.Size, 1), bootstrap.MaxRanks) // the meeting refuses sizes out of range
	boardBytes := func(local int) int {
		if local < size { // the gossip serves instead
			return 0
		}
		return accord.BoardBytes(size)
	}
	proposed := int(generation)
	if meeting.Replacement {
		proposed = replacing
	}
	party, err = meeting.Join(ctx, bootstrap.Config{
		SegmentBytes: func(local int) int {
			if local < size {
				return roster.Bytes(size, local) + span.Bytes(size, local) + local*cfg.FeatureBytes
			}
			return boardBytes(local) + roster.Bytes(size, local) + host.Bytes(size) + local*cfg.FeatureBytes
		},
		Prepare: func(segment []byte, local int) {
			if mem := segment[boardBytes(local)+roster.Bytes(size, local):]; local < size {
				span.Prepare(mem, size, local)
			} else {
				host.Prepare(mem, size)
			}
		},
		Secret: cfg.Secret, Timeout: cfg.Timeout, WarnAfter: cfg.WarnAfter, HeartbeatTimeout: cfg.HeartbeatTimeout, Log: cfg.Log,
		HostID: cfg.HostID, Interface: cfg.Interface, Card: card, Global: global, Generation: proposed,
		Agree: map[string]string{
			"TUTTI_GPU_LAYOUT": cfg.GPULayout, "TUTTI_ALGORITHM": cfg.Algorithm,
			"TUTTI_TRANSPORT": strings.Replace(cfg.Transport, "auto", "tcp", 1),
		},
	})
	if err != nil {
		return nil, nil, err
	}
	end := boardBytes(len(party.Local))
	board, party.Segment = party.Segment[:end], party.Segment[end:]
	return party, board, nil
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
