package gossip

import (
	"bufio"
	"net"
	"slices"
)

const (
	readerBytes = 2 << 10
	// maxBacklog bounds what waits for a peer that does not read. Beyond it questions and answers are
	// dropped, which their askers make up for.
	maxBacklog = 16 << 20
)

type origin uint8

const (
	inbound  origin = iota // the peer dialled
	outbound               // this rank did, for want of a link
	knock                  // this rank did, because the peer is silent
)

// A link is a connection to a peer. It has a reader for life, and a writer while it has a backlog;
// frames that come while the writer works share its next write.
type link struct {
	peer     *peer
	conn     *net.TCPConn
	origin   origin
	cursor   int    // the peer has, or will get, this much of the journal
	backlog  []byte // not yet given to the kernel
	writing  bool
	stalled  bool // the writer holds earlier bytes than the backlog
	spoke    bool // a frame has come, so the peer's node has the link too
	detached bool // the writer, if there is one, closes conn
}

func (n *Node) attach(p *peer, conn *net.TCPConn, from origin) {
	if n.life.Err() != nil {
		finish(conn, n.journal)
		return
	}
	l := &link{peer: p, conn: conn, origin: from}
	p.links = append(p.links, l)
	n.send(l, frame{kind: kindPong})
	n.repeatAsks(p)
	n.spawn(func() { n.read(l) })
}

func (n *Node) detach(l *link) {
	p := l.peer
	l.detached = true
	p.links = slices.DeleteFunc(p.links, func(m *link) bool { return m == l })
	if len(p.links) > 0 { // what was on its way may be lost
		n.flush(p.links[len(p.links)-1])
		n.repeatAsks(p)
	}
}

// tell sends f to p, if there is a link.
func (n *Node) tell(p *peer, f frame) {
	if len(p.links) > 0 && !n.left(p.rank) {
		n.send(p.links[len(p.links)-1], f)
	}
}

// send queues the rest of the journal and then f. Nothing follows a goodbye.
func (n *Node) send(l *link, f frame) {
	l.catchUp(n.journal)
	if !n.closing && len(l.backlog) < maxBacklog {
		l.backlog = f.appendTo(l.backlog)
	}
	n.wakeWriter(l)
}

// flush queues the rest of the journal.
func (n *Node) flush(l *link) {
	l.catchUp(n.journal)
	n.wakeWriter(l)
}

func (l *link) catchUp(journal []byte) {
	l.backlog = append(l.backlog, journal[l.cursor:]...)
	l.cursor = len(journal)
}

func (n *Node) wakeWriter(l *link) {
	if !l.writing && len(l.backlog) > 0 {
		l.writing = true
		n.spawn(func() { n.write(l) })
	}
}

// push gives the kernel as much of the backlog as it takes at once.
func (l *link) push() {
	if l.stalled || len(l.backlog) == 0 {
		return
	}
	if l.backlog = l.backlog[writeNow(l.conn, l.backlog):]; len(l.backlog) == 0 {
		l.backlog = nil
	}
}

// write takes mu itself. It leaves a failure to the reader, which may yet find a goodbye.
func (n *Node) write(l *link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for l.push(); len(l.backlog) > 0; l.push() {
		batch := l.backlog
		l.backlog, l.stalled = nil, true
		n.mu.Unlock()
		nbytes, err := l.conn.Write(batch)
		n.mu.Lock()
		if l.stalled = false; err != nil {
			l.backlog = append(batch[nbytes:], l.backlog...) // for Close
			break
		}
	}
	l.writing = false
	if l.detached {
		_ = l.conn.Close() // it may have been reset already
	}
}

// read takes mu itself.
func (n *Node) read(l *link) {
	r := bufio.NewReaderSize(l.conn, readerBytes)
	for more := true; more; {
		f, err := readFrame(r, n.size())
		n.mu.Lock()
		switch {
		case l.detached || n.life.Err() != nil:
		case err != nil:
			n.broken(l, err)
		default:
			n.receive(l, f)
		}
		n.checkParted()
		more = !l.detached && n.life.Err() == nil
		n.mu.Unlock()
	}
}

func (n *Node) receive(l *link, f frame) {
	p := l.peer
	p.heard, p.owesGoodbye = n.clock.now(), true
	switch f.kind {
	case kindPong:
	case kindPing:
		n.send(l, frame{kind: kindPong})
	case kindAsk, kindAskAhead, kindAskBehind, kindAskAll, kindPoll, kindRollCall:
		n.questioned(l, f)
	case kindAnswer:
		n.answered(f)
	case kindFarewell:
		n.hearFarewell(l)
	default:
		n.hear(l, f)
		if f.rank == p.rank && (f.kind == kindClosed || f.kind == kindAborted) {
			n.hearGoodbye(l)
		}
	}
	if !l.spoke {
		l.spoke = true
		n.prune(p)
	}
}

// reset ends a connection in the way that the other side does not take for a death.
func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // both fail only if it is closed already
	_ = conn.Close()
}

// finish closes a connection after the last bytes, without waiting.
func finish(conn *net.TCPConn, last []byte) {
	if len(last) > 0 && writeNow(conn, last) < len(last) {
		reset(conn)
		return
	}
	_ = conn.Close() // nothing more can be done
}
