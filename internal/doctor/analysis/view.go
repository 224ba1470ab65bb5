package analysis

import (
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// maxRanks bounds what a stray number in a file's name can cost.
const maxRanks = 1 << 18

// A view is the job as one set of inputs shows it.
type view struct {
	job    *evidence.Job
	ranks  []rank
	groups []*group
	sized  bool  // an input gives the number of ranks; otherwise the highest may have left no trace
	unseen []int // the ranks whose last call is not known
	lost   []int // those that the job has gone on without, whose records are left out

	failed  bool // something is known to have gone wrong
	running bool // the records were taken while the job went on

	waits []*wait

	strays []int // ranks that are out of range, or not in a group that their records use
	forms  map[form]*form
	sites  siteNumbers
	paths  [grains]*paths
}

// A rank is all that the view has of one rank.
type rank struct {
	number     int
	host, gpu  string
	fate       evidence.Fate
	error      string
	record     *evidence.Rank // its fullest, or nil
	sight      sight
	calls      []call
	unfinished []int // indexes of calls, ascending
	reached    int   // how many of those it has got to; the rest are queued behind them
	aside      []int // indexes of the unfinished transfers that do not hold it up
	workedNs   int64 // when it made its latest call that is done
	doubtful   bool  // it has none, but its last call may have failed
	waits      []*wait
	histories  [grains]*history

	presumedOut bool // its record has its last call pending, but others got through that
}

// sight says how well the end of a rank's calls is known.
type sight uint8

const (
	absent sight = iota // it left no record
	cut                 // its record is damaged
	stale               // others finished calls with it that its record lacks
	whole
)

func (r *rank) idle() bool { return r.sight == whole && len(r.unfinished) == 0 }

// unoccupied reports whether a rank is in no call, with nothing to show that it failed in one or is done.
func (r *rank) unoccupied() bool { return r.idle() && !r.doubtful && r.fate != evidence.Finished }

// A call is an input's call, with what the view has worked out about it.
type call struct {
	*evidence.Call
	*step
}

// A step is what the calls of one record that have the same group and shape share.
type step struct {
	record *evidence.Rank
	rank   *rank
	group  *group
	track  *track
	form   *form
}

func (c call) transfer() bool { return c.Shape.Kind != evidence.Collective }

func newView(job *evidence.Job, origins []evidence.Origin) *view {
	v := &view{job: job, forms: map[form]*form{}}
	records := v.enrol(origins)
	groups := v.findGroups(records)
	for i := range v.ranks {
		v.merge(&v.ranks[i], records[i], groups)
	}
	v.retireLateEntries()
	v.tabulate()
	v.settle()
	v.findWaits()
	return v
}

// enrol makes the ranks, and returns each one's records of the given origins, the fullest first.
func (v *view) enrol(origins []evidence.Origin) [][]*evidence.Rank {
	var all []*evidence.Rank
	for _, record := range v.job.Ranks {
		if record.Number >= 0 && record.Number < maxRanks {
			all = append(all, record)
		} else if record.Number > 0 {
			v.strays = append(v.strays, record.Number)
		}
	}
	slices.SortFunc(all, fullestFirst)

	size := v.countRanks(all)
	v.ranks = make([]rank, size)
	for i := range v.ranks {
		v.ranks[i].number = i
	}
	v.lost = filter(lostRanks(all), func(m int) bool { return m < size })
	all = slices.DeleteFunc(all, func(record *evidence.Rank) bool { return holds(v.lost, record.Number) })
	for _, m := range v.lost {
		v.ranks[m].fate = evidence.Finished
	}
	records := make([][]*evidence.Rank, size)
	running := 0
	for _, record := range all {
		r := &v.ranks[record.Number]
		r.describe(record)
		if slices.Contains(origins, record.Origin) && (len(record.Calls) > 0 || !isLog(record)) {
			records[r.number] = append(records[r.number], record)
		}
		if record.Fate == evidence.Running {
			running++
		}
		v.failed = v.failed || record.Fate == evidence.Died || record.Fate == evidence.GaveUp
	}
	v.failed = v.failed || slices.ContainsFunc(v.job.Clues, func(c evidence.Clue) bool { return c.Role != evidence.Hint && !c.Outside })
	v.running = v.job.Live || (running > 0 && running == len(all))
	return records
}

func (v *view) countRanks(records []*evidence.Rank) int {
	size := max(v.job.Size, 0)
	v.sized = size > 0
	seen := map[*int]bool{} // readers share lists of members
	for _, record := range records {
		size = max(size, record.Number+1)
		for _, g := range record.Groups {
			if len(g.Members) > 0 && !seen[&g.Members[0]] {
				size, seen[&g.Members[0]] = max(size, slices.Max(g.Members)+1), true
			}
			size = max(size, g.Size)
			v.sized = v.sized || (g.Purpose == evidence.WorldPurpose && max(g.Size, len(g.Members)) > 0)
		}
		if record.Origin != evidence.GlooDump {
			continue
		}
		for i := range record.Calls {
			if c := &record.Calls[i]; c.Shape.Op == "all_gather" && c.Group.Purpose == evidence.WorldPurpose {
				n := gatheredRanks(c.Shape)
				size, v.sized = max(size, n), v.sized || n > 0
				break
			}
		}
	}
	return min(size, maxRanks)
}

// describe takes from a record what better ones have not told.
func (r *rank) describe(record *evidence.Rank) {
	if r.host == "" {
		r.host = record.Host
	}
	if r.gpu == "" {
		r.gpu = record.GPU
	}
	if record.Fate > r.fate || (record.Fate == r.fate && r.error == "") {
		r.fate, r.error = record.Fate, record.Error
	}
}

func isLog(record *evidence.Rank) bool {
	return record.Origin == evidence.CallLog || record.Origin == evidence.ErrorLog
}

// locate returns a rank with its host and GPU, as far as they are known.
func (v *view) locate(number int) evidence.Culprit {
	c := evidence.Culprit{Rank: number}
	if number >= 0 && number < len(v.ranks) {
		c.Host, c.GPU = v.ranks[number].host, v.ranks[number].gpu
	}
	for _, clue := range v.job.Clues {
		if len(clue.Culprits) == 1 && clue.Culprits[0] == number {
			if c.Host == "" {
				c.Host = clue.Host
			}
			if c.GPU == "" {
				c.GPU = clue.GPU
			}
		}
	}
	return c
}

// where returns the ranks that satisfy a condition, ascending.
func (v *view) where(is func(*rank) bool) []int {
	var numbers []int
	for i := range v.ranks {
		if is(&v.ranks[i]) {
			numbers = append(numbers, i)
		}
	}
	return numbers
}
