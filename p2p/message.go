package p2p

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/usertext"
	"github.com/tutti/tutti/p2p/internal/link"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// messages is the state of a connection's sends and receives.
//
// A sender offers a token for its buffer. The receiver reads that, and returns a receipt. The message counts
// only if the sender still wants the receipt: after giving up, it may have changed the buffer.
type messages struct {
	sending, receiving line
	offers             mailbox[wire.Token]

	mu    sync.Mutex
	sends map[uint64]chan error // by grant, until a receipt or the sender takes it out
}

type receipt struct {
	Grant   uint64
	Problem string
}

// Send passes a buffer that [Endpoint.Register] would take to the peer's next Recv. It returns when that has all of it.
// Messages arrive in the order in which their sends began. If 65,536 await the peer's Recv already, it fails.
func (c *Conn) Send(ctx context.Context, src tutti.Buffer, opts ...TransferOption) error {
	return c.StartSend(ctx, src, opts...).Wait()
}

// Recv takes the peer's next message, and returns its bytes. If the buffer is too short, both sides get an error.
// One whose context ends leaves the message for the next.
func (c *Conn) Recv(ctx context.Context, dst tutti.Buffer, opts ...TransferOption) (nbytes int, err error) {
	t := c.StartRecv(ctx, dst, opts...)
	err = t.Wait()
	return t.Len(), err
}

// StartSend is Send in the background. ctx governs all of it.
func (c *Conn) StartSend(ctx context.Context, src tutti.Buffer, opts ...TransferOption) *Transfer {
	return c.startMessage(ctx, "Send", src, &c.messages.sending, opts, c.send)
}

// StartRecv is Recv in the background.
func (c *Conn) StartRecv(ctx context.Context, dst tutti.Buffer, opts ...TransferOption) *Transfer {
	return c.startMessage(ctx, "Recv", dst, &c.messages.receiving, opts, c.receive)
}

// A half is a send or a receive. It may end its turn early.
type half func(ctx context.Context, r *Region, endTurn func()) (nbytes int, err error)

func (c *Conn) startMessage(ctx context.Context, op string, b tutti.Buffer, l *line, opts []TransferOption, run half) *Transfer {
	then, err := extrasOf(opts)
	buffer, refusal := accept(op, b) // now, since a lease may have ended by the time that the transfer runs
	err = cmp.Or(err, refusal)
	before, endTurn := l.join()
	return launch(ctx, then, func(ctx context.Context) (nbytes int, _ error) {
		defer endTurn()
		var r *Region
		if err == nil {
			r, err = c.e.register(op, buffer, false)
		}
		if err != nil {
			return 0, err
		}
		defer c.letGo(r)
		ctx, cancel := c.e.limit(ctx)
		defer cancel()
		if err = c.await(ctx, before); err == nil && then.milestone != nil {
			err = then.milestone.Wait((&job{conn: c, ctx: ctx}).Check)
		}
		if err == nil {
			nbytes, err = run(ctx, r, endTurn)
		}
		if err == nil && then.notifies {
			err = c.Notify(ctx, then.message)
		}
		return nbytes, err
	})
}

// letGo closes the region of a message, and returns when this process touches it no more. It does not
// wait long for a receiver in another process, which can only read and will discard what it gets.
func (c *Conn) letGo(r *Region) {
	c.e.mu.Lock()
	grants := slices.Collect(maps.Keys(r.grants))
	c.e.mu.Unlock()
	r.release()
	late, cancel := context.WithTimeout(context.Background(), stallLimit)
	defer cancel()
	select {
	case <-r.released:
		return
	case <-late.Done():
	}
	over := c.guard(late)
	for _, g := range grants {
		<-g.users.shut()
	}
	over()
	if c.link.Kind == link.Unix && c.inSameProcess(false) {
		<-r.released
	}
}

func (c *Conn) send(ctx context.Context, r *Region, endTurn func()) (int, error) {
	t, err := r.Advertise(0, r.Len(), ReadOnly)
	if err != nil {
		return 0, err
	}
	m, outcome := &c.messages, make(chan error, 1)
	m.mu.Lock()
	m.sends[t.wire.Grant] = outcome
	m.mu.Unlock()
	err = c.ask(ctx, wire.Offer, t.wire, nil)
	offered := err == nil
	if endTurn(); offered {
		select {
		case err = <-outcome:
			return r.Len(), err
		case <-c.ended:
			err = c.Err()
		case <-ctx.Done():
			err = c.interrupted(ctx)
		}
	}
	if m.takeSend(t.wire.Grant) == nil {
		err = <-outcome
	} else if offered { // or it would keep its place until the peer next receives
		c.spawn(func() { _ = c.ask(context.Background(), wire.Withdraw, t.wire.Grant, nil) })
	}
	return r.Len(), err
}

func (m *messages) takeSend(grant uint64) chan error {
	m.mu.Lock()
	defer m.mu.Unlock()
	outcome := m.sends[grant]
	delete(m.sends, grant)
	return outcome
}

func (c *Conn) noteOffer(t wire.Token) error {
	if t.Bytes > wire.MaxBytes || !c.messages.offers.put(t, wire.MaxPending) {
		return fmt.Errorf("%d messages await its Recv already", wire.MaxPending)
	}
	return nil
}

func (c *Conn) noteWithdrawal(grant uint64) {
	c.messages.offers.remove(func(t wire.Token) bool { return t.Grant == grant })
}

// noteReceipt ends the send only after the reply, since the sender may go on to close the connection.
func (c *Conn) noteReceipt(r receipt) response {
	outcome := c.messages.takeSend(r.Grant)
	switch {
	case outcome == nil:
		return response{refusal: refusal{wire.BadToken, revoked}}
	case r.Problem != "":
		return response{sent: func() {
			outcome <- c.peerError(errors.New("could not receive the message: " + usertext.Printable(r.Problem)))
		}}
	}
	return response{sent: func() { outcome <- nil }}
}

func (c *Conn) receive(ctx context.Context, r *Region, _ func()) (int, error) {
	if err := r.checkWritable("Recv"); err != nil { // before it costs a message
		return 0, err
	}
	for {
		offer, ok := c.messages.offers.take(ctx, c.ended)
		if !ok {
			return 0, cmp.Or(c.Err(), c.interrupted(ctx))
		}
		t := &Token{wire: offer}
		err := refuse("Recv", "pass a longer buffer", "the message has %d bytes, but the buffer %d", t.Len(), r.Len())
		if t.Len() <= r.Len() {
			err = c.Read(ctx, r.Range(0, t.Len()), t.Range(0, t.Len()))
		}
		if err != nil && ctx.Err() != nil {
			c.messages.offers.edit(func(offers []wire.Token) []wire.Token { return slices.Insert(offers, 0, offer) })
			return 0, cmp.Or(c.Err(), c.interrupted(ctx))
		}
		note := receipt{Grant: offer.Grant}
		if err != nil {
			note.Problem = err.Error()
		}
		over := c.guard(ctx) // the sender must hear, even now
		confirmation := c.ask(context.Background(), wire.Taken, note, nil)
		over()
		if _, givenUp := errors.AsType[*TokenError](confirmation); !givenUp {
			return t.Len(), cmp.Or(err, confirmation)
		}
	}
}
