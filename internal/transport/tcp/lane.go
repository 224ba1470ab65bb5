package tcp

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/lanekit"
)

// joinBytes is the longest payload that is copied behind its frame, which costs less than a vector.
const joinBytes = 2 << 10

type lane struct {
	connector connector
	alarm     lanekit.Alarm

	links     []*link // by peer; nil until needed
	open      []*link // those that are connected
	busy      []*link // includes every link that is unfinished
	stirred   bool    // Peek has advanced a receive since the last Progress
	abandoned bool

	vector vector
	polls  []unix.PollFd
	joined [frameBytes + joinBytes]byte
}

// link returns the link to a peer, and starts to connect it if it is new.
func (l *lane) link(peer int) *link {
	if l.links[peer] == nil {
		l.links[peer] = &link{peer: peer, socket: noSocket}
		l.connector.dial(peer)
	}
	return l.links[peer]
}

// adopt takes over what the connector has made, and reports whether there was any.
func (l *lane) adopt() bool {
	if !l.connector.waiting.Load() {
		return false
	}
	for _, o := range l.connector.take() {
		k := l.link(o.peer)
		if k.err = o.err; k.err != nil {
			k.forget()
			l.alarm.Ring()
			continue
		}
		k.socket, k.route, k.buffer = o.socket, o.route, make([]byte, aheadBytes)
		l.open = append(l.open, k)
		l.list(k)
	}
	return true
}

func (l *lane) list(k *link) {
	if !k.listed && k.unfinished() {
		k.listed = true
		l.busy = append(l.busy, k)
	}
}

// fail breaks a link. It rings the alarm, since the caller may have looked at Broken just before.
func (l *lane) fail(k *link, err error) {
	k.socket.close()
	k.socket, k.err, k.buffer = noSocket, k.explain(err), nil
	k.forget()
	l.open = slices.DeleteFunc(l.open, func(other *link) bool { return other == k })
	l.alarm.Ring()
}

func (l *lane) read(k *link) bool {
	moved, err := k.read(&l.vector)
	if err != nil {
		l.fail(k, err)
	}
	return moved
}

func (l *lane) Send(peer int, header *transport.Header, payload []byte, op *transport.Op) {
	op.Done = false
	if l.abandoned {
		return
	}
	k := l.link(peer)
	if k.err != nil || k.refused {
		return
	}
	first, written := k.connected() && k.sends.Len() == 0, 0
	if first && len(payload) <= joinBytes {
		(*frame)(l.joined[:]).encode(header, len(payload))
		nbytes := frameBytes + copy(l.joined[frameBytes:], payload)
		if written = k.socket.write(l.joined[:nbytes]); written == nbytes {
			op.Done = true
			return
		}
	}
	s := k.sends.Push()
	s.frame.encode(header, len(payload))
	s.payload, s.written, s.op = payload, written, op
	if first {
		k.write(&l.vector)
	}
	l.list(k)
}

func (l *lane) Peek(peer int) (*transport.Header, int) {
	if l.abandoned {
		return nil, 0
	}
	k := l.link(peer)
	if !k.hasFrame() {
		if !k.connected() {
			l.adopt()
		}
		receiving := k.receive != nil
		if !k.connected() || !l.read(k) {
			return nil, 0
		}
		if l.stirred = l.stirred || receiving; !k.hasFrame() {
			return nil, 0
		}
	}
	nbytes, err := k.frame().decode()
	if err != nil {
		l.fail(k, err)
		return nil, 0
	}
	k.shown = true
	return k.frame().header(), nbytes
}

func (l *lane) Receive(peer int, into []byte, op *transport.Op) {
	op.Done = false
	if l.abandoned {
		return
	}
	k := l.links[peer]
	if k.take(into, op); k.receive != nil {
		l.read(k)
	}
	l.list(k)
}

func (l *lane) Arrivals(peers []int) []int {
	if l.abandoned {
		return peers
	}
	l.adopt()
	for _, k := range l.open {
		l.polls = append(l.polls, k.socket.poll(unix.POLLIN))
	}
	pollNow(l.polls)
	for i, k := range l.open {
		if k.hasFrame() || l.polls[i].Revents != 0 {
			peers = append(peers, k.peer)
		}
	}
	l.polls = l.polls[:0]
	return peers
}

func (l *lane) Progress() bool {
	if l.abandoned {
		return false
	}
	moved := l.adopt() || l.stirred
	l.stirred = false
	still := l.busy[:0]
	for _, k := range l.busy {
		if k.writing() && k.write(&l.vector) {
			moved = true
		}
		if k.reading() && l.read(k) {
			moved = true
		}
		if k.listed = k.unfinished(); k.listed {
			still = append(still, k)
		}
	}
	l.busy = still
	return moved
}

func (l *lane) Broken(peer int) error {
	if k := l.links[peer]; k != nil {
		return k.err
	}
	return nil
}

func (l *lane) Sleep(peers []int, anyPeer bool, limit time.Duration) {
	if !l.abandoned && l.watch(peers, anyPeer) {
		l.polls, l.stirred, limit = l.polls[:0], false, 0
	}
	l.polls = l.alarm.Sleep(l.polls, limit)
}

// watch lists in l.polls what a Sleep waits for, unless some of that is ready.
func (l *lane) watch(peers []int, anyPeer bool) (ready bool) {
	for _, k := range l.busy {
		if k.writing() {
			l.polls = append(l.polls, k.socket.poll(unix.POLLOUT))
		}
		if k.reading() {
			l.polls = append(l.polls, k.socket.poll(unix.POLLIN))
		}
	}
	listen := func(k *link) {
		if k.hasFrame() {
			// Nothing can overtake a message that the caller has seen and left.
			ready = ready || !k.shown
		} else if k.connected() && !k.reading() {
			l.polls = append(l.polls, k.socket.poll(unix.POLLIN))
		}
	}
	for _, peer := range peers {
		listen(l.link(peer))
	}
	if anyPeer {
		for _, k := range l.open {
			listen(k)
		}
	}
	return ready || l.stirred || l.connector.waiting.Load()
}

func (l *lane) Wake() { l.alarm.Ring() }

// Abandon leaves the connections open, so that done sends still arrive, and so that peers hear why
// this rank gave up before they find its connections ended.
func (l *lane) Abandon() {
	l.abandoned, l.busy = true, nil
	for _, k := range l.links {
		if k != nil {
			k.forget()
		}
	}
}
