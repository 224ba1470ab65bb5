package p2p_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/p2p"
)

func TestGivingUpIsATimeoutErrorThatNamesItsCause(t *testing.T) {
	each(t, []world{apart}, func(p *party) {
		const timeout = 20 * time.Millisecond
		e, endless := p.endpoint, context.WithoutCancel(p.Ctx)
		if p.owns {
			e = p.open(p2p.WithTimeout(timeout))
			defer func() { p.OK(e.Close(p.Ctx)) }()
		}
		conn := p.connect(e)
		defer p.meet()
		if !p.owns {
			return
		}
		const gaveUp = "tutti: p2p: gave up a call to peer "
		for ctx, want := range map[context.Context]struct {
			waited time.Duration
			cause  error
			text   string
		}{
			endless:      {timeout, context.DeadlineExceeded, "the endpoint's timeout of 20ms ran out; allow more time with its timeout option or TUTTI_TIMEOUT"},
			ended(p.Ctx): {0, context.Canceled, "context canceled"},
		} {
			_, err := conn.Recv(ctx, tutti.Host([]byte{0}))
			got, _ := errors.AsType[*tutti.TimeoutError](err)
			equal(p, "the error", got, &tutti.TimeoutError{Rank: -1, Op: "p2p", Waited: want.waited, Err: want.cause})
			equal(p, "its text", err.Error(), gaveUp+conn.Peer().String()+": "+want.text)
		}
	})
}
