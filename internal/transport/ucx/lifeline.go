package ucx

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/lanekit"
)

// Lifelines tell whether peers are there. UCX would say so only in a callback, over some transports
// many seconds late, and never to a rank that only receives. So a rank dials the gate of each peer
// that it deals with, and the connection carries nothing but its own end.
type lifelines struct {
	gate    *gate.Gate
	timeout time.Duration
	changed func()

	ctx     context.Context // ends at close
	stop    context.CancelFunc
	holders sync.WaitGroup

	mu    sync.Mutex // also keeps a holder from starting while close waits for them
	peers map[int]presence
}

type presence struct {
	reached bool
	gone    error
}

func newLifelines(g *gate.Gate, timeout time.Duration, changed func()) *lifelines {
	ls := &lifelines{gate: g, timeout: timeout, changed: changed, peers: map[int]presence{}}
	ls.ctx, ls.stop = context.WithCancel(context.Background())
	g.Handle(gate.Data, func(_ int, conn *net.TCPConn) {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		if ls.ctx.Err() != nil {
			_ = conn.Close()
			return
		}
		ls.holders.Go(func() { ls.hold(conn) })
	})
	return ls
}

// hold closes a connection once the peer has, or this rank closes.
func (ls *lifelines) hold(conn *net.TCPConn) {
	defer context.AfterFunc(ls.ctx, func() { _ = conn.Close() })()
	_, _ = conn.Read(make([]byte, 1))
	_ = conn.Close()
}

// watch returns what is known of a peer, and from now on reports changes.
func (ls *lifelines) watch(peer int) presence {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	p, known := ls.peers[peer]
	if !known && ls.ctx.Err() == nil {
		ls.peers[peer] = p
		ls.holders.Go(func() { ls.follow(peer) })
	}
	return p
}

func (ls *lifelines) follow(peer int) {
	conn, err := lanekit.Dial(ls.ctx, ls.gate, peer, gate.Data, ls.timeout)
	if err == nil {
		ls.set(peer, presence{reached: true})
		ls.hold(conn)
		err = fmt.Errorf("the connection from %v to %v ended: the peer closed it or died", conn.LocalAddr(), conn.RemoteAddr())
	}
	ls.set(peer, presence{gone: err})
}

func (ls *lifelines) set(peer int, p presence) {
	ls.mu.Lock()
	ls.peers[peer] = p
	ls.mu.Unlock()
	ls.changed()
}

func (ls *lifelines) close() {
	ls.mu.Lock()
	ls.stop()
	ls.mu.Unlock()
	ls.holders.Wait()
}
