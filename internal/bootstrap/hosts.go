package bootstrap

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/transport/gate"
)

// numberHosts numbers the distinct values from 0, in the order in which they first appear.
func numberHosts[T comparable](hosts []T) []int {
	numbers, hostOf := map[T]int{}, make([]int, len(hosts))
	for rank, host := range hosts {
		if _, known := numbers[host]; !known {
			numbers[host] = len(numbers)
		}
		hostOf[rank] = numbers[host]
	}
	return hostOf
}

func hostsOf(members []Member) []int {
	hosts := make([]string, len(members))
	for rank, m := range members {
		hosts[rank] = m.Host
	}
	return numberHosts(hosts)
}

// deriveKey gives all ranks one key, of which only the nonce ever travels.
func deriveKey(secret, token string, nonce []byte) gate.Key {
	mac := hmac.New(sha256.New, []byte(password(secret, token)))
	_, _ = fmt.Fprintf(mac, "key %x", nonce) // a hash cannot fail
	return gate.Key(mac.Sum(nil))
}

// joinHost joins the ranks of this host, who all know the key, as a party of their own. It then widens
// that to all ranks, of whom the remote ones are described by nothing.
func (m Meeting) joinHost(ctx context.Context, cfg Config, hostOf []int, key gate.Key) (*Party, error) {
	local, host := localRanks(hostOf, m.Rank), m
	host.Rank, host.Size, host.oneHost = slices.Index(local, m.Rank), len(local), true
	host.venue, host.machine = idVenue{DeriveID(fmt.Append(key[:], hostOf[m.Rank]))}, thisMachine()
	global := slices.Clone(local)
	for i, rank := range local {
		global[i] = cfg.global(rank)
	}
	cfg.Global = global
	p, err := newAttempt(ctx, host, cfg).run(ctx)
	if err != nil {
		return nil, err
	}
	members := slices.Repeat([]Member{{JobRank: -1}}, m.Size)
	for i, rank := range local {
		members[rank] = p.Members[i]
	}
	p.Rank, p.Members, p.HostOf, p.Local = m.Rank, members, hostOf, local
	if len(local) < m.Size {
		p.Key = key
	}
	return p, nil
}

// A landing is what each rank does on its own when the ranks span hosts: it makes its card and joins
// its host. That happens on another goroutine, so that the rank can still hear a verdict.
type landing struct {
	report chan message // at most one: an offer, or a verdict to pass to the leader
	cancel context.CancelFunc
	done   chan struct{}
	party  *Party // set before an offer
}

// land begins a landing. The address is one of the leader's machine, or invalid if all ranks share that.
func (a *attempt) land(ctx context.Context, plan *layout, token string, leader netip.Addr) *landing {
	ctx, cancel := context.WithCancel(ctx)
	l := &landing{report: make(chan message, 1), cancel: cancel, done: make(chan struct{})}
	m, cfg := a.Meeting, a.cfg
	cfg.Timeout, cfg.WarnAfter = 0, 0 // the whole join has them
	go func() {
		defer close(l.done)
		on, card, r := a.makeCard(leader)
		if r != nil {
			l.report <- r
			return
		}
		p, err := m.joinHost(ctx, cfg, hostsOf(plan.Members), deriveKey(cfg.Secret, token, plan.Nonce[:]))
		var death *fault.PeerError
		switch {
		case err == nil:
			p.ID, p.Members, p.Interface = plan.ID, plan.Members, on
			l.party = p
			l.report <- &offer{card}
		case errors.As(err, &death):
			if len(cfg.Global) > 0 {
				death.Peer = slices.Index(cfg.Global, death.Peer)
			}
			l.report <- &loss{death.Peer}
		case !errors.As(err, new(*fault.TimeoutError)): // whoever stopped waiting tells the leader itself
			l.report <- a.unable("join the other ranks of its host", err)
		}
	}()
	return l
}

func (a *attempt) makeCard(leader netip.Addr) (on gate.Interface, card []byte, r *refusal) {
	filter := a.cfg.Interface
	if !leader.IsValid() {
		filter, leader = "", netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	on, err := gate.Choose(filter, leader)
	if err != nil {
		return on, nil, a.unable("choose a network interface", err)
	}
	if a.cfg.Card != nil {
		if card, err = a.cfg.Card(on); err == nil && len(card) > MaxCardBytes {
			err = fmt.Errorf("its address has %d bytes, more than %d", len(card), MaxCardBytes)
		}
	}
	if err != nil {
		return on, nil, a.unable(fmt.Sprint("use the network interface ", on), err)
	}
	return on, card, nil
}

// finish ends the landing, and returns its party, which the caller must close, or nil.
func (l *landing) finish() *Party {
	l.cancel()
	<-l.done
	return l.party
}

// abandon ends the landing, if there is one, and closes its party.
func (l *landing) abandon() {
	if l != nil && l.finish() != nil {
		l.party.Close()
	}
}

// spans reports whether the ranks, who have all arrived, are on several hosts.
func (g *gathering) spans() bool {
	return !g.oneHost && slices.ContainsFunc(g.party.Members, func(m Member) bool { return m.Host != g.hello.Member.Host })
}

// spread has every rank land, and gives each the cards of all.
func (g *gathering) spread(ctx context.Context) message {
	plan := &layout{ID: newPartyID(), Nonce: randomKey(), Members: g.party.Members}
	first := g.Size
	for _, guest := range g.guests {
		if guest.link.remote() && guest.Rank < first {
			first, plan.Leader = guest.Rank, addrOf(guest.link.LocalAddr())
		}
	}
	if verdict := g.sendAll(ctx, plan); verdict != nil {
		return verdict
	}
	g.landing, g.cards = g.land(ctx, plan, g.door.token, plan.Leader), make([][]byte, g.Size)
	g.expected, g.missing = kindOffer, guestsOf(g.Size)
	g.missing.add(0)
	if verdict := g.await(ctx, nil); verdict != nil {
		return verdict
	}
	g.landing.party.Cards = g.cards
	return g.sendAll(ctx, &directory{g.cards})
}

func (g *gathering) sendAll(ctx context.Context, m message) message {
	frame := encode(m)
	for _, guest := range g.guests {
		if verdict := g.sendFailure(ctx, guest, guest.link.send(ctx, frame)); verdict != nil {
			return verdict
		}
	}
	return nil
}
