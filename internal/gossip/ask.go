package gossip

import (
	"bytes"
	"context"
	"errors"
	"time"
)

// The errors of Ask, besides its context's.
var (
	ErrLeft        = errors.New("the rank has left")
	ErrUnreachable = errors.New("the rank is unreachable")
	ErrClosed      = errors.New("this rank has left")
)

// A question for all may be lost on its way, so it is repeated when answers stop coming. A flood gets
// past any obstacle, but takes a frame on every link. Many ranks are therefore first asked along a
// tree, and then along its mirror image, whose paths share no rank with the first one's.
const (
	firstRepeat = 50 * time.Millisecond // and more among many ranks
	maxHold     = 2 * time.Second       // for as long as others' questions, which may be what delays it, keep coming
	lastRepeat  = 5 * time.Second
	fewRanks    = 32
)

type questions struct {
	traffic int // how many questions and answers have come
	lastID  uint32
	asks    map[uint32]*ask // under the id of each repetition
	routes  map[int]route   // by asker
}

// A route leads to an asker, by the peer that first brought its latest question. That peer had the
// question earlier, so routes have no loops.
type route struct {
	id  uint32
	via *peer
}

type ask struct {
	question frame
	ids      []uint32
	awaited  map[int]bool
	answers  map[int][]byte
	done     chan struct{} // closed once none is awaited
}

func (a *ask) settle(rank int) {
	if a.awaited[rank] {
		if delete(a.awaited, rank); len(a.awaited) == 0 {
			close(a.done)
		}
	}
}

// Ask returns one rank's answer, and watches that rank from then on.
func (n *Node) Ask(ctx context.Context, rank int, question []byte) ([]byte, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.watch(rank)
	a := n.newAsk(kindAsk, question, rank, rank+1)
	defer n.forget(a)
	if rank != n.cfg.Rank {
		n.tell(n.peer(rank), a.question)
	}
	n.await(ctx, a, nil)
	switch answer := a.answers[rank]; {
	case answer != nil:
		return answer, nil
	case n.closing:
		return nil, ErrClosed
	case n.unreachable[rank]:
		return nil, ErrUnreachable
	case n.left(rank):
		return nil, ErrLeft
	}
	return nil, ctx.Err()
}

// AskAll returns every rank's answer, this one's too. It is nil for a rank that has left, is
// unreachable or has not answered when ctx ends, and for no other. It needs no new connection.
func (n *Node) AskAll(ctx context.Context, question []byte) [][]byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	a := n.newAsk(kindAskAll, question, 0, n.size())
	defer n.forget(a)
	if n.size() > fewRanks {
		a.question.kind, a.question.by = kindAskAhead, n.size()-1
	}
	n.canvass(ctx, a)
	answers := make([][]byte, n.size())
	for rank, answer := range a.answers {
		answers[rank] = answer
	}
	return answers
}

// poll returns when every other rank that is present has shown its journal, or ctx ends. It lets go
// of mu meanwhile.
func (n *Node) poll(ctx context.Context) {
	a := n.newAsk(kindPoll, nil, 0, n.size())
	defer n.forget(a)
	n.canvass(ctx, a)
}

// canvass puts a question to all until the ask is over. It lets go of mu meanwhile.
func (n *Node) canvass(ctx context.Context, a *ask) {
	n.passOn(a.question, nil)
	pause := min(firstRepeat+time.Duration(n.size())*time.Millisecond, maxHold)
	for hold := maxHold; ; {
		awaited, traffic := len(a.awaited), n.traffic
		if !n.await(ctx, a, time.After(pause)) {
			return
		}
		if len(a.awaited) < awaited {
			hold = maxHold
		} else if hold -= pause; n.traffic == traffic || hold <= 0 {
			n.number(a)
			if a.question.kind < kindAskAll {
				a.question.kind++
			}
			n.passOn(a.question, nil)
			pause, hold = min(2*pause, lastRepeat), maxHold
		}
	}
}

// newAsk makes a question for the ranks in [first, end), and puts it to this one if that is among them.
func (n *Node) newAsk(k kind, question []byte, first, end int) *ask {
	a := &ask{
		question: frame{kind: k, rank: n.cfg.Rank, payload: bytes.Clone(clip(question))},
		awaited:  map[int]bool{},
		answers:  map[int][]byte{},
		done:     make(chan struct{}),
	}
	for rank := first; rank < end; rank++ {
		if !n.left(rank) && !n.unreachable[rank] && (k != kindPoll || n.present(rank) && rank != n.cfg.Rank) {
			a.awaited[rank] = true
		}
	}
	if len(a.awaited) == 0 {
		close(a.done)
	}
	n.number(a)
	if a.awaited[n.cfg.Rank] {
		n.answer(a.question, n.answered)
	}
	return a
}

func (n *Node) number(a *ask) {
	n.lastID++
	a.question.id, a.ids = n.lastID, append(a.ids, n.lastID)
	n.asks[n.lastID] = a
}

func (n *Node) forget(a *ask) {
	for _, id := range a.ids {
		delete(n.asks, id)
	}
}

// await lets go of mu until the ask is over or the timer fires, and reports the latter.
func (n *Node) await(ctx context.Context, a *ask, timer <-chan time.Time) (fired bool) {
	n.mu.Unlock()
	defer n.mu.Lock()
	select {
	case <-timer:
		return true
	case <-a.done:
	case <-ctx.Done():
	case <-n.life.Done():
	}
	return false
}

// repeatAsks asks p again what it has not answered, since its links have changed.
func (n *Node) repeatAsks(p *peer) {
	for _, a := range n.asks {
		if a.question.kind == kindAsk && a.awaited[p.rank] {
			n.tell(p, a.question)
		}
	}
}

// excuse stops waiting for a rank's answers.
func (n *Node) excuse(rank int) {
	for _, a := range n.asks {
		a.settle(rank)
	}
}

// passOn sends a question for several ranks on its way.
func (n *Node) passOn(f frame, from *peer) {
	direction := 1
	switch f.kind {
	case kindAskAhead:
	case kindAskBehind:
		direction = -1
	default:
		for _, p := range n.peers {
			if p != from {
				n.tell(p, f)
			}
		}
		return
	}
	for distance, last := n.size()/2, f.by; distance > 0; distance /= 2 {
		if distance <= last { // that neighbour takes on the far end of the arc
			f.by, last = last-distance, distance-1
			n.tell(n.peer(n.ring.ahead(direction*distance)), f)
		}
	}
}

func (n *Node) questioned(l *link, f frame) {
	n.traffic++
	from := l.peer
	if f.kind == kindAsk {
		n.answer(f, func(answer frame) {
			if !l.detached { // or else the asker sees the link end, and asks again
				n.send(l, answer)
			}
		})
		return
	}
	if f.rank == n.cfg.Rank || f.id <= n.routes[f.rank].id {
		return
	}
	n.routes[f.rank] = route{f.id, from}
	n.passOn(f, from)
	if f.kind == kindRollCall {
		n.heardRoll = n.clock.now()
	}
	if f.kind == kindRollCall || f.kind == kindPoll {
		n.answered(frame{kind: kindAnswer, rank: f.rank, by: n.cfg.Rank, id: f.id})
		return
	}
	n.answer(f, n.answered)
}

// answer has deliver called, with mu held, on this rank's answer.
func (n *Node) answer(question frame, deliver func(frame)) {
	n.callBack(func() {
		f := frame{kind: kindAnswer, rank: question.rank, by: n.cfg.Rank, id: question.id}
		if n.cfg.Answer != nil {
			f.payload = bytes.Clone(clip(n.cfg.Answer(question.payload)))
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		deliver(f)
	})
}

// answered takes an answer in, or one step towards its asker.
func (n *Node) answered(f frame) {
	n.traffic++
	if f.rank != n.cfg.Rank {
		if via := n.routes[f.rank].via; via != nil {
			n.tell(via, f)
		}
		return
	}
	if n.roll != nil {
		n.roll[f.by] = n.clock.now()
	}
	if a := n.asks[f.id]; a != nil && a.awaited[f.by] {
		a.answers[f.by] = append([]byte{}, f.payload...)
		a.settle(f.by)
	}
}
