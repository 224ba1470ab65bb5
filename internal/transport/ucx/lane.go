package ucx

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/lanekit"
)

// A lane is driven by its caller, or else by the network's tender. The tender never writes to an Op
// or to the header that Peek returned, which the caller reads without the lock.
type lane struct {
	network   *Network
	lifelines *lifelines
	alarm     lanekit.Alarm

	mu        sync.Mutex
	worker    *worker // nil until the lifelines have made it
	links     []*link // by peer; nil until needed
	active    []*link // those that are not nil
	busy      []*link // includes every link that is unfinished
	pool      pool
	orphans   []envelope // UCX may use them for as long as the worker lives
	completed []*transport.Op
	polled    bool // by the caller, since the tender last looked
	stirred   bool // something has moved since the last Progress
	abandoned bool

	header transport.Header
	polls  []unix.PollFd
}

// leave ends a call by the lane's caller.
func (l *lane) leave() {
	for _, op := range l.completed {
		op.Done = true
	}
	clear(l.completed)
	l.completed = l.completed[:0]
	l.mu.Unlock()
}

func (l *lane) Send(peer int, header *transport.Header, payload []byte, op *transport.Op) {
	l.mu.Lock()
	defer l.leave()
	op.Done = false
	if l.abandoned {
		return
	}
	if k := l.link(peer); k.err == nil {
		*k.unsent.Push() = message{*header, payload, op}
		l.issue(k)
		l.list(k)
	}
}

func (l *lane) Peek(peer int) (*transport.Header, int) {
	l.mu.Lock()
	defer l.leave()
	if l.abandoned {
		return nil, 0
	}
	k := l.link(peer)
	if !k.hasMessage() {
		if l.poll(); !k.hasMessage() {
			return nil, 0
		}
	}
	e := *k.inbox.At(0)
	_, nbytes, _ := e.decode()
	l.header, k.shown = *e.header(), true
	return &l.header, nbytes
}

func (l *lane) Receive(peer int, into []byte, op *transport.Op) {
	l.mu.Lock()
	defer l.leave()
	op.Done = false
	if l.abandoned {
		return
	}
	k := l.links[peer]
	if k == nil || !k.shown {
		panic("ucx: Receive without a message from Peek")
	}
	if _, nbytes, _ := k.inbox.At(0).decode(); nbytes != len(into) {
		panic(fmt.Sprintf("ucx: Receive of %d bytes into %d", nbytes, len(into)))
	}
	l.take(k, into, op)
	l.list(k)
}

func (l *lane) Arrivals(peers []int) []int {
	l.mu.Lock()
	defer l.leave()
	l.poll()
	for _, k := range l.active {
		if k.hasMessage() {
			peers = append(peers, k.peer)
		}
	}
	return peers
}

func (l *lane) Progress() bool {
	l.mu.Lock()
	defer l.leave()
	l.poll()
	moved := l.stirred
	l.stirred = false
	return moved
}

func (l *lane) poll() {
	l.polled = true
	l.stirred = l.advance() || l.stirred
}

// tend drives the lane unless its caller does, and reports whether anything moved.
func (l *lane) tend() (moved bool) {
	if !l.mu.TryLock() {
		return false
	}
	defer l.mu.Unlock()
	for turns := 0; !l.polled && turns < 64 && l.advance(); turns++ {
		moved, l.stirred = true, true
	}
	l.polled = false
	return moved
}

func (l *lane) Broken(peer int) error {
	l.mu.Lock()
	defer l.leave()
	if k := l.links[peer]; k != nil && !k.hasMessage() {
		return k.err
	}
	return nil
}

func (l *lane) Sleep(peers []int, anyPeer bool, limit time.Duration) {
	l.mu.Lock()
	defer l.leave()
	if !l.abandoned {
		for _, peer := range peers {
			l.link(peer)
		}
	}
	// UCX signals only what happens after it has been found idle.
	l.poll()
	unseen := func(k *link) bool { return k.hasMessage() && !k.shown && (anyPeer || slices.Contains(peers, k.peer)) }
	if l.stirred || slices.ContainsFunc(l.active, unseen) || l.worker.alive() && !l.worker.arm() {
		l.stirred, limit = false, 0
	}
	// Not every transport signals that it has room again, or that a peer has fetched a payload.
	if len(l.busy) > 0 {
		limit = min(limit, time.Millisecond)
	}
	if l.worker.alive() {
		l.polls = append(l.polls, unix.PollFd{Fd: l.worker.events, Events: unix.POLLIN})
	}
	l.polls = l.alarm.Sleep(l.polls, limit)
}

func (l *lane) Wake() { l.alarm.Ring() }
