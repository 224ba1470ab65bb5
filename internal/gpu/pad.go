package gpu

import (
	"context"
	"math/bits"
	"slices"
	"sync"

	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A pad is host memory that the engine has pinned. Data passes through it between the buffers of
// parked calls and the network, one job at a time.
type pad struct {
	*attachment
	key    uint32
	memory []byte
	packet []byte

	errand *errand // whose job is under way, if any
	runs   uint32  // of its slot, before that job
}

// maxIdleBytes of pads are kept for later transfers, since pinning takes about as long as a few copies.
const maxIdleBytes = 32 << 20

// A padPool makes a pad whenever none is idle, so no transfer ever waits for another's.
type padPool struct {
	attachment *attachment

	mu        sync.Mutex
	lastKey   uint32
	idle      []*pad
	idleBytes int
}

// take returns a pad of at least nbytes, and less than twice that or one page.
func (p *padPool) take(nbytes int) (*pad, error) {
	nbytes = max(1<<bits.Len(uint(nbytes-1)), shm.PageBytes)
	p.mu.Lock()
	if i := slices.IndexFunc(p.idle, func(d *pad) bool { return len(d.memory) == nbytes }); i >= 0 {
		defer p.mu.Unlock()
		if err := p.attachment.roster.Err(); err != nil {
			return nil, err
		}
		d := p.idle[i]
		p.idle, p.idleBytes = slices.Delete(p.idle, i, i+1), p.idleBytes-nbytes
		return d, nil
	}
	p.mu.Unlock()
	return p.create(nbytes)
}

func (p *padPool) create(nbytes int) (*pad, error) {
	const doing = "making host memory for a call between hosts"
	fd, err := shm.Create("tutti-pad", nbytes)
	if err != nil {
		return nil, failed(doing, err)
	}
	defer wire.CloseAll([]int{fd})
	d := &pad{attachment: p.attachment}
	if d.memory, err = shm.Map(fd, nbytes); err != nil {
		return nil, failed(doing, err)
	}
	d.roster.Debug.Alloc(pinned("pad", d.memory, true))
	p.mu.Lock()
	p.lastKey++
	d.key = p.lastKey
	p.mu.Unlock()
	d.client.send(wire.Message{Kind: wire.Pin, Member: d.id, Pad: d.key, Ref: wire.Ref{Bytes: uint64(nbytes)}}, fd)
	return d, nil
}

// give takes back a pad. It may still have a job, but only if the communicator has failed.
func (p *padPool) give(d *pad) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle, p.idleBytes = append(p.idle, d), p.idleBytes+len(d.memory)
	for p.idleBytes > maxIdleBytes {
		oldest := p.idle[0]
		p.idle, p.idleBytes = slices.Delete(p.idle, 0, 1), p.idleBytes-len(oldest.memory)
		d.client.send(wire.Message{Kind: wire.Unpin, Member: d.id, Pad: oldest.key})
		oldest.unmap()
	}
}

// close leaves the engine's side to the member's departure.
func (p *padPool) close() {
	for _, d := range p.idle {
		d.unmap()
	}
	p.idle = nil
}

func (d *pad) unmap() {
	d.roster.Debug.Free(pinned("pad", d.memory, true))
	shm.Unmap(d.memory)
}

// start sends the engine a job on the buffers of e's call.
func (d *pad) start(e *errand, moves []wire.Move, how dtype.Reduction) {
	d.errand, d.runs = e, e.Runs.Load()
	for len(moves) > 0 {
		n := min(len(moves), wire.MaxMoves)
		d.packet = appendMemory(d.packet[:0], &wire.Job{
			Mark: wire.JobMark, More: n < len(moves), Transfer: e.call.Kind.IsTransfer(), Type: how.Type, Op: how.Op,
			Member: d.id, Pad: d.key, Seq: e.call.Seq, Scalars: uint32(len(how.Scalars)), Moves: uint32(n),
		})
		for i := range how.Scalars {
			d.packet = appendMemory(d.packet, &how.Scalars[i])
		}
		for i := range n {
			d.packet = appendMemory(d.packet, &moves[i])
		}
		d.client.sendPacket(d.packet)
		moves = moves[n:]
	}
}

// wait returns when the job, if there is one, has run. If it fails, the job may still be running;
// but the engine has its own mapping of the pad, and no call is withdrawn before the job is over.
func (d *pad) wait(ctx context.Context) error {
	if d.errand == nil {
		return nil
	}
	defer func() { d.errand = nil }()
	if err := d.roster.Await(ctx, new(roster.Stall), d); err != nil {
		return d.roster.Raise(err)
	}
	return nil
}

// Reached looks at the phase last, which shows that the count was not a later call's.
func (d *pad) Reached() bool { return d.errand.Runs.Load() != d.runs && d.errand.Phase() == wire.Armed }

func (d *pad) Bell() *shm.Bell { return &d.client.slots.flags.Bell }

func (d *pad) Awaited() (roster.Subject, []int) { return d.errand.subject(), nil }

// Obstacle finds why a job gets no answer. Ranks of other hosts may have finished the call and left.
func (d *pad) Obstacle() error {
	for _, rank := range d.roster.Local {
		if !d.errand.call.Kind.IsTransfer() && rank != d.roster.Rank && d.roster.Presence(rank) != roster.Present {
			return d.roster.Departure(rank, d.roster.Label(d.errand.subject()))
		}
	}
	return nil
}
