package analysis

import (
	"hash/fnv"
	"strconv"
)

const (
	// Ranks whose last contextCalls calls were alike, numbers included, are at the same place in the
	// same program, though in different groups: they are peers.
	contextCalls = 32
	// Peers are compared from this many calls before the place where each stands.
	comparedCalls = 1024
)

// paths records what each rank did next, for every place that ranks have been at.
type paths struct {
	forks map[uint64]*turn
	marks map[*step]uint64
	grain grain
}

// A turn is one way on from a place.
type turn struct {
	mark     uint64
	ranks    int
	position // of the first rank to take it
	other    *turn
}

func (v *view) pathsAt(at grain) *paths {
	if v.paths[at] == nil {
		p := &paths{forks: map[uint64]*turn{}, marks: map[*step]uint64{}, grain: at}
		for n := range v.ranks {
			r := &v.ranks[n]
			stands := len(r.calls)
			if len(r.unfinished) > 0 {
				stands = r.unfinished[r.reached-1]
			}
			p.walk(r, stands-comparedCalls, min(stands+comparedCalls, len(r.calls)), func(i int, place, mark uint64) {
				t := p.forks[place]
				for t != nil && t.mark != mark {
					t = t.other
				}
				if t == nil {
					t = &turn{mark: mark, position: position{r, i}, other: p.forks[place]}
					p.forks[place] = t
				}
				t.ranks++
			})
		}
		v.paths[at] = p
	}
	return v.paths[at]
}

// walk visits calls from..to-1 of a rank with a rolling hash of the place before each, and its mark.
func (p *paths) walk(r *rank, from, to int, visit func(i int, place, mark uint64)) {
	const base = 0x9e3779b97f4a7c15
	oldest := uint64(1)
	for range contextCalls {
		oldest *= base
	}
	var place uint64
	var recent [contextCalls]uint64
	for i := max(from-contextCalls, 0); i < to; i++ {
		mark := p.markOf(r.calls[i], r.sinceLikeCall(i))
		if i >= from && (i >= contextCalls || !r.record.Wrapped) {
			visit(i, place, mark)
		}
		place = place*base + mark - recent[i%contextCalls]*oldest
		recent[i%contextCalls] = mark
	}
}

// sinceLikeCall returns how many calls ago the rank last used the same group, or 0 if that is long
// ago. It tells apart groups that look alike, whose names mean nothing to a peer.
func (r *rank) sinceLikeCall(i int) int {
	for n := 1; n <= min(i, contextCalls/2); n++ {
		if r.calls[i-n].group == r.calls[i].group {
			return n
		}
	}
	return 0
}

// markOf hashes what a call has in common with the same call of a peer.
func (p *paths) markOf(c call, since int) uint64 {
	mark, ok := p.marks[c.step]
	if !ok {
		f, g, t := c.form.at(p.grain), c.group, c.track
		text := []byte(g.purpose + "\x00" + f.op + "\x00" + f.dtype + "\x00" + f.reduction)
		var way int64
		if c.transfer() {
			way = int64(t.peer - t.rank)
		}
		for _, n := range []int64{int64(g.size), f.count, int64(f.root), way} {
			text = strconv.AppendInt(append(text, 0), n, 10)
		}
		hash := fnv.New64a()
		_, _ = hash.Write(text) // which cannot fail
		mark = hash.Sum64()
		p.marks[c.step] = mark
	}
	mark = (mark ^ uint64(c.Seq) ^ uint64(since)<<56) * 0xbf58476d1ce4e5b9
	return mark ^ mark>>31
}

// vote returns how many ranks took a turn, and the most common other turn at that place, or nil.
func (p *paths) vote(place, mark uint64) (alike int, rival *turn) {
	for t := p.forks[place]; t != nil; t = t.other {
		if t.mark == mark {
			alike = t.ranks
		} else if rival == nil || t.ranks >= rival.ranks {
			rival = t
		}
	}
	return alike, rival
}
