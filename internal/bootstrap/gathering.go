package bootstrap

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// A gathering is the leader's state during one join. Only the goroutine that called Join uses it,
// apart from the channels. Its methods return the verdict that ends the join, or nil to go on.
type gathering struct {
	*attempt
	door     *door
	arrivals chan *guest   // from the door
	reports  chan report   // from the readers, one for each guest
	over     chan struct{} // closed once nobody receives from those two
	readers  sync.WaitGroup

	party        *Party
	guests       []*guest // admitted, in order of arrival
	missing      rankSet  // yet to arrive or, after the welcome, to be ready
	announced    rankSet  // what every guest has been told is missing
	announcedAt  time.Time
	expected     kind // what takes a rank out of missing, once all have arrived
	storeChecked time.Time
	outward      net.Listener // for guests on other machines, if the door has none of its own

	// If the ranks span hosts.
	landing *landing
	cards   [][]byte
}

type report struct {
	parcel
	rank int
	link link
}

func newGathering(a *attempt) *gathering {
	g := &gathering{
		attempt:      a,
		arrivals:     make(chan *guest),
		reports:      make(chan report),
		over:         make(chan struct{}),
		party:        &Party{Members: make([]Member, a.Size), lifelines: lifelines{}},
		missing:      guestsOf(a.Size),
		storeChecked: a.began,
	}
	g.party.Members[0] = a.hello.Member
	return g
}

// run returns nil if the join succeeded, and otherwise the verdict, which the guests have been told.
func (g *gathering) run(ctx context.Context) message {
	verdict := g.assemble(ctx)
	complete := verdict == nil
	switch {
	case complete && g.spans():
		verdict = g.spread(ctx)
	case complete:
		verdict = g.distribute(ctx)
	}
	if verdict == nil {
		g.expected, g.missing = kindReady, guestsOf(g.Size)
		verdict = g.await(ctx, nil)
	}
	if verdict == nil {
		g.broadcast(start)
		return nil
	}
	g.broadcast(verdict)
	if r, ok := verdict.(*refusal); ok && !complete {
		g.linger(ctx, r)
	}
	return verdict
}

func (g *gathering) assemble(ctx context.Context) message {
	if r := g.foreignID(); r != nil {
		return r
	}
	return g.await(ctx, g.arrivals)
}

// await waits until no rank is missing: for guests to arrive or, if arrivals is nil, to send what is expected.
func (g *gathering) await(ctx context.Context, arrivals <-chan *guest) (verdict message) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var landed <-chan message
	if g.landing != nil {
		landed = g.landing.report
	}
	for verdict == nil && !g.missing.empty() {
		g.setAwaited(g.missing)
		select {
		case newcomer := <-arrivals:
			verdict = g.admit(ctx, newcomer)
		case r := <-g.reports:
			verdict = g.hear(r)
		case m := <-landed:
			verdict = g.hear(report{parcel: parcel{message: m}})
		case <-ticker.C:
			if verdict = g.patrol(ctx); verdict == nil && arrivals != nil {
				verdict = g.lookAbroad(ctx)
			}
		case err := <-g.door.trouble:
			verdict = g.exhausted("accept a connection", err)
		case <-ctx.Done():
			verdict = g.giveUp()
		}
	}
	g.setAwaited(g.missing)
	return verdict
}

func (g *gathering) giveUp() message {
	return &quit{Waited: time.Since(g.began), Awaited: g.missing}
}

func (g *gathering) admit(ctx context.Context, newcomer *guest) message {
	g.guests = append(g.guests, newcomer) // even in a conflict, so that it hears the verdict
	g.missing.remove(newcomer.Rank)
	if g.replaces(newcomer) {
		return &loss{newcomer.Rank}
	}
	if r := g.conflict(newcomer, g.party.Members); r != nil {
		return r
	}
	g.party.Members[newcomer.Rank] = newcomer.Member
	g.party.lifelines.share(newcomer.lifeline)
	newcomer.link.giveUpAfter(g.cfg.HeartbeatTimeout)
	g.readers.Go(func() {
		newcomer.link.forward(maxGuestBytes, func(p parcel) bool {
			select {
			case g.reports <- report{p, newcomer.Rank, newcomer.link}:
				return true
			case <-g.over:
				return false
			}
		})
	})
	var err error
	if newcomer.Member.Process != thisProcess() && !newcomer.link.remote() {
		err = sendWithLifeline(ctx, newcomer.link, &handover{[]processKey{thisProcess()}})
	}
	if err == nil {
		err = newcomer.link.send(ctx, encode(&roster{g.missing}))
	}
	return g.sendFailure(ctx, newcomer, err)
}

// replaces reports whether the guest's rank is taken, but one of the two processes has ended. The news
// of that can come after the process that took its place.
func (g *gathering) replaces(newcomer *guest) bool {
	if newcomer.Rank <= 0 || newcomer.Rank >= g.Size || g.party.Members[newcomer.Rank] == (Member{}) {
		return false
	}
	return g.party.lifelines.ended(g.party.Members[newcomer.Rank].Process) || newcomer.lifeline.ended(newcomer.Member.Process)
}

func (g *gathering) hear(r report) message {
	closeAll(r.fds...)
	switch m := r.message.(type) {
	case nil:
		if !errors.Is(r.err, errMalformed) {
			return g.hungUp(r.rank, r.link, r.err)
		}
	case *refusal, *loss:
		return m
	case *quit:
		m.Rank, m.Awaited = r.rank, g.missing
		m.Awaited.remove(r.rank)
		return m
	case *offer:
		if g.expected == kindOffer {
			g.cards[r.rank] = m.Card
			g.missing.remove(r.rank)
			return nil
		}
	case signal:
		if m == ready && g.expected == kindReady {
			g.missing.remove(r.rank)
			return nil
		}
	}
	return g.garbled(r.rank)
}

// patrol does the periodic work. Announcing arrivals here, not one by one, keeps a quick join linear.
func (g *gathering) patrol(ctx context.Context) message {
	news := encode(&roster{g.missing})
	announce := g.announced != g.missing && time.Since(g.announcedAt) >= g.guestTick()-tick
	for _, guest := range g.guests {
		if guest.lifeline.ended(guest.Member.Process) {
			_ = guest.link.CloseRead() // its reader reports any last words, and then the end
		}
		if announce {
			if verdict := g.sendFailure(ctx, guest, guest.link.send(ctx, news)); verdict != nil {
				return verdict
			}
		}
	}
	if announce {
		g.announced, g.announcedAt = g.missing, time.Now()
	}
	if r := g.supplanted(ctx); r != nil {
		return r
	}
	return nil
}

// lookAbroad opens the door to other machines, if the venue calls for that by now.
func (g *gathering) lookAbroad(ctx context.Context) message {
	if v, ok := g.venue.(roamingVenue); ok && g.outward == nil {
		if id := v.travellers(ctx, g.attempt); id != nil {
			if r := g.receiveTravellers(ctx, id); r != nil {
				return r
			}
		}
	}
	return nil
}

// distribute creates the segment, and sends it to every guest with the lifelines that it lacks.
func (g *gathering) distribute(ctx context.Context) message {
	p := g.party
	p.ID, p.Family = newPartyID(), leaderFamily(g.job)
	p.placeTogether()
	segment, err := p.createSegment(&g.cfg)
	if err != nil {
		return g.exhausted("create the shared segment", err)
	}
	defer closeAll(segment)
	frame := encode(&welcome{ID: p.ID, Family: p.Family, Members: p.Members})
	for _, guest := range g.guests {
		err := p.lifelines.send(ctx, guest.link, guest.Member.Process)
		if err == nil {
			err = guest.link.send(ctx, frame, segment)
		}
		if verdict := g.sendFailure(ctx, guest, err); verdict != nil {
			return verdict
		}
	}
	return nil
}

func (g *gathering) sendFailure(ctx context.Context, to *guest, err error) message {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		g.missing.add(to.Rank)
		return g.giveUp()
	}
	return g.exhausted("send to "+g.name(to.Rank), err)
}

func (g *gathering) broadcast(m message) {
	for _, guest := range g.guests {
		guest.link.tell(m)
	}
}

// linger gives the refusal to ranks that come a little late, which would otherwise wait for a leader
// that has gone. It ends early once every rank of the largest world that anyone expects has heard.
func (g *gathering) linger(ctx context.Context, r *refusal) {
	ctx, cancel := context.WithTimeout(ctx, g.limits.linger)
	defer cancel()
	for !g.allHeard() {
		select {
		case late := <-g.arrivals:
			late.link.tell(r)
			g.guests = append(g.guests, late)
		case <-ctx.Done():
			return
		}
	}
}

func (g *gathering) allHeard() bool {
	size := g.Size
	for _, guest := range g.guests {
		size = max(size, guest.Size)
	}
	unaware := guestsOf(size)
	for _, guest := range g.guests {
		unaware.remove(guest.Rank)
	}
	return unaware.empty()
}

// dismiss hangs up on all guests. The channel over must be closed.
func (g *gathering) dismiss() {
	if g.outward != nil {
		stopListening(g.outward)
	}
	for _, guest := range g.guests {
		guest.dismiss()
	}
	g.readers.Wait()
}
