package helix

import (
	"cmp"
	"sync"

	"github.com/tutti/tutti/helix/internal/shard"
)

// faults sorts out to whom the kernels' faults go.
//
// A call that waits returns its own fault, and no other: ranks learn of queued faults at different times,
// but must agree on which calls have failed.
type faults struct {
	mu      sync.Mutex  // a stream may take a fault on any goroutine
	closed  bool        // written only by the group's own goroutine, which reads it without the lock
	claimed bool        // what the kernels find now belongs to a call that waits
	earlier shard.Fault // of queued calls, set aside by one that waits
}

// takeFault returns the first fault of queued calls that nothing has returned yet.
func (s *state) takeFault() (err error) {
	f := &s.faults
	f.mu.Lock()
	defer f.mu.Unlock()
	var latest shard.Fault
	if !f.closed && !f.claimed {
		latest, err = s.kernels.TakeFault()
	}
	first := cmp.Or(f.earlier, latest)
	if f.earlier = (shard.Fault{}); first.Kind != shard.NoFault && s.comm.Failed() {
		return err // a merge behind a call that was given up has read notes that nobody wrote
	}
	return cmp.Or(err, s.errorOf(first))
}

// claimFaults comes before a call that waits, when earlier calls have ended.
func (s *state) claimFaults() error {
	f := &s.faults
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.claimed = true; !s.queues {
		return nil
	}
	fault, err := s.kernels.TakeFault()
	f.earlier = cmp.Or(f.earlier, fault)
	return err
}

// ownFault returns what the kernels have found since claimFaults, if that was called.
func (s *state) ownFault() error {
	f := &s.faults
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.claimed {
		return nil
	}
	f.claimed = false
	fault, err := s.kernels.TakeFault()
	return cmp.Or(err, s.errorOf(fault))
}
