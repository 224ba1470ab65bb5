package link

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/tcp"
)

const version = 1

// A handshake makes a link of a new lifeline. Both sides prove the key, exchange greetings, make the
// stream, and say that they are ready. A message is its length in two bytes, and JSON.
type handshake struct {
	listener *Listener
	ctx      context.Context
	called   *Address // the peer's if this side is calling, and otherwise its own
	calling  bool
	reason   string // the caller's, for the kind of lifeline
	fallback bool

	link         *Link
	ours, theirs greeting
}

type greeting struct {
	Version  int
	ID, Host [16]byte
	Hello    []byte
	PID      int32
	PIDSpace [8]byte
	Silence  time.Duration // how long the sender bears it, or 0 for ever
	UCX      bool          // the sender asks for it
	Ticket   ticket
	Reason   string
	Fallback bool
}

// run closes conn if it fails.
func (h *handshake) run(conn lifeline) (*Link, error) {
	k := &Link{Kind: TCP, lifeline: conn, ended: make(chan struct{}), closing: make(chan struct{})}
	h.link = k
	gate.KeepFromChildren(conn)
	keep := context.AfterFunc(h.ctx, func() { _ = conn.Close() })
	err := h.shake()
	if !keep() {
		err = errors.New("the peer did not finish the handshake")
	}
	if err != nil {
		k.free(0)
		return nil, err
	}
	if k.gone = k.ended; k.Kind == Unix {
		k.gone = make(chan struct{})
	}
	if h.theirs.Host == h.ours.Host { // where the kernel tells a pause from a death
		h.ours.Silence, h.theirs.Silence = 0, 0
	}
	k.watch(h.ours.Silence, h.theirs.Silence)
	return k, nil
}

func (h *handshake) shake() error {
	k, l := h.link, h.listener
	local, isLocal := k.lifeline.(*net.UnixConn)
	if isLocal {
		k.Kind = Unix
		if err := h.prove(); err != nil {
			return err
		}
	}
	h.ours = greeting{
		Version: version, ID: l.address.ID, Host: l.address.Host, Hello: l.cfg.Hello, PID: int32(os.Getpid()), PIDSpace: pidSpace(),
		Silence: l.cfg.HeartbeatTimeout, UCX: l.cfg.Transport == "ucx", Reason: h.reason, Fallback: h.fallback,
	}
	_, _ = rand.Read(h.ours.Ticket[:]) // never fails
	arrival, forget := l.expect(h.ours.Ticket)
	defer forget()
	if err := h.greet(); err != nil {
		return err
	}

	var err error
	if isLocal {
		err = h.joinLocally(local)
	} else {
		k.process.find()
		if err = h.tryUCX(); err == nil && k.stream == nil {
			err = h.joinByTCP(arrival)
		}
	}
	if err != nil {
		return err
	}
	return h.exchange(true, new(bool))
}

// prove does on a Unix socket what the gate has done on a TCP one.
func (h *handshake) prove() error {
	conn, key := h.link.lifeline, h.called.key(nil)
	if !h.calling {
		if !gate.Check(conn, key) {
			return errWrongKey
		}
		return nil
	}
	err := gate.Prove(conn, key)
	if errors.Is(err, gate.ErrRefused) {
		return errWrongKey
	}
	return err
}

func (h *handshake) greet() error {
	k, theirs := h.link, &h.theirs
	if err := h.exchange(h.ours, theirs); err != nil {
		return err
	}
	if theirs.Version != version {
		return fmt.Errorf("the peer speaks version %d of the protocol, and this side %d; run one version of Tutti on both", theirs.Version, version)
	}
	if len(theirs.Hello) > MaxHello || theirs.PID <= 0 || h.calling && theirs.ID != h.called.ID {
		return errGarbled
	}
	k.PeerID, k.Hello, k.Reason, k.Fallback = theirs.ID, theirs.Hello, theirs.Reason, theirs.Fallback
	if h.calling {
		k.Reason, k.Fallback = h.reason, h.fallback
	}
	if theirs.PIDSpace == h.ours.PIDSpace {
		k.process.pid = int(theirs.PID)
	} else if local, ok := k.lifeline.(*net.UnixConn); ok {
		if peer, err := credentials(local); err == nil {
			k.process.pid = int(peer.Pid)
		}
	}
	if [8]byte(theirs.Host[:]) == h.listener.address.machine() { // a host that is only played has no pids here
		k.PID = k.process.pid
	}
	return nil
}

// joinByTCP makes the stream: the caller calls again, and shows the other side's ticket.
func (h *handshake) joinByTCP(arrival <-chan *net.TCPConn) (err error) {
	var conn *net.TCPConn
	if h.calling {
		if conn, err = h.call(streamService); err != nil {
			return err
		}
		defer conn.Close() //nolint:errcheck // the link has a copy
		if _, err = conn.Write(h.theirs.Ticket[:]); err != nil {
			return err
		}
	}
	// So that nobody waits for a caller that has given up.
	if err = h.exchange(true, new(bool)); err != nil {
		return err
	}
	if !h.calling {
		select {
		case conn = <-arrival:
			defer conn.Close() //nolint:errcheck // likewise
		case <-h.ctx.Done():
			return h.ctx.Err()
		}
	}
	fd, err := tcp.Detach(conn, h.listener.cfg.Log)
	if err != nil {
		return err
	}
	return h.link.useSocket(fd)
}

// exchange sends a message and receives the peer's. It reads no byte beyond that.
func (h *handshake) exchange(ours, theirs any) error {
	conn := h.link.lifeline
	message, _ := json.Marshal(ours) // nothing in it can fail to
	var nbytes uint16
	_, err := conn.Write(append(binary.LittleEndian.AppendUint16(nil, uint16(len(message))), message...))
	if err == nil {
		err = binary.Read(conn, binary.LittleEndian, &nbytes)
	}
	if err == nil {
		message = make([]byte, nbytes)
		_, err = io.ReadFull(conn, message)
	}
	if err != nil {
		return fmt.Errorf("the peer left during the handshake: %w", err)
	}
	if json.Unmarshal(message, theirs) != nil {
		return errGarbled
	}
	return nil
}
