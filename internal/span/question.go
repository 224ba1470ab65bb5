package span

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/roster"
)

// A question is what one rank asks others. The answer is empty if they have nothing to show.
type question struct {
	Topic     uint8
	Kind      call.Kind
	Peer, Tag int32
	Number    uint64
}

// The topics.
const (
	aboutCollective = iota // the one of that Number
	aboutTransfer          // the first of that Kind, Peer and Tag
	aboutCard              // in the new communicator of that Number
	aboutWaits             // the rank's bulletin
	aboutSuspicion         // none: it tells a rank that it seems to be in a cycle
)

func (q question) encode() []byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, q) // of fixed size, so it cannot fail
	return encoded
}

func (n *news) answer(encoded []byte) []byte {
	var q question
	if _, err := binary.Decode(encoded, binary.LittleEndian, &q); err != nil {
		return nil
	}
	switch r := n.roster; q.Topic {
	case aboutCollective:
		return encodeTestimony(r.Testify(q.Number))
	case aboutTransfer:
		entry, ok := r.FirstTransfer(r.Rank, q.Kind, int(q.Peer), int(q.Tag))
		return encodeTestimony(roster.Testimony{Entry: entry}, ok)
	case aboutSuspicion:
		r.Suspect(r.Rank)
		return nil
	case aboutWaits:
		return r.Bulletin(r.Rank)
	}
	found, _ := n.notices.Load(q.Number)
	card, _ := found.([]byte)
	return card
}

func encodeTestimony(t roster.Testimony, ok bool) []byte {
	if !ok {
		return nil
	}
	encoded, _ := binary.Append(nil, binary.LittleEndian, t.Entry)
	return append(encoded, t.Reason...)
}

// decodeTestimony refuses one that no call of the communicator can have left.
func decodeTestimony(encoded []byte, size int) (t roster.Testimony, ok bool) {
	n, err := binary.Decode(encoded, binary.LittleEndian, &t.Entry)
	if err != nil || t.Signature.Root < 0 || int(t.Signature.Root) >= size || t.Signature.Memory > call.Captured {
		return t, false
	}
	t.Reason = string(encoded[n:])
	return t, true
}

// ExchangeCards gives the members of a new communicator each other's cards. It needs nothing from the
// other ranks, and works after a failure. If ctx ends first, the missing ones are nil.
func (e *Engine) ExchangeCards(ctx context.Context, name uint64, card []byte, members []int) [][]byte {
	e.news.notices.Store(name, card)
	cards := make([][]byte, len(members))
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		asking, cancel := context.WithTimeout(ctx, answerTime+4*pause)
		answers := e.news.node.AskAll(asking, question{Topic: aboutCard, Number: name}.encode())
		cancel()
		for i, rank := range members {
			if len(answers[rank]) > 0 {
				cards[i] = answers[rank]
			}
		}
		missing := slices.IndexFunc(cards, func(card []byte) bool { return card == nil })
		if missing < 0 {
			return cards
		}
		if answers[members[missing]] == nil { // so that the caller hears if it has gone; each watch is a connection
			e.news.Watch(members[missing])
		}
		select {
		case <-ctx.Done():
			return cards
		case <-time.After(pause):
		}
	}
}

// ForgetCard ends the answering for a card that ExchangeCards was given.
func (e *Engine) ForgetCard(name uint64) { e.news.notices.Delete(name) }
