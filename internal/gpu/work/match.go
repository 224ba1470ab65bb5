package work

import (
	"slices"

	"github.com/tutti/tutti/internal/call"
)

// A Poster is a post with whatever its user keeps beside it.
type Poster interface {
	comparable
	Posted() *Post
}

// A Match is the posts of one operation: a collective's by rank, or a send and then its receive.
type Match[P Poster] struct {
	Posts []P
	// Err is set if the posts disagree, and then nothing may run.
	Err     error
	arrived int
}

// A Matcher pairs up the posts of one communicator: collectives by their number, and transfers by
// ranks and tag in the order of posting. A collective here is among the ranks of this host.
type Matcher[P Poster] struct {
	global       []int
	local, named []int // the ranks of this host, and their global ranks
	forming      map[uint64]*Match[P]
	sends, recvs [][]P // unmatched, by receiver
	spare        []*Match[P]
	signatures   []call.Signature
	counts       counts[P]
}

// NewMatcher returns a matcher for ranks with the given global ranks. local is nil if all are on this host.
func NewMatcher[P Poster](global, local []int) *Matcher[P] {
	m := &Matcher[P]{global: global, forming: map[uint64]*Match[P]{}, sends: make([][]P, len(global)), recvs: make([][]P, len(global))}
	for rank, name := range global {
		if local == nil || slices.Contains(local, rank) {
			m.local, m.named = append(m.local, rank), append(m.named, name)
		}
	}
	m.signatures = make([]call.Signature, len(m.local))
	return m
}

// Local returns the rank of each post of a collective.
func (m *Matcher[P]) Local() []int { return m.local }

// Add takes a post and returns the match that it completes, if any.
func (m *Matcher[P]) Add(poster P) *Match[P] {
	p := poster.Posted()
	switch p.Signature.Kind {
	case call.Send:
		to := p.Signature.Root
		if i := slices.IndexFunc(m.recvs[to], func(recv P) bool { return pairs(p, recv.Posted()) }); i >= 0 {
			return m.pair(poster, take(&m.recvs[to], i))
		}
		m.sends[to] = append(m.sends[to], poster)
		return nil
	case call.Recv:
		if i := slices.IndexFunc(m.sends[p.Rank], func(send P) bool { return pairs(send.Posted(), p) }); i >= 0 {
			return m.pair(take(&m.sends[p.Rank], i), poster)
		}
		m.recvs[p.Rank] = append(m.recvs[p.Rank], poster)
		return nil
	}
	match := m.forming[p.Seq]
	if match == nil {
		match = m.newMatch(len(m.local))
		m.forming[p.Seq] = match
	}
	place, _ := slices.BinarySearch(m.local, p.Rank)
	match.Posts[place] = poster
	if match.arrived++; match.arrived < len(match.Posts) {
		return nil
	}
	delete(m.forming, p.Seq)
	match.Err = m.compare(match.Posts)
	return match
}

// Alone returns the match of a one-sided call.
func (m *Matcher[P]) Alone(poster P) *Match[P] {
	match := m.newMatch(1)
	match.Posts[0] = poster
	return match
}

func pairs(send, recv *Post) bool {
	return send.Tag == recv.Tag && (recv.Signature.Root == call.AnyRank || int(recv.Signature.Root) == send.Rank)
}

func take[P any](list *[]P, i int) P {
	taken := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return taken
}

func (m *Matcher[P]) pair(send, recv P) *Match[P] {
	match, s, r := m.newMatch(2), send.Posted(), recv.Posted()
	match.Posts[0], match.Posts[1] = send, recv
	match.Err = call.CompareTransfer(s.Signature, r.Signature, s.Rank, r.Rank, s.Tag, m.global)
	return match
}

func (m *Matcher[P]) compare(posts []P) error {
	for rank, p := range posts {
		m.signatures[rank] = p.Posted().Signature
	}
	first := posts[0].Posted()
	err := call.Compare(first.Seq, m.signatures, m.named)
	if kind := first.Signature.Kind; err == nil && (kind == call.AllGatherV || kind == call.AllToAllV) {
		m.counts = counts[P]{posts, uint64(first.Signature.Type.Size())}
		_, err = call.CompareCounts(first.Signature, first.Seq, &m.counts, m.named)
	}
	return err
}

type counts[P Poster] struct {
	posts        []P
	elementBytes uint64
}

func (c *counts[P]) Sends(rank, peer int) uint64 {
	return c.posts[rank].Posted().Srcs[peer].Bytes / c.elementBytes
}

func (c *counts[P]) Expects(rank, peer int) uint64 {
	return c.posts[rank].Posted().Dsts[peer].Bytes / c.elementBytes
}

func (m *Matcher[P]) newMatch(posts int) *Match[P] {
	var match *Match[P]
	if len(m.spare) > 0 {
		match = take(&m.spare, len(m.spare)-1)
	} else {
		match = new(Match[P])
	}
	match.Posts = slices.Grow(match.Posts, posts)[:posts]
	return match
}

// Recycle takes back a match that is no longer used.
func (m *Matcher[P]) Recycle(match *Match[P]) {
	clear(match.Posts)
	*match = Match[P]{Posts: match.Posts[:0]}
	m.spare = append(m.spare, match)
}

// Drop forgets the unmatched posts for which unwanted returns true.
func (m *Matcher[P]) Drop(unwanted func(P) bool) {
	var none P
	for seq, match := range m.forming {
		for rank, p := range match.Posts {
			if p != none && unwanted(p) {
				match.Posts[rank] = none
				match.arrived--
			}
		}
		if match.arrived == 0 {
			delete(m.forming, seq)
		}
	}
	for rank := range m.global {
		m.sends[rank] = slices.DeleteFunc(m.sends[rank], unwanted)
		m.recvs[rank] = slices.DeleteFunc(m.recvs[rank], unwanted)
	}
}
