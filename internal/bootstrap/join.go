package bootstrap

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/transport/gate"
)

// Config says what a join must produce and how long it may take.
type Config struct {
	// SegmentBytes gives the size of the segment of a host that has so many ranks. Nil means 0.
	SegmentBytes func(local int) int
	// Prepare, if set, runs on the first rank of each host, before any peer sees the segment.
	Prepare func(segment []byte, local int)
	// Card, if set, is called at most once, and only if the ranks span hosts. It returns what the other
	// ranks need to reach this one on that interface, in at most MaxCardBytes. Whatever it opens is the
	// caller's to close, also if the join then fails.
	Card func(on gate.Interface) ([]byte, error)

	HostID           string            // ranks that differ in it are on different hosts
	Interface        string            // a filter for gate.Choose; ignored if all ranks are on one machine
	Secret           string            // ranks prove that they share it, without sending it
	Timeout          time.Duration     // 0 is off; a context's deadline replaces it
	HeartbeatTimeout time.Duration     // how long a machine that has arrived may then be unreachable; 0 leaves it to the kernel
	WarnAfter        time.Duration     // 0 is off
	Log              *slog.Logger      // nil means slog.Default()
	Agree            map[string]string // settings that all ranks must share, by the names that users know
	Global           []int             // optional: the global rank of each rank, for messages
	Generation       int               // means nothing here; all ranks learn it, as Member.Generation
}

// MaxCardBytes bounds the result of Config.Card.
const MaxCardBytes = 8 << 10

func (cfg *Config) segmentBytes(local int) int {
	if cfg.SegmentBytes == nil {
		return 0
	}
	return cfg.SegmentBytes(local)
}

func (cfg *Config) global(rank int) int {
	if rank >= 0 && rank < len(cfg.Global) {
		return cfg.Global[rank]
	}
	return rank
}

// Join waits for all ranks of the meeting. It returns a *fault.TimeoutError if this rank or another
// stopped waiting, a *fault.PeerError if a rank died, a *fault.ArgumentError for a malformed call,
// and otherwise a *fault.JoinError.
func (m Meeting) Join(ctx context.Context, cfg Config) (p *Party, err error) {
	if err = m.check(&cfg); err != nil {
		return nil, err
	}
	if cfg.Log == nil {
		cfg.Log = slog.Default()
	}
	if m.part == nil {
		p, err = newAttempt(ctx, m, cfg).run(ctx)
	} else {
		p, err = m.joinPart(ctx, cfg)
	}
	if err == nil && cfg.HostID != "" { // hosts that share a machine must not share a GPU engine
		p.Family = derive("family of host", append(p.Family[:], cfg.HostID...))
	}
	return p, err
}

func (m Meeting) joinPart(ctx context.Context, cfg Config) (*Party, error) {
	id := m.venue.(idVenue).id
	p, err := m.joinHost(ctx, cfg, m.part, deriveKey(cfg.Secret, id.token(), nil))
	if err == nil {
		p.ID = partyID(derive("party of id", id[:]))
	}
	return p, err
}

func (a *attempt) run(ctx context.Context) (*Party, error) {
	defer a.close()
	if a.Rank == 0 && a.Size == 1 {
		return a.alone()
	}
	if _, ok := ctx.Deadline(); !ok && a.cfg.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.cfg.Timeout)
		defer cancel()
	}
	defer a.scheduleWarning()()
	switch {
	case a.Rank >= a.Size:
		return nil, a.confess(ctx)
	case a.Rank == 0:
		return a.lead(ctx)
	default:
		return a.visit(ctx)
	}
}

func (m Meeting) check(cfg *Config) error {
	switch {
	case m.venue == nil:
		return &fault.ArgumentError{Op: "join", Problem: "the meeting has no place", Remedy: "get it from the environment, an id or a store"}
	case m.Size < 1 || m.Size > MaxRanks:
		return &fault.JoinError{
			Problem: fmt.Sprintf("the world size is %d", m.Size),
			Remedy:  fmt.Sprintf("use from 1 to %d ranks", MaxRanks),
		}
	case m.Rank < 0, m.part != nil && m.Rank >= m.Size:
		return outOfRange(m.Rank, m.Size).asError()
	case cfg.segmentBytes(m.Size) < 0:
		return &fault.ArgumentError{Op: "join", Problem: fmt.Sprintf("the segment would have %d bytes", cfg.segmentBytes(m.Size)), Remedy: "ask for 0 or more"}
	case len(cfg.Global) != 0 && len(cfg.Global) != m.Size:
		return &fault.ArgumentError{
			Op:      "join",
			Problem: fmt.Sprintf("%d global ranks were given for a world of %d", len(cfg.Global), m.Size),
			Remedy:  "give one for each rank, or none",
		}
	}
	return m.venue.check()
}

func (a *attempt) alone() (*Party, error) {
	p := &Party{Members: []Member{a.hello.Member}, ID: newPartyID(), Family: leaderFamily(a.job)}
	p.placeTogether()
	fd, err := p.createSegment(&a.cfg)
	if err != nil {
		return nil, a.exhausted("create the shared segment", err).asError()
	}
	closeAll(fd)
	return p, nil
}
