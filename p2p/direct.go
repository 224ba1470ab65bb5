package p2p

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/tutti/tutti/p2p/internal/device"
	"github.com/tutti/tutti/p2p/internal/hostcopy"
	"github.com/tutti/tutti/p2p/internal/link"
)

// move takes the slowest of the tokens' paths, which reaches all of them.
func (j *job) move() error {
	served, byPID := false, false
	for _, l := range j.leases {
		served, byPID = served || l.address == 0, byPID || l.path.Kind == KernelCopy
	}
	j.remote.Bases = j.remote.Bases[:0]
	for _, l := range j.leases {
		if byPID {
			j.remote.Bases = append(j.remote.Bases, l.inPeer)
		} else {
			j.remote.Bases = append(j.remote.Bases, l.address)
		}
	}
	localGPU, remoteGPU := j.regions[0].onGPU(), j.leases[0].token.OnGPU
	byKernel := remoteGPU && !served
	for _, r := range j.regions {
		byKernel = byKernel && r.forKernels != 0
	}
	j.local.Bases = j.local.Bases[:0]
	for _, r := range j.regions {
		if byKernel {
			j.local.Bases = append(j.local.Bases, r.forKernels)
		} else {
			j.local.Bases = append(j.local.Bases, r.address)
		}
	}
	// A launch checks the picks that it copies, which is early enough if it is the only one.
	if j.prepared != nil && (!byKernel || len(j.local.Picks) > device.MostPicks(j.prepared.blockBytes)) {
		if err := j.checkPicks(); err != nil {
			return err
		}
	}
	if served {
		return j.moveInFrames()
	}

	var err error
	how := hostcopy.Copy{Kernels: j.conn.e.kernels, Checker: j, Outward: j.writes}
	if byPID {
		how.PID, j.watchesPeer = j.conn.link.PID, j.writes
	}
	if localGPU || remoteGPU {
		err = j.moveWithGPU(how, byKernel, localGPU != j.writes)
	} else {
		dst, src := j.sides()
		to, from := dst.Start(), src.Start()
		err = how.Run(&to, &from, j.nbytes)
	}
	// Memory that outlives its owner is no proof that the owner saw the transfer out, and what was read
	// through a pid may be another program's. A write through a pid has asked before each system call.
	if remoteGPU || (byPID && (!j.writes || err != nil)) {
		if gone := j.conn.checkPresent(); gone != nil {
			return gone
		}
	}
	if _, ofCopy := errors.AsType[*os.SyscallError](err); ofCopy && byPID {
		return j.conn.explain(err)
	}
	switch {
	case err == nil:
		return j.conn.Err()
	case errors.Is(err, syscall.EFAULT):
		return fmt.Errorf("tutti: p2p: a buffer of a transfer with peer %v is not accessible memory: %w", j.conn.Peer(), err)
	}
	return err
}

func (c *Conn) checkPresent() error {
	if !c.users.enter() {
		return c.Err()
	}
	defer c.users.leave()
	if c.link.Present() {
		return nil
	}
	if err := c.explain(link.ErrDied); c.Err() != nil {
		return err
	}
	return c.end(c.peerError(link.ErrDied))
}

// explain prefers the end of the connection to what it may have caused: a dying process loses its
// memory before its sockets.
func (c *Conn) explain(err error) error {
	select {
	case <-c.ended:
		return c.Err()
	case <-time.After(300 * time.Millisecond):
		return c.peerError(errors.Join(errors.New("could not be copied from or to; is all the memory still allocated?"), err))
	}
}

// moveWithGPU is for when a side is on a GPU, which with intoGPU is the destination.
func (j *job) moveWithGPU(how hostcopy.Copy, byKernel, intoGPU bool) error {
	e := j.conn.e
	select {
	case e.launches <- struct{}{}:
		defer func() { <-e.launches }()
	case <-j.ctx.Done():
		return j.conn.interrupted(j.ctx)
	case <-j.conn.ended:
		return j.conn.Err()
	}
	if !byKernel {
		return j.moveInStages(how, intoGPU)
	}
	return withLane(e.gpu, j.launchAll)
}

// launchAll takes one launch, unless the batch is huge.
func (j *job) launchAll(lane *device.Lane) (err error) {
	dst, src := j.sides()
	if j.prepared != nil && device.MostPicks(j.prepared.blockBytes) > 0 {
		dstTable, srcTable, err := j.prepared.tablesFor(j)
		for at, n := 0, 0; err == nil && at < len(dst.Picks); at += n {
			if err = j.Check(); err == nil {
				n, err = lane.BeginPicked(dstTable, srcTable, dst.Picks[at:], src.Picks[at:], j.conn.e.kernels)
			}
		}
		if errors.Is(err, device.ErrOutside) {
			return cmp.Or(j.checkPicks(), refuse(j.op(), "leave them alone until it has ended", "the lists of blocks changed during the transfer"))
		}
		return err
	}
	to, from := dst.Start(), src.Start()
	for left, n := j.nbytes, uint64(0); err == nil && left > 0; left -= n {
		if err = j.Check(); err == nil {
			n, err = lane.Begin(&to, &from, left)
		}
	}
	return err
}
