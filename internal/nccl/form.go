package nccl

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/settings"
)

// A birth is the making of a communicator. Its handle is stored at once, so that another thread can
// abort a rank that waits for the others.
type birth struct {
	op     string
	out    *uintptr
	config Config
	parent *comm       // or nil, and then the GPU is given
	device *gpu.Device // nil for the calling thread's
	join   func(context.Context, core.Config) (*core.Comm, error)
}

func (l *Library) form(g *Group, b birth) error {
	c, err := l.conceive(b)
	if err != nil {
		return g.refuse(err)
	}
	handle := l.comms.Add(c)
	*b.out = handle
	discard := func() {
		_, *b.out = l.Abort(handle), 0
	}
	return g.do(task{comm: cmp.Or(b.parent, c), child: c, discard: discard, run: func() error {
		inner, err := b.join(c.ended, c.cfg)
		if err == nil {
			c.core.Store(inner)
			if err = inner.Bind(c.ended, c.device); c.ended.Err() != nil {
				inner.Abort()
			}
		}
		if c.ended.Err() != nil {
			return fault.ErrAborted
		}
		return err
	}})
}

func (l *Library) conceive(b birth) (c *comm, err error) {
	if b.out == nil {
		return nil, capi.RefuseNull(b.op, "the place for the new communicator")
	}
	*b.out = 0
	c = &comm{device: b.device, blocking: true, operators: map[int32]operator{}}
	if b.parent != nil {
		c.device, c.blocking = b.parent.device, b.parent.blocking || b.config != nil
	}
	if c.blocking, err = b.config.blocking(b.op, c.blocking); err != nil {
		return nil, err
	}
	if c.cfg, err = l.Config(); err != nil {
		return nil, err
	}
	if settings.Getenv(settings.TimeoutVariable) == "" {
		c.cfg.Timeout = 0 // the caller has its own
	}
	c.cfg.HoldStreams, c.cfg.TrustRecent, c.cfg.OnFault = true, true, c.report
	if c.device == nil {
		if c.device, err = l.currentDevice(); err != nil {
			return nil, err
		}
	}
	c.ended, c.end = context.WithCancel(context.Background())
	return c, nil
}

func (l *Library) currentDevice() (*gpu.Device, error) {
	gpus, err := l.GPUs()
	if err != nil {
		return nil, err
	}
	return gpus.CurrentDevice()
}

func checkPlace(op string, rank, size int) error {
	if size < 1 || size > bootstrap.MaxRanks || rank < 0 || rank >= size {
		return capi.Refuse(op, fmt.Sprintf("use 1 to %d ranks, numbered from 0", bootstrap.MaxRanks), "there is no rank %d of %d", rank, size)
	}
	return nil
}

func joining(id bootstrap.ID, rank, size int) func(context.Context, core.Config) (*core.Comm, error) {
	return func(ctx context.Context, cfg core.Config) (*core.Comm, error) {
		return core.Join(ctx, bootstrap.FromID(id, rank, size), cfg)
	}
}

// Init is ncclCommInitRankConfig.
func (l *Library) Init(g *Group, out *uintptr, id bootstrap.ID, rank, size int, config Config) error {
	const op = "ncclCommInitRank"
	if err := checkPlace(op, rank, size); err != nil {
		return g.refuse(err)
	}
	return l.form(g, birth{op: op, out: out, config: config, join: joining(id, rank, size)})
}

// InitAll is ncclCommInitAll. Without ordinals, rank i gets GPU i.
func (l *Library) InitAll(out []uintptr, ordinals []int32) error {
	const op = "ncclCommInitAll"
	id, g := bootstrap.NewID(), new(Group)
	_ = g.refuse(checkPlace(op, 0, len(out)))
	for rank := 0; rank < len(out) && g.err == nil; rank++ {
		ordinal := rank
		if ordinals != nil {
			ordinal = int(ordinals[rank])
		}
		device, err := l.Device(ordinal)
		if g.refuse(err) == nil {
			_ = l.form(g, birth{op: op, out: &out[rank], device: device, join: joining(id, rank, len(out))})
		}
	}
	g.mustBlock = true
	return g.End()
}

// Split is ncclCommSplit.
func (l *Library) Split(g *Group, handle uintptr, color, key int, out *uintptr, config Config) error {
	const op = "ncclCommSplit"
	parent, err := l.ready(op, handle)
	if err == nil && color < NoColor {
		err = capi.Refuse(op, "use one from 0, or NCCL_SPLIT_NOCOLOR", "%d is no colour", color)
	}
	if err != nil {
		return g.refuse(err)
	}
	split := func(ctx context.Context, cfg core.Config) (*core.Comm, error) {
		inner := parent.core.Load()
		if parent.state.Load() == revoked { // it carries no more calls, so its ranks vote in a copy
			cfg := cfg
			cfg.OnFault = nil
			if inner, err = inner.Shrink(ctx, parent.ranksBut(nil), cfg); err != nil {
				return nil, err
			}
			defer inner.Close() //nolint:errcheck // the split has returned any failure
		}
		return inner.SplitWith(ctx, color, key, cfg)
	}
	if color != NoColor {
		return l.form(g, birth{op: op, out: out, config: config, parent: parent, join: split})
	}
	if out != nil {
		*out = 0
	}
	return g.do(task{comm: parent, run: func() error {
		_, err := split(context.Background(), parent.cfg)
		return err
	}})
}

func (c *comm) ranksBut(excluded []int32) (ranks []int) {
	for rank := range c.core.Load().Size() {
		if !slices.Contains(excluded, int32(rank)) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// Shrink is ncclCommShrink.
func (l *Library) Shrink(g *Group, handle uintptr, excluded []int32, out *uintptr, config Config, flags int) error {
	const op = "ncclCommShrink"
	parent, err := l.find(op, handle)
	if err == nil && (flags != ShrinkAbort || parent.core.Load() == nil) {
		parent, err = l.ready(op, handle)
	}
	if err != nil {
		return g.refuse(err)
	}
	inner, survivors := parent.core.Load(), parent.ranksBut(excluded)
	switch {
	case flags&^ShrinkAbort != 0:
		err = capi.Refuse(op, "pass NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT", "%d is no flag", flags)
	case len(excluded) == 0 || len(survivors)+len(excluded) != inner.Size():
		err = capi.Refuse(op, "list each rank to leave out once", "%v are not ranks of a communicator of %d", excluded, inner.Size())
	case !slices.Contains(survivors, inner.Rank()):
		err = capi.Refuse(op, "call it only on the ranks that stay", "rank %d excludes itself", inner.Rank())
	}
	if err != nil {
		return g.refuse(err)
	}
	if flags == ShrinkAbort {
		parent.revoke()
	}
	return l.form(g, birth{op: op, out: out, config: config, parent: parent, join: func(ctx context.Context, cfg core.Config) (*core.Comm, error) {
		return inner.Shrink(ctx, survivors, cfg)
	}})
}

// Grow is ncclCommGrow. A newcomer has no communicator yet, and most members have no id.
func (l *Library) Grow(g *Group, handle uintptr, size int, id *bootstrap.ID, rank int, out *uintptr, config Config) error {
	const op = "ncclCommGrow"
	if handle == 0 {
		if id == nil {
			return g.refuse(capi.RefuseNull(op, "a new rank's id"))
		}
		return l.Init(g, out, *id, rank, size, config)
	}
	parent, err := l.usable(op, handle)
	if err != nil {
		return g.refuse(err)
	}
	inner := parent.core.Load()
	if rank != -1 || size <= inner.Size() {
		return g.refuse(capi.Refuse(op, fmt.Sprintf("pass rank -1 and more than %d ranks", inner.Size()), "a member cannot grow into rank %d of %d", rank, size))
	}
	var mine bootstrap.ID
	if id != nil {
		mine = *id
	}
	return l.form(g, birth{op: op, out: out, config: config, parent: parent, join: func(ctx context.Context, cfg core.Config) (*core.Comm, error) {
		ids, err := allGather(ctx, inner, mine)
		if err != nil {
			return nil, err
		}
		maker := slices.IndexFunc(ids, func(id bootstrap.ID) bool { return id != bootstrap.ID{} })
		if maker < 0 {
			return nil, capi.Refuse(op, "pass it on the rank that called ncclCommGetUniqueId", "no member gave an id")
		}
		return joining(ids[maker], inner.Rank(), size)(ctx, cfg)
	}})
}
