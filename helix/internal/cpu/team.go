package cpu

import (
	"sync"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/simd"
)

const (
	// A sequence is cut into about wantedChunks chunks, within these sizes. Shorter chunks cost more to
	// add up than they gain in balance, and longer ones lose precision in float32.
	wantedChunks   = 64
	minChunkTokens = 256
	maxChunkTokens = 2048

	slotsPerThread = 3       // how far the others can run ahead of a thread that is held up
	threadWork     = 1 << 21 // the multiply-adds that are worth waking a thread for
)

// A chunk is the tokens [begin, end) of those that this rank holds of a sequence.
type chunk struct{ sequence, begin, end int }

// chunkTokens depends on nothing but a sequence's own length, so neither does its result.
func chunkTokens(held int) int {
	return min(max(held/wantedChunks&^(simd.BlockTokens-1), minChunkTokens), maxChunkTokens)
}

// A slot holds a chunk from when a thread takes it until it is retired.
type slot struct {
	chunk
	partial
	done bool
}

// A team is the threads of one rank. They take a job's chunks in order, each into the next slot of a
// ring, and finish them in any order. Chunks retire in order, which adds them to their sequence's
// total; whoever finishes the oldest does that. So the caller waits only for chunks that were taken,
// and never for a thread to wake.
//
// Invariant: retired <= taken <= retired+len(slots).
type team struct {
	g       *shard.Geometry
	job     job
	caller  *worker
	helpers int
	exited  sync.WaitGroup

	mu             sync.Mutex
	invited        sync.Cond // seats or closed has changed
	progressed     sync.Cond // retired has grown
	seats          int       // how many more helpers may join the job
	closed         bool
	next           chunk // where the next chunk begins
	left           int   // the job's chunks that nobody has taken
	taken, retired int
	slots          []slot
	retiring       bool // a thread owns total, and will look at the oldest slot again
	total          total
}

func newTeam(g *shard.Geometry, k *simd.Kernels, threads int) *team {
	t := &team{g: g, job: job{held: make([]int, g.MaxBatch)}, caller: newWorker(g, k), helpers: threads - 1, total: newTotal(g)}
	t.invited.L, t.progressed.L = &t.mu, &t.mu
	for range 2 + slotsPerThread*t.helpers {
		t.slots = append(t.slots, slot{partial: newPartial(g)})
	}
	for range t.helpers {
		w := newWorker(g, k)
		t.exited.Go(func() { t.help(w) })
	}
	return t
}

func (t *team) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.invited.Broadcast()
	t.exited.Wait()
}

// run does the job, with as many helpers as it has work for.
func (t *team) run() {
	chunks, tokens := 0, 0
	for _, held := range t.job.held {
		size := chunkTokens(held)
		chunks, tokens = chunks+max((held+size-1)/size, 1), tokens+held
	}
	work := tokens * t.g.Heads * (t.g.KeySize + t.g.ValueSize)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.next, t.left, t.taken, t.retired = chunk{}, chunks, 0, 0
	t.seats = max(min(t.helpers, chunks-1, work/threadWork-1), 0)
	for range t.seats {
		t.invited.Signal()
	}
	t.work(t.caller)
	t.seats = 0
	for t.retired < t.taken {
		t.progressed.Wait()
	}
}

func (t *team) help(w *worker) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for !t.closed {
		if t.seats == 0 {
			t.invited.Wait()
			continue
		}
		t.seats--
		t.work(w)
	}
}

// work attends to chunks until all are taken. It holds mu, except while it computes.
func (t *team) work(w *worker) {
	for t.left > 0 {
		s := t.take()
		if s == nil {
			t.progressed.Wait()
		}
		for s != nil {
			t.mu.Unlock()
			following := w.attend(&t.job, s, t.reserve)
			if t.isWhole(s.chunk) {
				s.send(&t.job.out, s.sequence)
			}
			t.mu.Lock()
			s.done = true
			t.retire()
			s = following
		}
	}
}

// reserve is take for a thread that does not hold mu.
func (t *team) reserve() *slot {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.take()
}

func (t *team) isWhole(c chunk) bool { return c.end-c.begin == t.job.held[c.sequence] }

// take returns the next chunk in its slot, or nil if either is lacking.
func (t *team) take() *slot {
	if t.left == 0 || t.taken == t.retired+len(t.slots) {
		return nil
	}
	s, held := &t.slots[t.taken%len(t.slots)], t.job.held[t.next.sequence]
	t.next.end = min(t.next.begin+chunkTokens(held), held)
	s.chunk = t.next
	if t.next.begin = t.next.end; t.next.end == held {
		t.next = chunk{sequence: t.next.sequence + 1}
	}
	t.taken, t.left = t.taken+1, t.left-1
	return s
}

// retire frees the oldest slots while they are done, unless another thread is at it.
func (t *team) retire() {
	if t.retiring {
		return
	}
	t.retiring = true
	for s := &t.slots[t.retired%len(t.slots)]; s.done; s = &t.slots[t.retired%len(t.slots)] {
		if !t.isWhole(s.chunk) {
			t.mu.Unlock()
			t.addUp(s)
			t.mu.Lock()
		}
		s.done = false
		t.retired++
		t.progressed.Broadcast()
	}
	t.retiring = false
}

func (t *team) addUp(s *slot) {
	if s.begin == 0 {
		t.total.reset()
	}
	t.total.add(t.caller.simd, &s.partial)
	if s.end == t.job.held[s.sequence] {
		t.total.send(&t.job.out, s.sequence)
	}
}
