package roster

import (
	"context"
	"errors"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/shm"
)

// Far stands in for the seats of ranks on other hosts. Only Absent may block.
type Far interface {
	// Announce carries this rank's failure to all hosts.
	Announce(report []byte)
	// Watch makes sure that a rank's departure will be heard of.
	Watch(rank int)
	// Suspect hears, again and again, of a call that is not matched. If that lasts, it looks for a
	// reason in the other hosts' logs, and raises what it finds.
	Suspect(s Subject)
	// Dispute is Suspect for a collective that ranks are known to differ in. If their logs show no
	// difference, it raises otherwise.
	Dispute(seq uint64, otherwise error)
	// Absent returns the ranks that have not made a collective, or that do not answer.
	Absent(seq uint64) []int
}

// Spans reports whether the ranks are on several hosts.
func (r *Roster) Spans() bool { return len(r.Local) < r.Size() }

// IsLocal reports whether a rank is on this host.
func (r *Roster) IsLocal(rank int) bool { return r.seats[rank] != nil }

// A Testimony is a rank's record of one of its calls.
type Testimony struct {
	recorder.Entry
	Reason string // for a refusal, if the rank still knows it
}

// Testify returns this rank's collective number seq or, given 0, its latest.
func (r *Roster) Testify(seq uint64) (Testimony, bool) {
	if seq == 0 {
		last, _ := r.seats[r.Rank].calls.LastCollective()
		seq = last.ID.Seq
	}
	return r.testimony(r.Rank, seq)
}

// NoteFarewell keeps the last collective of a rank that has left another host.
func (r *Roster) NoteFarewell(rank int, last Testimony) { r.farewells.Store(rank, last) }

// A Dozer is a Goal that the network can bring about, which rings no bell.
type Dozer interface {
	// Doze takes the place of sleeping on the goal's bell, which has been armed with ticket.
	Doze(ticket uint32, limit time.Duration)
}

// sleep reports whether it ended early.
func (r *Roster) sleep(g Goal, bell *shm.Bell, ticket uint32, limit time.Duration) bool {
	dozer, ok := g.(Dozer)
	if !ok || !r.Spans() {
		return bell.Sleep(ticket, limit)
	}
	if r.Departures() > 0 {
		limit = min(limit, settleTime/4)
	}
	start := time.Now()
	dozer.Doze(ticket, limit)
	return time.Since(start) < limit
}

const (
	// watchAfter keeps ordinary waits from opening connections.
	watchAfter = 50 * time.Millisecond
	// These let what a rank sent before it left arrive after the news, if its connection is not seen to
	// end. That of a rank that closes nearly always is, and only such a rank can be healthy.
	settleTime, closeTime = 250 * time.Millisecond, 10 * time.Second
	// newsTime lets the news of a departure arrive after the end of the connection.
	newsTime = 2 * time.Second
)

// A Vigil times a wait for a rank on another host. It must be zeroed whenever bytes arrive.
type Vigil struct{ since, ended time.Time }

// Lost returns an error once nothing more can come from or go to a peer on another host.
// broken is the transport's opinion.
func (r *Roster) Lost(v *Vigil, peer int, broken error, s Subject) error {
	now, left := time.Now(), r.Presence(peer) != Present
	if v.since.IsZero() {
		v.since = now
	}
	if v.ended.IsZero() && (left || broken != nil) {
		v.ended = now
	}
	if broken != nil || now.Sub(v.since) > watchAfter {
		r.Far.Watch(peer)
	}
	_, undialled := errors.AsType[*gate.DialError](broken)
	patience := settleTime
	if r.Presence(peer) == Closed {
		patience = closeTime
	}
	switch {
	case left && (broken != nil || now.Sub(v.ended) > patience):
		if crashed := r.crashed(); crashed >= 0 && !s.Signature.Kind.IsTransfer() { // which the peer may only have answered
			peer = crashed
		}
		return r.Departure(peer, r.Label(s))
	case broken != nil && (now.Sub(v.ended) > newsTime || (undialled && !errors.Is(broken, gate.ErrRefused))):
		return fault.Unreachable(r.Global[peer], r.Label(s), broken)
	}
	return nil
}

// AwaitVerdict returns the failure of a call in which this rank has met one that differs, the rival's.
// Naming the odd rank takes the logs of all hosts.
func (r *Roster) AwaitVerdict(ctx context.Context, own Subject, rival int, theirs Subject) error {
	me, other := r.Global[r.Rank], r.Global[rival]
	order := &fault.MismatchError{
		Op: r.Label(own), Field: "order of calls", Odd: []int{min(me, other), max(me, other)},
		Sides: []fault.Side{{Ranks: []int{me}, Value: own.String()}, {Ranks: []int{other}, Value: theirs.String()}},
	}
	return r.Raise(r.Await(ctx, new(Stall), &verdict{r, own, min(own.Seq, theirs.Seq), order}))
}

type verdict struct {
	roster    *Roster
	subject   Subject
	seq       uint64
	otherwise error
}

func (*verdict) Reached() bool     { return false }
func (v *verdict) Bell() *shm.Bell { return v.roster.Alarm() }

func (v *verdict) Awaited() (Subject, []int) { return v.subject, v.roster.Absent(v.seq) }

func (v *verdict) Obstacle() error {
	r := v.roster
	if err := r.refusal(v.seq); err != nil {
		return err
	}
	r.Far.Dispute(v.seq, v.otherwise)
	for _, gone := range [...]int{r.crashed(), r.find(Closed)} {
		if gone >= 0 {
			return r.Departure(gone, r.Label(v.subject))
		}
	}
	return nil
}
