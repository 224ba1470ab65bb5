package p2p

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/tutti/tutti/p2p/internal/wire"
)

// Limits of notifications: of one, and of those that an endpoint has not yet taken.
const (
	maxMessageBytes = 1 << 20
	maxUnreadBytes  = 64 << 20
)

// A Notification is a message from a peer.
type Notification struct {
	From    *Conn
	Message []byte
}

func checkMessage(message []byte) error {
	if len(message) > maxMessageBytes {
		return refuse("Notify", fmt.Sprintf("send at most %d, or use Send", maxMessageBytes), "the message has %d bytes", len(message))
	}
	return nil
}

// Notify returns when the peer's endpoint has a message of up to 1 MiB. It does not wait for transfers
// under way; [ThenNotify] does.
func (c *Conn) Notify(ctx context.Context, message []byte) error {
	if err := checkMessage(message); err != nil {
		return err
	}
	ctx, cancel := c.e.limit(ctx)
	defer cancel()
	return c.exchange(ctx, wire.Notify, message).err
}

// noteNotification shows it to the program only after the reply, since the program may go on to close the endpoint.
func (c *Conn) noteNotification(message []byte) response {
	e, cost := c.e, costOf(message)
	if e.unreadBytes.Add(cost) > maxUnreadBytes {
		e.unreadBytes.Add(-cost)
		return response{refusal: failure(fmt.Errorf("it keeps at most %d MiB of notifications, and its program is not taking them", maxUnreadBytes>>20))}
	}
	n := &arrived{Notification{c, message}, make(chan struct{})}
	e.notifications.put(n, math.MaxInt)
	return response{sent: func() { close(n.answered) }}
}

type arrived struct {
	Notification
	answered chan struct{}
}

func costOf(message []byte) int64 { return int64(len(message)) + 256 }

// Notification returns the next one from any peer, also from one that has left since. It prefers one that
// has come to the end of ctx, so a context that has ended polls.
func (e *Endpoint) Notification(ctx context.Context) (Notification, error) {
	n, ok := e.notifications.take(ctx, e.closing)
	switch {
	case !ok && isClosed(e.closing):
		return Notification{}, closed("endpoint")
	case !ok:
		return Notification{}, ctx.Err()
	}
	e.unreadBytes.Add(-costOf(n.Message))
	select {
	case <-n.answered:
	case <-time.After(stallLimit):
	}
	return n.Notification, nil
}
