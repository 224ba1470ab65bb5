package analysis

import (
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// findReached counts the unfinished calls that are under way: all up to the first that holds the
// rank up, with those that were made in one batch with it.
func (r *rank) findReached() {
	lastEnded := -1
	for i, c := range slices.Backward(r.calls) {
		if c.State == evidence.Done || c.Started {
			lastEnded = i
			break
		}
	}
	for k, i := range r.unfinished {
		if k > 0 && i > lastEnded {
			if before := r.unfinished[k-1]; before >= lastEnded && r.blocks(before) && !batched(r.calls[before], r.calls[i]) {
				break
			}
		}
		r.reached++
	}
}

// blocks reports whether a call keeps the rank's later calls from starting. gloo's calls block the
// program itself, so one that another follows did not.
func (r *rank) blocks(i int) bool {
	c := r.calls[i]
	return !c.Async && (c.record.Origin != evidence.GlooDump || i == len(r.calls)-1)
}

// batched reports whether two calls were started together. A log does not say, but its transfers may have been.
func batched(a, b call) bool {
	if a.record.Origin == evidence.TuttiDump {
		return a.IssuedNs == b.IssuedNs
	}
	if a.record.Origin == evidence.CallLog && a.transfer() && b.transfer() {
		return a.group == b.group
	}
	return a.group == b.group && a.transfer() == b.transfer() && a.Seq == b.Seq
}

// standing says where a rank stands with one of its calls.
type standing uint8

const (
	passed standing = iota
	inside
	queued
)

func (r *rank) standing(i int) standing {
	k, ok := slices.BinarySearch(r.unfinished, i)
	switch {
	case !ok:
		return passed
	case k < r.reached:
		return inside
	}
	return queued
}

// counterpart returns the track at the other end of a transfer, and whether the two can be paired
// by counting from their starts.
func (v *view) counterpart(c call) (other track, paired bool) {
	t := c.track
	if t.peer < 0 {
		return track{}, false
	}
	l := lane{t.peer, evidence.Send + evidence.Recv - t.kind, t.rank, t.tag}
	if found := c.group.tracks[l]; found != nil {
		other = *found
	}
	receiver := l
	if t.kind == evidence.Recv {
		receiver = t.lane
	}
	receiver.peer = evidence.Unknown
	peer := v.ranks[t.peer].record
	return other, peer != nil && !peer.Wrapped && !c.record.Wrapped && c.group.tracks[receiver] == nil
}
