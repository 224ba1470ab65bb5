package tcp

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/lanekit"
)

// A connector gives a lane one connection for each peer, even if both ends dial at once.
//
// The lower rank keeps the first connection that it has, whoever dialled, and writes its verdict on
// each. The higher rank echoes a verdict to keep, once it has settled on that connection. So when
// the first message leaves, neither end can still fail the link because its own dial was refused.
type connector struct {
	network *network
	service gate.Service
	alarm   *lanekit.Alarm

	waiting  atomic.Bool // there are outcomes
	mu       sync.Mutex
	claims   map[int]bool // the peers whose outcome is some attempt's to give
	outcomes []outcome    // at most one for each peer, ever
}

const (
	verdictKeep byte = 'K'
	verdictDrop byte = 'D'
)

// An outcome is a connection, or why there is none.
type outcome struct {
	peer   int
	socket socket
	route  string // both addresses, for errors
	err    error
}

func (c *connector) dial(peer int) {
	if c.claimed(peer) {
		return
	}
	c.network.spawn(func() {
		conn, err := lanekit.Dial(c.network.ctx, c.network.gate, peer, c.service, c.network.dialTimeout)
		if err == nil {
			c.settle(peer, conn)
		} else if c.claim(peer) {
			c.deliver(outcome{peer: peer, err: err})
		}
	})
}

// settle agrees with the peer on whether to keep a connection. It closes conn.
func (c *connector) settle(peer int, conn *net.TCPConn) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(c.network.ctx, func() { _ = conn.Close() })()
	decide := c.obey
	if c.network.rank < peer {
		decide = c.judge
	}
	claimed, err := decide(peer, conn)
	if !claimed {
		return
	}
	o := outcome{peer: peer, route: fmt.Sprintf("from %v to %v", conn.LocalAddr(), conn.RemoteAddr())}
	if err == nil {
		o.socket, err = detach(conn, c.network.log)
	}
	if err != nil {
		o.err = fmt.Errorf("cannot set up the connection %s: %w", o.route, err)
	}
	c.deliver(o)
}

func (c *connector) judge(peer int, conn net.Conn) (claimed bool, err error) {
	if !c.claim(peer) {
		_, _ = conn.Write([]byte{verdictDrop})
		return false, nil
	}
	if _, err := conn.Write([]byte{verdictKeep}); err != nil {
		return true, err
	}
	keep, err := readVerdict(conn)
	if err == nil && !keep {
		err = errMalformed
	}
	return true, err
}

func (c *connector) obey(peer int, conn net.Conn) (claimed bool, err error) {
	keep, err := readVerdict(conn)
	if err != nil {
		return c.claim(peer), err
	}
	if !keep || !c.claim(peer) {
		return false, nil
	}
	_, err = conn.Write([]byte{verdictKeep})
	return true, err
}

func readVerdict(r io.Reader) (keep bool, err error) {
	var verdict [1]byte
	switch _, err := io.ReadFull(r, verdict[:]); {
	case err == io.EOF: //nolint:errorlint // ReadFull does not wrap it
		return false, errClosed
	case err != nil:
		return false, err
	case verdict[0] != verdictKeep && verdict[0] != verdictDrop:
		return false, errMalformed
	}
	return verdict[0] == verdictKeep, nil
}

// claim reports whether the caller is the first to claim a peer. If so it must deliver an outcome.
func (c *connector) claim(peer int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := !c.claims[peer]
	c.claims[peer] = true
	return first
}

func (c *connector) claimed(peer int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.claims[peer]
}

func (c *connector) deliver(o outcome) {
	c.mu.Lock()
	c.outcomes = append(c.outcomes, o)
	c.waiting.Store(true)
	c.mu.Unlock()
	c.alarm.Ring()
}

func (c *connector) take() []outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	outcomes := c.outcomes
	c.outcomes = nil
	c.waiting.Store(false)
	return outcomes
}
