package bootstrap

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/tutti/tutti/internal/fault"
)

// visit is a guest's join. Ranks start in any order, so it knocks until a leader answers.
func (a *attempt) visit(ctx context.Context) (*Party, error) {
	for ctx.Err() == nil {
		party, err := a.knock(ctx)
		if !errors.Is(err, errAgain) {
			return party, err
		}
		a.wait(ctx)
	}
	return nil, a.timedOut()
}

// confess is the join of a rank beyond its own world size. It looks briefly for the leader, since
// the rank that this one should have been will never come.
func (a *attempt) confess(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, a.limits.linger)
	defer cancel()
	_, _ = a.visit(ctx) // no door admits such a rank
	return outOfRange(a.Rank, a.Size).asError()
}

// knock makes one try at joining. It returns errAgain if no join took notice of this rank.
func (a *attempt) knock(ctx context.Context) (*Party, error) {
	l, err := a.venue.dial(ctx, a)
	if err != nil {
		if ctx.Err() != nil {
			return nil, errAgain
		}
		return nil, err
	}
	l.giveUpAfter(a.cfg.HeartbeatTimeout)
	s := &stay{attempt: a, link: l, party: &Party{Rank: a.Rank, lifelines: lifelines{}}}
	if err = s.introduce(ctx); err == nil {
		err = s.follow(ctx)
	}
	_ = l.Close()
	switch {
	case err != nil:
		s.party.Close()
		s.landing.abandon()
		return nil, err
	case s.landing != nil:
		s.party.Close()
		return s.landing.finish(), nil
	}
	adoptFamily(s.party.Family)
	return s.party, nil
}

// ErrAbandoned is a cause with which to cancel the join of a meeting from FromParts, if its outcome on
// other ranks does not matter. A guest then does not wait for the verdict of a leader that may be dying.
var ErrAbandoned = errors.New("the join was abandoned")

// A stay is a guest's state on one connection.
type stay struct {
	*attempt
	link     line
	leader   processKey
	party    *Party
	admitted bool // from then on, a hang-up means that the leader died
	settled  bool // it has reported ready

	// If the ranks span hosts.
	landing *landing
	landed  <-chan message
	offered bool
}

func (s *stay) introduce(ctx context.Context) (err error) {
	stop := interruptWith(ctx, s.link)
	s.leader, err = s.greetLeader(s.link)
	switch intact := stop(); {
	case errors.As(err, new(stranger)):
		return &fault.JoinError{
			Problem: s.name(s.Rank) + " found a rank 0 that it may not join",
			Err:     err,
			Remedy:  "run all ranks as one user with one TUTTI_SECRET, and give each job its own port, TUTTI_JOB or id",
		}
	case !intact || errors.Is(err, errAgain):
		return errAgain
	case err != nil:
		return s.exhausted("identify rank 0", err).asError()
	case s.leader == thisProcess() || s.link.remote():
		err = s.link.send(ctx, encode(&s.hello))
	default:
		err = sendWithLifeline(ctx, s.link.link, &s.hello)
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return errAgain
	}
	return s.exhausted("send to "+s.name(0), err).asError()
}

// follow obeys the leader until the join ends. When ctx ends it asks to quit and waits briefly for
// the verdict, because the leader may already have told the others to start.
func (s *stay) follow(ctx context.Context) error {
	parcels, over := make(chan parcel), make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		s.link.forward(maxBodyBytes, func(p parcel) bool {
			select {
			case parcels <- p:
				return true
			case <-over:
				return false
			}
		})
	})
	ticker := time.NewTicker(s.guestTick())
	defer func() {
		ticker.Stop()
		close(over)
		_ = s.link.Close()
		reader.Wait()
	}()

	ended := ctx.Done()
	var unanswered <-chan time.Time
	for {
		select {
		case p := <-parcels:
			if p.message == start && s.settled {
				closeAll(p.fds...)
				return nil
			}
			if err := s.handle(ctx, p); err != nil {
				return err
			}
		case m := <-s.landed:
			s.offered = m.kind() == kindOffer
			_ = s.link.send(ctx, encode(m)) // if this fails, the join ends for another reason
		case <-ticker.C:
			if s.party.lifelines.ended(s.leader) {
				_ = s.link.CloseRead() // the reader reports any last words, and then the end
			}
		case <-ended:
			s.link.tell(&quit{Waited: time.Since(s.began)})
			if s.part != nil && errors.Is(context.Cause(ctx), ErrAbandoned) {
				return s.timedOut()
			}
			ended, unanswered = nil, time.After(grace)
		case <-unanswered:
			return s.timedOut()
		}
	}
}

// handle takes the parcel's descriptors. It returns nil if the join goes on.
func (s *stay) handle(ctx context.Context, p parcel) error {
	if m, ok := p.message.(*handover); ok {
		s.admitted = true
		if s.party.lifelines.adopt(m.Processes, p.fds) != nil {
			return s.withdraw(s.garbled(0))
		}
		return nil
	}
	defer closeAll(p.fds...)
	switch m := p.message.(type) {
	case nil:
		return s.broken(ctx, p.err)
	case *roster:
		s.admitted = true
		s.setAwaited(m.Awaited)
		return nil
	case *welcome:
		return s.settle(m, p.fds)
	case *layout:
		return s.beginLanding(ctx, m)
	case *directory:
		if !s.offered || len(m.Cards) != s.Size {
			return s.withdraw(s.garbled(0))
		}
		s.landing.party.Cards = m.Cards
		s.reportReady()
		return nil
	case signal:
		if m == again {
			return errEarly
		}
	}
	return s.failure(ctx, p.message)
}

func (s *stay) broken(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, syscall.EMFILE):
		return s.withdraw(s.exhausted("receive descriptors", err))
	case errors.Is(err, errMalformed):
		return s.withdraw(s.garbled(0))
	case s.admitted:
		return s.failure(ctx, s.hungUp(0, s.link.link, err))
	}
	return errAgain
}

// settle maps the segment and reports ready.
func (s *stay) settle(w *welcome, fds []int) error {
	p := s.party
	if len(fds) != 1 || len(w.Members) != s.Size || p.mapping != nil || s.landing != nil || !p.lifelines.cover(w.Members) {
		return s.withdraw(s.garbled(0))
	}
	if err := p.mapSegment(fds[0], s.cfg.segmentBytes(s.Size)); err != nil {
		return s.withdraw(s.exhausted("map the shared segment", err))
	}
	p.ID, p.Family, p.Members = w.ID, w.Family, w.Members
	p.placeTogether()
	s.reportReady()
	return nil
}

func (s *stay) reportReady() {
	s.settled = true
	s.setAwaited(rankSet{})
	s.link.tell(ready)
}

func (s *stay) beginLanding(ctx context.Context, plan *layout) error {
	if len(plan.Members) != s.Size || s.Rank == 0 || s.Rank >= s.Size || s.settled || s.landing != nil {
		return s.withdraw(s.garbled(0))
	}
	leader := plan.Leader
	if s.link.remote() {
		leader = addrOf(s.link.RemoteAddr())
	}
	s.admitted, s.landing = true, s.land(ctx, plan, s.link.token, leader)
	s.landed = s.landing.report
	return nil
}

// withdraw fails the join on every rank.
func (s *stay) withdraw(r *refusal) error {
	s.link.tell(r)
	return r.asError()
}
