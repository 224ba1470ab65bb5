package torchdump

import (
	"slices"
	"strconv"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A generation is the groups that a process made between an init_process_group and the next, by id.
type generation []*group

// world returns its default group, or nil if that has no entries.
func (gen generation) world() *group {
	if gen[0].Purpose != evidence.WorldPurpose {
		return nil
	}
	return gen[0]
}

func (gen generation) span() (firstNs, lastNs int64) {
	firstNs, lastNs = gen[0].firstNs, gen[0].lastNs
	for _, g := range gen {
		firstNs, lastNs = min(firstNs, g.firstNs), max(lastNs, g.lastNs)
	}
	return firstNs, lastNs
}

// breaks says of each group whether the entries of all before it end before those of the rest begin.
func (gen generation) breaks() []bool {
	breaks, firsts := make([]bool, len(gen)), make([]int32, len(gen))
	first, last := int32(maxEntries), int32(-1)
	for i, g := range slices.Backward(gen) {
		first = min(first, g.first)
		firsts[i] = first
	}
	for i, g := range gen {
		breaks[i], last = i > 0 && gen[i-1].id < g.id && last < firsts[i], max(last, g.last)
	}
	return breaks
}

// generations divides a dump's groups. PyTorch counts their names from 0 in each generation, so a
// default group or a number that is used again shows a new one, which began where the numbers fell.
func (d *Dump) generations() (list []generation) {
	if len(d.groups) == 0 {
		return nil
	}
	breaks := generation(d.groups).breaks()
	start, fell, previous := 0, 0, -1
	seenAt := map[int]int{}
	for i, g := range d.groups {
		number, err := strconv.Atoi(g.Name)
		if err != nil { // a hash of the members
			continue
		}
		if number <= previous || g.Purpose == evidence.WorldPurpose {
			fell = i
		}
		at, seen := seenAt[number]
		if (seen && at >= start || g.Purpose == evidence.WorldPurpose) && fell > start && breaks[fell] {
			list, start = append(list, d.groups[start:fell]), fell
		}
		previous, seenAt[number] = number, i
	}
	return append(list, d.groups[start:])
}

// A history is the generations that one dump shows, oldest first. It has at least one.
type history struct {
	*Dump
	generations []generation
	oneName     bool // each is a single group, which was made again while others lived on
}

func (h *history) last() generation { return h.generations[len(h.generations)-1] }
func (h *history) restarted() bool  { return len(h.generations) > 1 }

// lead returns the id and the number of collectives of the group that all ranks of a generation
// share, counting back from the last. They are -1 if the dump does not show it.
func (h *history) lead(back int) (id, calls int64) {
	if back < len(h.generations) {
		if gen := h.generations[len(h.generations)-1-back]; h.oneName || gen.world() != nil {
			return gen[0].id, gen[0].lastSeq
		}
	}
	return -1, -1
}

// beganNs returns a time after the last generation but one, and no later than the last one's calls.
func (h *history) beganNs() int64 {
	firstNs, _ := h.last().span()
	if !h.restarted() {
		return firstNs
	}
	_, endNs := h.generations[len(h.generations)-2].span()
	return endNs + (firstNs-endNs+1)/2
}

// closed counts the groups that had ended with so many collectives before the last generation. The
// counters remember those that the ring has dropped.
func (h *history) closed(calls int64) int {
	since, _ := h.lead(0)
	ids := map[int64]bool{}
	for id, n := range h.enqueued {
		if id < since && n == calls {
			ids[id] = true
		}
	}
	for _, g := range h.groups {
		if g.id < since && g.lastSeq == calls && calls > 0 {
			ids[g.id] = true
		}
	}
	return len(ids)
}

// keepsUpWith reports whether both rings are whole, and h has as many generations as the other.
func (h *history) keepsUpWith(other *history) bool {
	return !h.Rank.Wrapped && !other.Rank.Wrapped && len(h.generations) >= len(other.generations)
}

// lags reports whether h ends in an earlier generation than another. Ids differ between ranks that are
// in different numbers of groups, a rank may have made no call in some generation, and the hosts'
// clocks may differ, so none of these decides alone.
func (h *history) lags(other *history) bool {
	if h.keepsUpWith(other) {
		return false
	}
	whole := !h.Rank.Wrapped && !other.Rank.Wrapped
	id, calls := h.lead(0)
	otherID, otherCalls := other.lead(0)
	_, callsBefore := other.lead(1)
	_, lastNs := h.last().span()
	early := lastNs < other.beganNs()
	endsAlike := calls > 0 && (calls == callsBefore || !other.restarted() && other.closed(calls) > 0)
	switch {
	case !other.restarted():
		return early && 0 <= id && id < otherID && (id == 0 || endsAlike)
	case !early:
		return (whole || id == 0) && endsAlike && calls != otherCalls
	case whole || endsAlike:
		return true
	}
	return !h.mayHaveSlowClock(other)
}

// mayHaveSlowClock reports whether the counters put h in another's last generation, which its times do not.
func (h *history) mayHaveSlowClock(other *history) bool {
	id, _ := h.lead(0)
	otherID, otherCalls := other.lead(0)
	_, callsBefore := other.lead(1)
	switch {
	case id < 0 || otherID >= 0 && h.last()[0].doneSeq > otherCalls:
		return false
	case callsBefore <= 0 || len(h.enqueued) == 0:
		return id == otherID
	}
	return h.closed(callsBefore) >= other.closed(callsBefore)
}

// divide splits h's last generation where another dump shows a new one to begin. That does not show
// in a rank that has since used only groups of new names.
func (h *history) divide(other *history) {
	_, calls := h.lead(0)
	_, callsBefore := other.lead(1)
	if !other.restarted() || calls >= 0 && callsBefore >= 0 && calls != callsBefore || h.keepsUpWith(other) {
		return
	}
	gen, beganNs := h.last(), other.beganNs()
	i := slices.IndexFunc(gen, func(g *group) bool { return g.lastNs >= beganNs })
	if i > 0 && gen.breaks()[i] {
		if firstNs, _ := gen[i:].span(); firstNs >= beganNs {
			h.generations = append(h.generations[:len(h.generations)-1], gen[:i], gen[i:])
		}
	}
}

// leaders returns the histories that may be furthest on: of the whole ones that with most generations,
// of the wrapped ones that with the latest restart, and that which holds only the latest calls.
func leaders(histories []*history) []*history {
	var best [3]*history
	for _, h := range histories {
		id, _ := h.lead(0)
		kind := 0
		switch {
		case h.restarted() && h.Rank.Wrapped:
			kind = 1
		case h.restarted():
		case id > 0 && !h.oneName:
			kind = 2
		default:
			continue
		}
		old := best[kind]
		if counted := old != nil && kind == 0 && len(h.generations) != len(old.generations); counted {
			if len(h.generations) > len(old.generations) {
				best[kind] = h
			}
		} else if old == nil || h.beganNs() > old.beganNs() {
			best[kind] = h
		}
	}
	return slices.DeleteFunc(best[:], func(h *history) bool { return h == nil })
}

// laggards returns the histories that end before the latest generation. It returns nil if no dump
// shows that there was more than one.
func laggards(histories []*history) map[*history]bool {
	ahead := leaders(histories)
	if len(ahead) == 0 {
		return nil
	}
	behind := map[*history]bool{}
	for _, h := range histories {
		for _, leader := range ahead {
			h.divide(leader)
		}
		if slices.ContainsFunc(ahead, h.lags) {
			behind[h] = true
		}
	}
	if len(behind) == len(histories) { // the signs contradict each other
		clear(behind)
	}
	return behind
}
