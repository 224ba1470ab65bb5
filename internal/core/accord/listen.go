package accord

import (
	"fmt"
	"math/big"
	"slices"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gossip"
)

// news is what one look at the forum means for this rank. Earlier fields outrank later ones.
type news struct {
	exclusion error // why this rank cannot go on, whatever the others do
	failure   error // why a member has quit
	committed bool  // a member has, to the stage that this rank holds
	stage     stage // where this rank belongs now
	awaited   []int // the members that are behind this rank
	obstacle  error
}

// ends reports whether there is no point in staying in a stage.
func (n news) ends(current stage) bool {
	return n.exclusion != nil || n.failure != nil || n.committed || !n.stage.equal(current) || n.obstacle != nil
}

// listen changes nothing.
func (a *agreement) listen() news {
	n := news{exclusion: a.Ended(), stage: stage{a.own.attempt, new(big.Int).Set(a.own.members)}}
	if n.exclusion != nil {
		return n
	}
	survey := a.Forum.Survey()
	for _, rank := range a.own.ranks() {
		if rank != a.Rank {
			a.hear(&n, rank, survey[rank])
		}
	}
	if n.exclusion != nil || n.failure != nil || n.committed {
		return n
	}
	members := n.stage.ranks()
	if n.exclusion = a.checkMajority(members, survey); a.Obstacle != nil {
		n.obstacle = a.Obstacle(members)
	}
	return n
}

func (a *agreement) hear(n *news, rank int, status gossip.Status) {
	theirs := decode(status.Statement)
	current := theirs.session == a.own.session
	switch {
	case theirs.phase == disowned:
		n.exclusion = a.blame(rank, "never took up this communicator, and may have gone on in another")
	case theirs.session > a.own.session && theirs.session == lastSession:
		n.failure = Interruption(a.Global[rank], a.Op)
	case theirs.session > a.own.session, current && theirs.phase == quit:
		n.failure = fault.Decode(theirs.failure)
	case current && theirs.phase == committed && a.held != nil && theirs.equal(*a.held):
		n.committed = true
	case current && (theirs.phase == committed || !theirs.has(a.Rank)):
		n.exclusion = a.blame(rank, fmt.Sprintf("could not reach rank %d, and has gone on without it", a.Global[a.Rank]))
	case current:
		n.stage.attempt = max(n.stage.attempt, theirs.attempt)
		n.stage.members.And(n.stage.members, theirs.members)
	}
	if status.Gone {
		n.stage.members.SetBit(n.stage.members, rank, 0)
	} else if !current || !theirs.equal(a.own.stage) || theirs.phase < a.own.phase {
		n.awaited = append(n.awaited, rank)
	}
}

// Interruption returns the error of a call that ends because a rank has begun its last agreement.
func Interruption(global int, op string) error {
	return &fault.PeerError{Peer: global, Op: op, Cause: "began to shrink the communicator", Remedy: "call Shrink on every rank", Left: true}
}

func (a *agreement) blame(rank int, cause string) error {
	return &fault.PeerError{Peer: a.Global[rank], Op: a.Op, Cause: cause, Remedy: "end this rank, or let it join again as a replacement"}
}

// checkMajority keeps both sides of a cut from going on. The members must outnumber the ranks that may
// be on another side, or equal them and have the lowest rank.
func (a *agreement) checkMajority(members []int, survey []gossip.Status) error {
	var beyond []int
	for rank, status := range survey {
		if status.Doubtful && rank != a.Rank {
			beyond = append(beyond, rank)
		}
	}
	if len(members) > len(beyond) || len(members) == len(beyond) && members[0] < beyond[0] {
		return nil
	}
	unreachable := a.globals(beyond)
	return &fault.PeerError{
		Peer: unreachable[0], Op: a.Op, Unreachable: unreachable,
		Cause: fmt.Sprintf("cannot be reached and may still be running; %s cannot outvote %s",
			fault.Ranks(a.globals(members)), fault.Ranks(unreachable)),
		Remedy: "end this side of the job, since the other may have gone on",
	}
}

func (a *agreement) globals(ranks []int) (global []int) {
	for _, rank := range ranks {
		global = append(global, a.Global[rank])
	}
	slices.Sort(global)
	return global
}
