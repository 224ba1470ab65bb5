package span

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/roster"
)

// Ranks that differ in a call may choose different plans, and then never get each other's messages.
// So a rank that has waited a while compares its call with its neighbours' in the gossip. Any difference
// shows between some pair of neighbours, and only then are all ranks asked.
const (
	suspectAfter  = 150 * time.Millisecond
	longestPause  = time.Second // between inquiries into one call
	answerTime    = 500 * time.Millisecond
	maxSuspicions = 8
)

type inquiry struct {
	cases chan suspicion

	mu     sync.Mutex
	recent [maxSuspicions]struct {
		subject     roster.Subject
		since, next time.Time
	}
	oldest int
}

type suspicion struct {
	subject   roster.Subject
	otherwise error // set in a dispute
}

func (n *news) Suspect(s roster.Subject) {
	if (s.Seq > 0 || s.Signature.Root == call.AnyRank) && n.isDue(s) { // the library's own calls have no number, and are in no log
		n.open(suspicion{subject: s})
	}
}

func (n *news) Dispute(seq uint64, otherwise error) {
	n.open(suspicion{roster.Subject{Seq: seq}, otherwise})
}

func (n *news) open(s suspicion) {
	select {
	case n.cases <- s:
	default: // the waiter will be back
	}
}

func (n *news) isDue(s roster.Subject) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := time.Now()
	for i := range n.recent {
		if seen := &n.recent[i]; seen.subject == s {
			due := now.After(seen.next)
			if due {
				seen.next = now.Add(min(now.Sub(seen.since)/2, longestPause))
			}
			return due
		}
	}
	seen := &n.recent[n.oldest]
	seen.subject, seen.since, seen.next, n.oldest = s, now, now.Add(suspectAfter), (n.oldest+1)%maxSuspicions
	return false
}

func (n *news) inquire() {
	for {
		select {
		case <-n.life.Done():
			return
		case s := <-n.cases:
			if n.roster.Err() != nil {
				continue
			}
			ctx, cancel := context.WithTimeout(n.life, 4*answerTime)
			if err := n.judge(ctx, s); err != nil {
				_ = n.roster.Raise(err)
			}
			cancel()
		}
	}
}

func (n *news) judge(ctx context.Context, s suspicion) error {
	switch signature := s.subject.Signature; {
	case signature.Kind.IsTransfer() && signature.Root == call.AnyRank:
		n.watchAllIfAlone()
	case signature.Kind.IsTransfer():
		q := question{Topic: aboutTransfer, Kind: signature.Kind.Opposite(), Peer: int32(n.roster.Rank), Tag: int32(s.subject.Tag)}
		if theirs, ok := n.ask(ctx, int(signature.Root), q); ok {
			return n.roster.CompareMemory(s.subject, theirs.Signature)
		}
	case s.otherwise != nil || n.neighbourDiffers(ctx, s.subject.Seq):
		return n.vote(ctx, s.subject.Seq, s.otherwise)
	}
	return nil
}

func (n *news) ask(ctx context.Context, rank int, q question) (roster.Testimony, bool) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	answer, _ := n.node.Ask(ctx, rank, q.encode())
	return decodeTestimony(answer, n.roster.Size())
}

// watchAllIfAlone is for a receive from any rank, which fails once all others have gone.
func (n *news) watchAllIfAlone() {
	r := n.roster
	if r.Departures() > 0 && !slices.ContainsFunc(n.node.Neighbours(), func(rank int) bool { return r.Presence(rank) == roster.Present }) {
		for rank := range r.Size() {
			n.Watch(rank)
		}
	}
}

func (n *news) neighbourDiffers(ctx context.Context, seq uint64) bool {
	own, ok := n.roster.Testify(seq)
	return ok && slices.ContainsFunc(n.node.Neighbours(), func(rank int) bool {
		theirs, ok := n.ask(ctx, rank, question{Number: seq})
		return ok && (theirs.Refused || theirs.Signature != own.Signature)
	})
}

// vote returns the verdict on a collective, or nil while some rank has not made it.
func (n *news) vote(ctx context.Context, seq uint64, otherwise error) error {
	r := n.roster
	var signatures []call.Signature
	answers := n.node.AskAll(ctx, question{Number: seq}.encode())
	for rank, answer := range answers {
		switch t, ok := decodeTestimony(answer, r.Size()); {
		case ok && t.Refused:
			return r.RefusedBy(rank, t)
		case ok:
			signatures = append(signatures, t.Signature)
		}
	}
	if len(signatures) < r.Size() {
		n.Watch(slices.IndexFunc(answers, func(answer []byte) bool { return len(answer) == 0 })) // it may have left
		return nil
	}
	if err := call.Compare(seq, signatures, r.Global); err != nil {
		return err
	}
	return otherwise
}

func (n *news) Absent(seq uint64) (ranks []int) {
	ctx, cancel := context.WithTimeout(n.life, answerTime)
	defer cancel()
	for rank, answer := range n.node.AskAll(ctx, question{Number: seq}.encode()) {
		if len(answer) == 0 {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
