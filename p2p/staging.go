package p2p

import (
	"cmp"
	"errors"
	"sync"

	"github.com/tutti/tutti/p2p/internal/blocks"
	"github.com/tutti/tutti/p2p/internal/device"
	"github.com/tutti/tutti/p2p/internal/hostcopy"
)

// A stage is a part of a transfer between a GPU and host memory that its kernels cannot reach.
type stage struct {
	how      hostcopy.Copy
	intoGPU  bool
	to, from blocks.Cursor
	nbytes   uint64
}

// moveInStages has a place in e.launches. The host's copy is slower than the GPU's, so a long transfer
// takes spare places too, and gives each a thread and an equal part.
func (j *job) moveInStages(how hostcopy.Copy, intoGPU bool) error {
	e, parts := j.conn.e, uint64(1)
	for most := uint64(hostcopy.Threads(j.nbytes / 2)); parts < most && e.takeSpareLaunch(); { // two chunks each, to overlap
		parts++
	}
	dst, src := j.sides()
	rest := stage{how, intoGPU, dst.Start(), src.Start(), j.nbytes}
	if parts == 1 {
		return rest.run(e.gpu)
	}
	var helpers sync.WaitGroup
	errs := make([]error, parts)
	for i := parts - 1; i > 0; i-- {
		part := rest
		part.nbytes = rest.nbytes / (i + 1) / device.StagingBytes * device.StagingBytes
		helpers.Go(func() {
			errs[i] = part.run(e.gpu)
			<-e.launches
		})
		rest.to.Skip(part.nbytes)
		rest.from.Skip(part.nbytes)
		rest.nbytes -= part.nbytes
	}
	errs[0] = rest.run(e.gpu)
	helpers.Wait()
	return cmp.Or(errs...)
}

// takeSpareLaunch leaves the last place, so that a short transfer need not wait for a long one.
func (e *Endpoint) takeSpareLaunch() bool {
	if len(e.launches) >= cap(e.launches)-1 {
		return false
	}
	select {
	case e.launches <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s *stage) run(g *device.GPU) error {
	return withLane(g, func(first *device.Lane) error {
		return withLane(g, func(second *device.Lane) error {
			if s.intoGPU {
				return s.in([2]*device.Lane{first, second})
			}
			return s.out([2]*device.Lane{first, second})
		})
	})
}

// withLane returns when the lane's kernels have ended.
func withLane(g *device.GPU, use func(*device.Lane) error) error {
	lane, err := g.Lane()
	if err != nil {
		return err
	}
	defer lane.Release()
	return errors.Join(use(lane), lane.Wait())
}

// in copies a chunk to one lane's staging memory while the other lane's kernel empties its own.
func (s *stage) in(lanes [2]*device.Lane) (err error) {
	for left, turn := s.nbytes, 0; err == nil && left > 0; turn ^= 1 {
		lane, n := lanes[turn], min(left, device.StagingBytes)
		staging := lane.StagingOnHost(n)
		if err = lane.Wait(); err == nil {
			err = s.how.Run(&staging, &s.from, n)
		}
		if left -= n; err == nil {
			err = lane.Scatter(&s.to, n)
		}
	}
	return err
}

// out is its reverse.
func (s *stage) out(lanes [2]*device.Lane) error {
	err := lanes[0].Gather(&s.from, min(s.nbytes, device.StagingBytes))
	for left, turn := s.nbytes, 0; err == nil && left > 0; turn ^= 1 {
		n := min(left, device.StagingBytes)
		if left -= n; left > 0 {
			err = lanes[turn^1].Gather(&s.from, min(left, device.StagingBytes))
		}
		var staging blocks.Cursor
		if err == nil {
			staging, err = lanes[turn].StagingOnHost(n), lanes[turn].Wait()
		}
		if err == nil {
			err = s.how.Run(&s.to, &staging, n)
		}
	}
	return err
}
