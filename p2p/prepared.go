package p2p

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tutti/tutti/p2p/internal/blocks"
	"github.com/tutti/tutti/p2p/internal/device"
)

// Prepared is two pools of blocks, one here and one at the peer, between which transfers need only the
// blocks' numbers. It lasts as long as its regions, its tokens and its connection.
type Prepared struct {
	conn          *Conn
	regions       []*Region
	leases        []*lease
	local, remote blocks.Side
	blockBytes    uint64
	users         users

	mu     sync.Mutex
	tables [2]*device.Table // local and remote, made at first need
}

// Prepare checks two sides once. All their blocks must have one size, and are numbered from 0 on each
// side, which may have different numbers of them. Its cost grows with the parts, not with the blocks.
func (c *Conn) Prepare(ctx context.Context, local Local, remote Remote) (*Prepared, error) {
	const op, mostBlocks = "Prepare", 1 << 31
	j := c.newJob(ctx, false)
	defer j.finish()
	here, there := local.view(&j.localRoom), remote.view(&j.remoteRoom)
	if err := j.resolve(op, here, there); err != nil {
		return nil, err
	}
	p := &Prepared{conn: c, regions: slices.Clone(j.regions), leases: slices.Clone(j.leases)}
	p.local.Runs, p.remote.Runs = slices.Clone(here.ownRuns()), slices.Clone(there.ownRuns())
	for _, side := range []*blocks.Side{&p.local, &p.remote} {
		if n := side.Blocks(); n == 0 || n > mostBlocks {
			return nil, refuse(op, fmt.Sprintf("give it 1 to %d", mostBlocks), "a side has %d blocks", n)
		}
		p.blockBytes = p.local.Runs[0].Bytes
		if i := slices.IndexFunc(side.Runs, func(r blocks.Run) bool { return r.Bytes != p.blockBytes }); i >= 0 {
			return nil, refuse(op, "use Strided to cut a range into blocks", "there are blocks of %d bytes and of %d", p.blockBytes, side.Runs[i].Bytes)
		}
	}
	return p, nil
}

// Read copies the peer's block src[i] to this side's block dst[i], for each i. The lists must not change
// until the transfer has ended. A block that dst has twice may get any mixture of its sources.
func (p *Prepared) Read(ctx context.Context, dst, src []int32, opts ...TransferOption) error {
	return p.postNow(ctx, false, dst, src, opts)
}

// Write copies this side's block src[i] to the peer's block dst[i].
func (p *Prepared) Write(ctx context.Context, dst, src []int32, opts ...TransferOption) error {
	return p.postNow(ctx, true, src, dst, opts)
}

// StartRead is Read in the background. ctx governs all of it.
func (p *Prepared) StartRead(ctx context.Context, dst, src []int32, opts ...TransferOption) *Transfer {
	return p.start(ctx, false, dst, src, opts)
}

// StartWrite is Write in the background.
func (p *Prepared) StartWrite(ctx context.Context, dst, src []int32, opts ...TransferOption) *Transfer {
	return p.start(ctx, true, src, dst, opts)
}

// start counts the transfer before it returns, so that a Close which follows waits for it.
func (p *Prepared) start(ctx context.Context, writes bool, local, remote []int32, opts []TransferOption) *Transfer {
	then, err := p.enter(opts)
	return launch(ctx, then, func(ctx context.Context) (int, error) {
		if err != nil {
			return 0, err
		}
		return p.post(ctx, writes, local, remote, &then)
	})
}

// enter is followed by post, unless it fails.
func (p *Prepared) enter(opts []TransferOption) (extras, error) {
	if !p.users.enter() {
		return extras{}, closed("prepared transfer")
	}
	then, err := extrasOf(opts)
	if err != nil {
		p.users.leave()
	}
	return then, err
}

func (p *Prepared) postNow(ctx context.Context, writes bool, local, remote []int32, opts []TransferOption) error {
	then, err := p.enter(opts)
	if err == nil {
		defer then.close()
		_, err = p.post(ctx, writes, local, remote, &then)
	}
	return err
}

func (p *Prepared) post(ctx context.Context, writes bool, local, remote []int32, then *extras) (int, error) {
	defer p.users.leave()
	j := p.conn.newJob(ctx, writes)
	defer j.finish()
	if len(local) != len(remote) {
		return 0, refuse(j.op(), "give both lists one length", "there are %d local blocks, but %d remote ones", len(local), len(remote))
	}
	j.prepared, j.regions, j.leases, j.nbytes = p, p.regions, append(j.leases, p.leases...), uint64(len(local))*p.blockBytes
	j.local.Runs, j.local.Picks, j.remote.Runs, j.remote.Picks = p.local.Runs, local, p.remote.Runs, remote
	return int(j.nbytes), j.run(then)
}

func (j *job) checkPicks() error {
	return cmp.Or(checkPicks(j.op(), "local", &j.local), checkPicks(j.op(), "remote", &j.remote))
}

func checkPicks(op, which string, pool *blocks.Side) error {
	if i := blocks.FirstOutside(pool.Picks, pool.Blocks()); i >= 0 {
		return refuse(op, fmt.Sprintf("give numbers from 0 to %d", pool.Blocks()-1), "%s block %d, at position %d of its list, is out of bounds", which, pool.Picks[i], i)
	}
	return nil
}

// tablesFor takes the addresses from a job, which are the same in all.
func (p *Prepared) tablesFor(j *job) (dst, src *device.Table, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, side := range [...]*blocks.Side{&j.local, &j.remote} {
		if p.tables[i] == nil {
			if p.tables[i], err = p.conn.e.gpu.NewTable(side); err != nil {
				return nil, nil, err
			}
		}
	}
	if j.writes {
		return p.tables[1], p.tables[0], nil
	}
	return p.tables[0], p.tables[1], nil
}

// Close waits for the transfers under way, and frees what was prepared.
func (p *Prepared) Close() error {
	<-p.users.shut()
	p.mu.Lock()
	defer p.mu.Unlock()
	defer clear(p.tables[:])
	return errors.Join(p.tables[0].Close(), p.tables[1].Close())
}
