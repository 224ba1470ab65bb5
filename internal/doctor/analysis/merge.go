package analysis

import (
	"cmp"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// fullestFirst orders records by rank, then dumps before logs and later moments before earlier.
func fullestFirst(a, b *evidence.Rank) int {
	if a.Number != b.Number {
		return cmp.Compare(a.Number, b.Number)
	}
	return cmp.Or(slices.Compare(fullness(b), fullness(a)), cmp.Compare(a.File, b.File), cmp.Compare(a.Origin, b.Origin))
}

func fullness(record *evidence.Rank) []int64 {
	var last evidence.Call
	var ended int64
	if n := len(record.Calls); n > 0 {
		last = record.Calls[n-1]
	}
	for i := range record.Calls {
		ended += one(record.Calls[i].State > evidence.Pending)
	}
	return []int64{one(!isLog(record)), last.IssuedNs, one(!record.Cut), record.AsOfNs, ended, int64(len(record.Calls)), one(last.Site != nil)}
}

func one(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// merge makes one timeline of a rank's records: the fullest of each library, and what error
// messages add to them.
func (v *view) merge(r *rank, records []*evidence.Rank, groups directory) {
	if len(records) == 0 {
		return
	}
	r.record, r.sight = records[0], whole
	var taken []evidence.Origin
	for _, record := range records {
		if record.Origin == evidence.ErrorLog || slices.Contains(taken, record.Origin) {
			continue
		}
		taken = append(taken, record.Origin)
		r.calls = v.appendCalls(r.calls, r, record, groups)
		if record.Cut {
			r.sight = cut
		}
	}
	if len(taken) > 1 {
		slices.SortStableFunc(r.calls, func(a, b call) int { return cmp.Compare(a.IssuedNs, b.IssuedNs) })
	}
	for _, record := range records {
		if record.Origin == evidence.ErrorLog {
			r.addErrors(v.appendCalls(nil, r, record, groups))
		}
	}
	for i, c := range r.calls {
		v.failed = v.failed || c.State == evidence.Failed
		if t := c.track; c.transfer() || c.Seq > t.last {
			t.calls, t.last = append(t.calls, int32(i)), c.Seq
		}
	}
}

func (v *view) appendCalls(calls []call, r *rank, record *evidence.Rank, groups directory) []call {
	type key struct {
		group *evidence.Group
		shape *evidence.Shape
	}
	steps := map[key]*step{}
	calls = slices.Grow(calls, len(record.Calls))
	for i := range record.Calls {
		c := &record.Calls[i]
		s, ok := steps[key{c.Group, c.Shape}]
		if !ok {
			if g := groups[record][c.Group]; g != nil && holds(g.members, r.number) {
				s = &step{record, r, g, g.trackFor(r.number, c.Shape), v.formOf(c.Shape, record.Origin)}
			} else {
				v.strays = append(v.strays, r.number)
			}
			steps[key{c.Group, c.Shape}] = s
		}
		if s != nil {
			calls = append(calls, call{c, s})
		}
	}
	return calls
}

// addErrors adds the calls that error messages name, unless the rank's timeline has got that far.
// A message that gives no peer cannot be told from the transfers of a dump.
func (r *rank) addErrors(named []call) {
	type key struct {
		group    *group
		transfer bool
	}
	last := map[key]int64{}
	for _, c := range r.calls {
		k := key{c.group, c.transfer()}
		last[k] = max(last[k], c.Seq)
	}
	slices.SortStableFunc(named, func(a, b call) int { return cmp.Compare(a.Seq, b.Seq) })
	for _, c := range named {
		k := key{c.group, c.transfer()}
		if seq, ok := last[k]; !ok || c.Seq > seq {
			r.calls, last[k] = append(r.calls, c), c.Seq
			if c.State != evidence.Done {
				r.sight = whole // wherever its dump ends, this is where it stopped
			}
		}
	}
}
