package analysis

import (
	"fmt"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A program may post a receive long ahead, as for a message to stop, and go on with its work. Such a
// transfer is unfinished in every record, and says nothing of where its rank stands.

// overtaken reports whether a call is a transfer of Tutti's after which its rank made and finished another call.
func (c call) overtaken() bool {
	return c.transfer() && c.record.Origin == evidence.TuttiDump && c.rank.workedNs > c.IssuedNs
}

func (c call) aside() bool { return c.Aside && c.overtaken() }

// age is how long a call is known to have lasted.
func (c call) age() time.Duration {
	switch {
	case c.IssuedNs <= 0:
		return 0
	case c.EndedNs > c.IssuedNs:
		return time.Duration(c.EndedNs - c.IssuedNs)
	}
	return time.Duration(max(c.record.AsOfNs-c.IssuedNs, 0))
}

// setAside takes such transfers out of the unfinished calls, if the job hangs in another. If it does not,
// they are all that there is to explain.
func (v *view) setAside() {
	hangs := false
	for n := range v.ranks {
		r := &v.ranks[n]
		for _, c := range slices.Backward(r.calls) {
			if c.State == evidence.Done {
				r.workedNs = c.IssuedNs
				break
			}
		}
		hangs = hangs || slices.ContainsFunc(r.unfinished, func(i int) bool { return !r.calls[i].aside() && r.calls[i].age() >= patience })
	}
	for n := 0; hangs && n < len(v.ranks); n++ {
		r := &v.ranks[n]
		r.aside = filter(r.unfinished, func(i int) bool { return r.calls[i].aside() })
		r.unfinished = filter(r.unfinished, func(i int) bool { return !r.calls[i].aside() })
	}
}

// mentionAside says what a rank that seems to be in no call may yet be waiting for.
func (f *finding) mentionAside(r *rank) {
	if len(r.aside) > 0 {
		f.notes = append(f.notes, fmt.Sprintf("Rank %d also has an unfinished %s, but has finished later calls. If it now waits for that, look at the other end.",
			r.number, r.calls[r.aside[0]].label()))
	}
}
