package gossip

import "time"

// What is done about a peer's silence, in steps of a fortieth of the timeout. The verdict is due two
// steps early, to be everywhere in time. A silence may begin two steps before its cause and outlast it
// by one, so a pause of up to seven eighths of the timeout passes.
const (
	stepsPerTimeout = 40

	pingAfter = 1
	// After a cut, TCP may stay silent for as long again. A new connection has no such memory.
	knockAfter = 10
	// If it is the successor, the overlay is asked who is still there, so that the verdict can name
	// all who are not.
	rollCallAfter = 20
	rollCallEvery = 4
	// Those who do not answer are dialled, since only the overlay may have come apart.
	searchAfter = 24

	// Of a gap between two ticks only this much counts: the rest is this process's own pause.
	maxGap = 4
)

// A clock measures the time for which this process has been able to listen.
type clock struct {
	step    time.Duration // 0 if there is no timeout
	ticked  time.Time
	elapsed time.Duration // at that tick
}

func (c *clock) now() time.Duration { return c.elapsed + min(time.Since(c.ticked), maxGap*c.step) }
func (c *clock) tick()              { c.elapsed, c.ticked = c.now(), time.Now() }

// dialPatience lets a dial fail in time for its error to be the verdict's cause.
func (c *clock) dialPatience() time.Duration { return c.step * stepsPerTimeout / 2 }

// Each rank listens for its successor and for those it watches or dials, and no others: however the
// ranks are split, each side has one whose successor is on another.
type vigil struct {
	clock      clock
	roll       map[int]time.Duration // when each rank last answered; nil unless this one is calling the roll
	calledRoll time.Duration         // when this rank last called it
	heardRoll  time.Duration         // when any rank last did
}

func (n *Node) heeds(p *peer) bool { return p.watched || p.rank == n.successor }

// heed precedes whatever makes heeds true. Until then, p had no reason to speak.
func (n *Node) heed(p *peer) {
	if !n.heeds(p) {
		p.heard = n.clock.now()
	}
}

// keepVigil takes mu itself.
func (n *Node) keepVigil() {
	ticker := time.NewTicker(max(n.clock.step, time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-n.life.Done():
			return
		case <-ticker.C:
			n.mu.Lock()
			if !n.closing {
				n.tick()
			}
			n.mu.Unlock()
		}
	}
}

func (n *Node) tick() {
	n.clock.tick()
	now, step := n.clock.elapsed, n.clock.step
	verdictAfter := n.cfg.Timeout - 2*step

	for _, p := range n.peers {
		if n.silence(p) >= knockAfter*step && p.unheard() {
			p.heard = now
		}
	}
	switch silence := n.silence(n.peer(n.successor)); {
	case silence < rollCallAfter*step:
		n.roll = nil
	case silence >= verdictAfter:
		n.giveUp(n.peer(n.successor), n.absentSince(now-silence+rollCallAfter*step))
	default:
		if n.roll == nil || now-n.calledRoll >= rollCallEvery*step {
			n.callRoll()
		}
		if silence >= searchAfter*step {
			for _, rank := range n.absentSince(now - silence + rollCallAfter*step) {
				n.dial(n.peer(rank), knock, rollCallEvery*step)
			}
		}
	}
	for _, p := range n.peers {
		silence := n.silence(p)
		if silence >= pingAfter*step {
			n.tell(p, frame{kind: kindPing})
		}
		if silence >= knockAfter*step {
			n.dial(p, knock, step*3/4) // over by the next tick
		}
		// Whoever calls the roll will soon give a fuller verdict. If nobody does, only this pair is cut off.
		if silence >= verdictAfter && now-n.heardRoll > 2*rollCallEvery*step {
			n.giveUp(p, nil)
		}
	}
}

func (n *Node) giveUp(p *peer, others []int) {
	n.cfg.Log.Debug("giving up on a peer", "peer", p.rank, "silence", n.silence(p), "error", p.dialError)
	if n.considerUnreachable(n.cfg.Rank, append(others, p.rank), p.dialError) {
		n.spread()
	}
}

// silence returns for how long p has been awaited in vain.
func (n *Node) silence(p *peer) (d time.Duration) {
	if p.rank == n.cfg.Rank || !n.present(p.rank) {
		return 0
	}
	if n.heeds(p) {
		d = n.clock.elapsed - p.heard
	}
	if p.sought {
		d = max(d, n.clock.elapsed-p.soughtAt)
	}
	return d
}

func (n *Node) callRoll() {
	if n.roll == nil {
		n.roll = map[int]time.Duration{}
	}
	n.calledRoll, n.heardRoll = n.clock.elapsed, n.clock.elapsed
	n.lastID++
	n.passOn(frame{kind: kindRollCall, rank: n.cfg.Rank, id: n.lastID}, nil)
}

// absentSince returns the ranks that should have answered the roll call since then, and have not.
func (n *Node) absentSince(then time.Duration) (ranks []int) {
	for rank := range n.size() {
		if rank != n.cfg.Rank && n.present(rank) && n.roll[rank] < then {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
