package analysis

import (
	"slices"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// In a job that still runs, a wait is no fault until it has lasted this long.
const (
	patience         = 2 * time.Second  // for a rank that has not come
	patienceInFlight = 30 * time.Second // once all are there, since a call may be large
)

// A wait is an unfinished call, and where each of its ranks stands. All lists ascend.
type wait struct {
	call    call  // of the first rank that has it
	waiting []int // they are inside it
	queued  []int // they have made it, but are held up in an earlier call
	behind  []int // they never made it
	unseen  []int // their records are missing, or end too early to tell
	passed  []int // they got through it
	spared  []int // they lack it, but it was cut short before they could hold it up
	calls   []call
	blocked []int // those of waiting that can do nothing else
}

// ready reports whether no rank is known or suspected to keep the call from ending.
func (w *wait) ready() bool { return len(w.queued)+len(w.behind)+len(w.unseen) == 0 }

// findWaits lists the first unfinished call of every track, and the call that blocks each rank.
func (v *view) findWaits() {
	type key struct {
		group *group
		seq   int64
	}
	collectives := map[key]*wait{}
	for n := range v.ranks {
		r := &v.ranks[n]
		seen := map[*track]bool{}
		for k, i := range r.unfinished {
			c := r.calls[i]
			if seen[c.track] && k != r.reached-1 {
				continue
			}
			seen[c.track] = true
			w := collectives[key{c.group, c.Seq}]
			switch {
			case c.transfer():
				w = v.waitForPeer(r, i)
				v.waits = append(v.waits, w)
			case w == nil:
				w = v.waitForMembers(c)
				collectives[key{c.group, c.Seq}] = w
				v.waits = append(v.waits, w)
			}
			if k < r.reached && !slices.Contains(r.waits, w) {
				r.waits = append(r.waits, w)
			}
		}
	}
	dead := v.dead()
	for _, w := range v.waits {
		w.spare(dead)
	}
}

// spare excuses the living ranks that lack a call of Tutti's which another's fault or death soon
// ended. They may have been moments from it, and a call on a failed communicator is not recorded.
func (w *wait) spare(dead []int) {
	if len(w.behind) == 0 || w.call.record.Origin != evidence.TuttiDump {
		return
	}
	g := w.call.group
	if longest, _ := w.age(); longest < patience && (g.broken || slices.ContainsFunc(dead, func(m int) bool { return holds(g.members, m) })) {
		w.spared = filter(w.behind, func(m int) bool { return !holds(dead, m) })
		w.behind = filter(w.behind, func(m int) bool { return holds(dead, m) })
	}
}

func (w *wait) place(r *rank, i int) {
	c := r.calls[i]
	switch r.standing(i) {
	case passed:
		w.passed = append(w.passed, r.number)
	case queued:
		w.queued = append(w.queued, r.number)
	case inside:
		w.waiting, w.calls = append(w.waiting, r.number), append(w.calls, c)
		if !c.Async || c.State == evidence.Failed {
			w.blocked = append(w.blocked, r.number)
		}
	}
}

func (v *view) waitForMembers(c call) *wait {
	w, g := &wait{call: c}, c.group
	col := g.columns[c.Seq]
	if col == nil || g.blurred { // its partners cannot be found
		w.waiting, w.calls = []int{c.rank.number}, []call{c}
		return w
	}
	for _, m := range g.members {
		r := &v.ranks[m]
		switch i := g.find(r, c.Seq); {
		case i >= 0 && r.sight == whole:
			w.place(r, i)
		case i >= 0 || col.done || g.collectives(r).last > c.Seq:
			w.passed = append(w.passed, m)
		case r.sight == whole:
			w.behind = append(w.behind, m)
		default:
			w.unseen = append(w.unseen, m)
		}
	}
	return w
}

// waitForPeer finds the other end of a transfer. Where the two ends cannot be paired by counting,
// the peer's first unfinished transfer that fits is taken for it.
func (v *view) waitForPeer(r *rank, i int) *wait {
	c := r.calls[i]
	w := &wait{call: c}
	w.place(r, i)
	if c.track.peer < 0 {
		return w
	}
	peer := &v.ranks[c.track.peer]
	at := -1
	if other, paired := v.counterpart(c); paired {
		if k, _ := slices.BinarySearch(c.track.calls, int32(i)); k < len(other.calls) {
			at = int(other.calls[k])
		}
	} else if k := slices.IndexFunc(peer.unfinished, func(j int) bool { return fits(c, peer.calls[j]) }); k >= 0 {
		at = peer.unfinished[k]
	}
	switch {
	case at >= 0 && peer.standing(at) == inside:
		w.calls = append(w.calls, peer.calls[at])
	case at >= 0 && peer.standing(at) == queued:
		w.queued = distinct(append(w.queued, peer.number))
	case at >= 0:
		w.passed = []int{peer.number}
	case peer.sight == whole:
		w.behind = []int{peer.number}
	default:
		w.unseen = []int{peer.number}
	}
	return w
}

func fits(c, other call) bool {
	a, b := c.track, other.track
	return other.transfer() && c.group == other.group && a.kind != b.kind &&
		(b.peer == a.rank || b.peer < 0) && (a.tag == b.tag || a.tag < 0 || b.tag < 0)
}

// blind reports whether the partners of a call are not all known.
func (w *wait) blind() bool {
	c := w.call
	if c.transfer() {
		return c.track.peer < 0
	}
	return c.group.open || c.group.blurred || c.Seq <= 0
}

// opensRing reports whether a rank's record has lost the calls before this one, which may be unfinished too.
func (w *wait) opensRing() bool {
	return slices.ContainsFunc(w.calls, func(c call) bool { return c.record.Wrapped && !isLog(c.record) && c.Call == c.rank.calls[0].Call })
}

// age returns how long the calls are known to have lasted: the oldest, and the youngest.
func (w *wait) age() (longest, shortest time.Duration) {
	for k, c := range w.calls {
		age := c.age()
		if longest = max(longest, age); k == 0 || age < shortest {
			shortest = age
		}
	}
	return longest, shortest
}

// overdue reports whether a wait is a sign of trouble, rather than of a job at work.
func (v *view) overdue(w *wait) bool {
	if !v.running || v.failed {
		return true
	}
	longest, shortest := w.age()
	switch c := w.call; {
	case c.overtaken():
		return time.Duration(c.record.AsOfNs-c.rank.workedNs) >= patienceInFlight
	case w.ready() && len(stoppedIn(w)) == 0:
		return shortest >= patienceInFlight
	}
	return longest >= patience && len(w.blocked) > 0 || longest >= patienceInFlight
}

// listWaits returns the calls that ranks are inside of.
func (v *view) listWaits() []evidence.Wait {
	var list []evidence.Wait
	for _, w := range v.waits {
		if len(w.waiting) > 0 {
			awaited := distinct(slices.Concat(w.queued, w.behind, w.unseen))
			label := w.call.label()
			if slices.ContainsFunc(w.calls, func(c call) bool { return !c.transfer() && c.Shape.Op != w.call.Shape.Op }) {
				label = w.call.place()
			}
			list = append(list, evidence.Wait{
				Call: *w.call.key(), Label: label, Waiting: w.waiting, Awaited: awaited, AllThere: w.ready() && !w.blind() && len(w.spared) == 0,
			})
		}
	}
	return list
}
