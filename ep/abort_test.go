package ep_test

import (
	"errors"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

func TestARefusalReachesThoseThatMakeTheCall(t *testing.T) {
	worlds.Each(t, allWorlds, 2, func(r *rank) {
		l := newLayer(r, small(r, modes[0]))
		defer l.abort()
		l.Refuse(errors.New("all refuse"))
		l.stillWorks()
		if r.Rank() == 1 {
			l.Refuse(errors.New("the tensor is sparse"))
		} else {
			_, err := l.roundTrip(batch(r, 2, 0, 1))
			equal(r, "the peer", ranktest.Failure[*tutti.PeerError](r, err, "the tensor is sparse").Peer, 1)
		}
		r.OK(r.Barrier(r.Ctx)) // or the first to leave would be blamed
	})
}

func TestAbortGivesUpAStagedCall(t *testing.T) {
	worlds.Each(t, []world{host, span, fakeProcesses, cardProcesses}, 2, func(r *rank) {
		l := newLayer(r, small(r, modes[2]))
		defer l.abort()
		l.stillWorks()
		if r.OK(r.Barrier(r.Ctx)); r.Rank() == 1 { // or the abort could fail rank 0's last call
			r.OK(l.StartDispatch(r.Ctx, l.out.Received, batch(r, 2, 0, 1)))
			l.Abort()
			equal(r, "whether it is closed", errors.Is(l.Combine(r.Ctx, l.out.Combined, l.out.Tokens), tutti.ErrClosed), true)
		}
		if r.OK(r.Barrier(r.Ctx)); r.Rank() == 0 {
			_, err := l.roundTrip(batch(r, 2, 0, 1))
			failsWith[*tutti.PeerError](r, err, "rank 1")
		}
	})
}

func (l *layer) abort() {
	l.Abort()
	l.close()
}
