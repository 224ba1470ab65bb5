package gpu

import (
	"slices"
	"sync/atomic"
)

// A Watch finds errors that a feature's kernels have noted in GPU memory. A stream that has it asks it
// before it lets the user have any results.
type Watch struct {
	check func() error
	ended atomic.Bool
}

// NewWatch returns a watch that calls check, on any goroutine, until it is ended.
func NewWatch(check func() error) *Watch { return &Watch{check: check} }

// End has streams forget the watch.
func (w *Watch) End() { w.ended.Store(true) }

// Watch gives the stream a watch. It passes to streams that wait for this one, or launch its graphs.
func (s *Stream) Watch(watches ...*Watch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range watches {
		if !slices.Contains(s.watches, w) { // the list is never changed in place, so it can be read without the lock
			s.watches = append(slices.DeleteFunc(slices.Clone(s.watches), func(w *Watch) bool { return w.ended.Load() }), w)
		}
	}
}

func (s *Stream) watchList() []*Watch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watches
}

// watched returns the first error of the stream's watches. The others keep theirs for the next time.
func (s *Stream) watched() (err error) {
	for _, w := range s.watchList() {
		if err == nil && !w.ended.Load() {
			err = w.check()
		}
	}
	return err
}
