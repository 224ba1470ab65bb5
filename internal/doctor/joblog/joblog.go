// Package joblog reads the raw logs of a job: those of NCCL, PyTorch, gloo and Tutti, and what
// launchers and the kernel add to them.
//
// Reading only takes notes, since order across processes means nothing and a process may be named
// long after it spoke. Who is which rank, and what is a cause, is decided once all logs are in.
package joblog

import (
	"cmp"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// Limits on what is kept, whatever the size of the logs. docs/doctor-logs.md states them.
const (
	maxRanks     = 1 << 16 // larger numbers are not taken for ranks
	maxVoices    = 1 << 17
	maxMembers   = 1 << 18 // communicators, counted once for each of their ranks
	maxPairs     = 1 << 20 // ends of links with sends or receives
	maxFindings  = 1 << 16
	maxCalls     = 1 << 21
	callsPerRank = 2048
	leastCalls   = 16 // for each rank, even past maxCalls
	repeatsKept  = 8  // of one signature from one voice, and the last one besides
)

// A budget counts what all logs keep of one kind.
type budget struct{ used atomic.Int64 }

func (b *budget) take(n, limit int) bool { return b.used.Add(int64(n)) <= int64(limit) }
func (b *budget) past(limit int) bool    { return b.used.Load() > int64(limit) }

// A Collector gathers the logs of one job.
type Collector struct {
	// Superseded, if set, reports whether dumps show that a later group has replaced the one to which
	// a rank gave an id. The id is evidence.Unknown if a line has none.
	Superseded func(rank, id int) bool

	voices, members, pairs, findings, calls budget

	mu   sync.Mutex
	logs []*log
}

// New returns a Collector that has read nothing.
func New() *Collector { return new(Collector) }

// Read takes in one log, in UTF-8, and reports whether it recognised anything. What came before an
// error is kept. Several logs may be read at once.
func (c *Collector) Read(name string, r io.Reader) (found bool, err error) {
	l := newLog(c, name)
	err = l.lines.each(r, l.scan)
	l.cut = err != nil
	l.finish()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.logs = append(c.logs, l)
	return l.found, err
}

// AddTo adds what the logs say to a job, whose dumps help to tell who is who. Clues come best
// first. It returns caveats for the reader, and must be called once, after every Read has returned.
func (c *Collector) AddTo(job *evidence.Job) (notes []string) {
	if !slices.ContainsFunc(c.logs, func(l *log) bool { return l.found }) {
		return nil
	}
	slices.SortStableFunc(c.logs, func(a, b *log) int { return cmp.Compare(a.name, b.name) })
	q := &inquest{logs: c.logs, dumps: job.Ranks, size: job.Size}
	q.partial = c.voices.past(maxVoices) || c.members.past(maxMembers) || c.pairs.past(maxPairs) || c.findings.past(maxFindings)
	if q.partial {
		q.note("The logs name more processes, communicators or errors than are kept, so some were passed over.")
	}
	q.keepLastAttempt()
	q.identify()
	q.keepLastGroups(c.Superseded)
	q.passLosses()
	q.sift()
	job.Clues = append(job.Clues, q.clues()...)
	job.Ranks = append(job.Ranks, q.ranks()...)
	if q.stated {
		job.Size = max(job.Size, q.size)
	}
	return q.notes
}
