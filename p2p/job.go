package p2p

import (
	"context"
	"sync"

	"github.com/tutti/tutti/p2p/internal/blocks"
)

// A job is a transfer from its checks to its end.
type job struct {
	conn   *Conn
	ctx    context.Context
	writes bool

	regions       []*Region
	leases        []*lease
	local, remote blocks.Side
	nbytes        uint64
	prepared      *Prepared

	enteredRegions, enteredLeases int
	watchesPeer                   bool // it writes through the peer's pid

	localRoom  listRoom[Region]
	remoteRoom listRoom[Token]
	framer     framer
}

var jobs = sync.Pool{New: func() any { return new(job) }}

func (c *Conn) newJob(ctx context.Context, writes bool) *job {
	j := jobs.Get().(*job)
	j.conn, j.ctx, j.writes = c, ctx, writes
	return j
}

func (j *job) finish() {
	j.leave()
	clear(j.leases)
	j.conn, j.ctx, j.regions, j.leases, j.prepared, j.watchesPeer = nil, nil, nil, j.leases[:0], nil, false
	j.local.Runs, j.local.Picks, j.remote.Runs, j.remote.Picks = nil, nil, nil, nil
	j.localRoom.memory[0], j.remoteRoom.memory[0] = nil, nil
	jobs.Put(j)
}

func (j *job) op() string {
	if j.writes {
		return "Write"
	}
	return "Read"
}

// resolve checks what each side says of itself, and leases the tokens.
func (j *job) resolve(op string, local *list[Region], remote *list[Token]) (err error) {
	if local.err != nil {
		return local.err
	} else if remote.err != nil {
		return remote.err
	}
	for _, r := range local.memories {
		switch {
		case r.e != j.conn.e:
			return refuse(op, "register the memory with the connection's endpoint", "a region belongs to the endpoint %v, but the connection to %v", r.e.Self(), j.conn.e.Self())
		case r.onGPU() != local.memories[0].onGPU():
			return refuse(op, "make a transfer of each", "the regions are partly on the host and partly on the GPU")
		}
	}
	for _, t := range remote.memories {
		if t.wire.OnGPU != remote.memories[0].wire.OnGPU {
			return refuse(op, "make a transfer of each", "the tokens are partly of the host and partly of the GPU")
		}
	}
	j.regions, j.local.Runs, j.local.Picks, j.remote.Runs, j.remote.Picks = local.memories, local.runs, local.picks, remote.runs, remote.picks
	j.leases, err = j.conn.lease(j.ctx, remote.memories, j.leases)
	return err
}

// enter keeps both sides' memory in place until leave. It is the last check before bytes move.
func (j *job) enter() error {
	if err := j.Check(); err != nil {
		return err
	}
	for _, r := range j.regions {
		if !r.users.enter() {
			return closed("region")
		}
		j.enteredRegions++
		if err := r.checkAllocated(); err != nil {
			return refuse(j.op(), "close a region before its memory is freed", "a region cannot be used: %v", err)
		}
		if !j.writes && !r.writable.Load() {
			if err := r.checkWritable("Read"); err != nil {
				return err
			}
		}
	}
	for _, l := range j.leases {
		if j.writes && !l.token.Writable {
			return refuse(j.op(), "have the peer advertise it as ReadWrite", "the advertised range is read-only")
		}
		if !l.users.enter() {
			if err := j.conn.Err(); err != nil {
				return err
			}
			return &TokenError{j.conn.Peer(), revoked}
		}
		j.enteredLeases++
	}
	return nil
}

func (j *job) leave() {
	for _, r := range j.regions[:j.enteredRegions] {
		r.users.leave()
	}
	for _, l := range j.leases[:j.enteredLeases] {
		l.users.leave()
	}
	j.enteredRegions, j.enteredLeases = 0, 0
}

// Check returns why the job must stop.
func (j *job) Check() error {
	switch {
	case j.conn.failure.Load() != nil:
		return j.conn.Err()
	case j.ctx.Err() != nil:
		return j.conn.interrupted(j.ctx)
	case j.watchesPeer: // so that a pid that is used again gets no bytes
		return j.conn.checkPresent()
	}
	return nil
}

// run moves the bytes of a resolved job, and then sends its notification.
func (j *job) run(then *extras) error {
	j.framer.background = then.background
	if then.milestone != nil {
		if err := j.awaitStream(then); err != nil {
			return err
		}
	}
	if err := j.enter(); err != nil {
		return err
	}
	if j.nbytes > 0 {
		if err := j.move(); err != nil {
			return err
		}
	}
	if j.leave(); then.notifies {
		return j.conn.Notify(j.ctx, then.message)
	}
	return nil
}

func (j *job) awaitStream(then *extras) error {
	outer := j.ctx
	limited, cancel := j.conn.e.limit(outer)
	defer func() { cancel(); j.ctx = outer }()
	j.ctx = limited
	return then.milestone.Wait(j.Check)
}

// sides returns the destination and the source.
func (j *job) sides() (dst, src *blocks.Side) {
	if j.writes {
		return &j.remote, &j.local
	}
	return &j.local, &j.remote
}
