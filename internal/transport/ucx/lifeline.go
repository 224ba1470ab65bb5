package ucx

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/lanekit"
)

// Lifelines tell a lane where its peers are, and whether they are still there. UCX would report an end
// only in a callback, over some transports many seconds late, and never to a rank that only receives.
//
// A lane dials the gate of each peer that it deals with. The connection carries the address of the
// peer's worker, and then nothing but its own end. A worker is costly, so it is made only when the
// first lifeline, in either direction, needs it.
type lifelines struct {
	gate    *gate.Gate
	service gate.Service
	timeout time.Duration
	alarm   *lanekit.Alarm
	open    func() (*worker, error) // does its work once

	worker atomic.Pointer[worker]
	news   atomic.Bool // worker or peers has changed

	ctx     context.Context // ends at close
	stop    context.CancelFunc
	holders sync.WaitGroup

	mu    sync.Mutex // also keeps a holder from starting while close waits for them
	peers map[int]presence
}

// A presence is zero while the peer is being dialled.
type presence struct {
	address []byte
	gone    error
}

func newLifelines(g *gate.Gate, service gate.Service, timeout time.Duration, alarm *lanekit.Alarm, newWorker func() (*worker, error)) *lifelines {
	ls := &lifelines{gate: g, service: service, timeout: timeout, alarm: alarm, peers: map[int]presence{}}
	ls.ctx, ls.stop = context.WithCancel(context.Background())
	ls.open = sync.OnceValues(func() (*worker, error) {
		w, err := newWorker()
		ls.worker.Store(w)
		ls.announce()
		return w, err
	})
	return ls
}

func (ls *lifelines) announce() {
	ls.news.Store(true)
	ls.alarm.Ring()
}

// accept is the gate's handler.
func (ls *lifelines) accept(_ int, conn *net.TCPConn) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.ctx.Err() != nil {
		_ = conn.Close()
		return
	}
	ls.holders.Go(func() {
		ls.hold(conn, func() bool {
			w, err := ls.open()
			return err == nil && writeAddress(conn, w.address) == nil
		})
	})
}

// hold runs greet, and if that succeeds waits until the peer or this rank closes. It closes conn.
func (ls *lifelines) hold(conn *net.TCPConn, greet func() bool) {
	defer context.AfterFunc(ls.ctx, func() { _ = conn.Close() })()
	if greet() {
		_, _ = conn.Read(make([]byte, 1))
	}
	_ = conn.Close()
}

func writeAddress(w io.Writer, address []byte) error {
	if len(address) > math.MaxUint16 {
		return errMalformed
	}
	_, err := w.Write(append(binary.LittleEndian.AppendUint16(nil, uint16(len(address))), address...))
	return err
}

// readAddress returns nil unless a whole address comes.
func readAddress(r io.Reader) []byte {
	var nbytes uint16
	if binary.Read(r, binary.LittleEndian, &nbytes) != nil || nbytes == 0 {
		return nil
	}
	address, err := io.ReadAll(io.LimitReader(r, int64(nbytes)))
	if err != nil || len(address) < int(nbytes) {
		return nil
	}
	return address
}

// watch returns what is known of a peer, and from now on announces changes.
func (ls *lifelines) watch(peer int) presence {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	p, known := ls.peers[peer]
	if !known && ls.ctx.Err() == nil {
		ls.peers[peer] = p
		ls.holders.Go(func() { ls.set(peer, presence{gone: ls.follow(peer)}) })
	}
	return p
}

// follow returns why a peer is gone.
func (ls *lifelines) follow(peer int) error {
	if _, err := ls.open(); err != nil {
		return err
	}
	conn, err := lanekit.Dial(ls.ctx, ls.gate, peer, ls.service, ls.timeout)
	if err != nil {
		return err
	}
	ls.hold(conn, func() bool {
		address := readAddress(conn)
		ls.set(peer, presence{address: address})
		return address != nil
	})
	return fmt.Errorf("the connection from %v to %v ended: the peer closed it or died", conn.LocalAddr(), conn.RemoteAddr())
}

func (ls *lifelines) set(peer int, p presence) {
	ls.mu.Lock()
	ls.peers[peer] = p
	ls.mu.Unlock()
	ls.announce()
}

func (ls *lifelines) close() {
	ls.mu.Lock()
	ls.stop()
	ls.mu.Unlock()
	ls.holders.Wait()
}
