package engine

import (
	"errors"
	"fmt"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/gpu/work"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A client is one process's use of one GPU.
type client struct {
	socket     wire.Socket
	refs       int // its posts, plus one while it is connected
	device     *device
	mapping    []byte
	flags      *wire.Flags
	members    map[uint32]*member
	regions    map[uint64]*region
	operations map[uint64]*work.Operation
	modules    map[uint64]string
	staged     chan error // answers to Stage; closed when the client goes
}

// A member is one rank of one communicator.
type member struct {
	id      uint32
	client  *client
	comm    *comm
	rank    int
	home    work.Post // what its windows belong to; only Place is set
	windows map[int]work.Buffer
	pads    map[uint32]*pad
}

type comm struct {
	id      call.ID
	global  []int
	members map[*member]bool
	links   map[route]*link
	matcher *work.Matcher[*post]
	local   []int // the ranks on this host, if there are others
	parked  map[parkKey]*post
}

func (e *engine) accept() {
	socket, err := e.listener.Accept()
	if err != nil {
		return
	}
	if errors.Join(socket.Send(wire.Message{Kind: wire.Welcome}, e.greeting...), e.poller.add(int(socket))) != nil {
		socket.Close()
		return
	}
	e.clients[socket] = &client{
		socket: socket, refs: 1, staged: make(chan error, 1),
		members: map[uint32]*member{}, regions: map[uint64]*region{}, operations: map[uint64]*work.Operation{},
		modules: map[uint64]string{},
	}
}

// read takes one packet, so that a client with many cannot delay a call that is ready.
func (e *engine) read(c *client) {
	packet, fds, err := c.socket.Receive(e.inbox)
	switch {
	case len(packet) == 0:
	case packet[0] == wire.PostMark:
		err = e.takePosts(c, packet)
	case packet[0] == wire.JobMark:
		err = e.takeJob(c, packet)
	default:
		err = e.takeMessage(c, packet, fds)
	}
	if err != nil {
		c.report(0, err) // in vain if the client has simply gone
		e.disconnect(c)
	}
}

func (e *engine) takeMessage(c *client, packet []byte, fds []int) error {
	m, err := wire.Decode(packet)
	if err == nil && m.Kind == wire.Register && c.device != nil {
		return c.register(m, fds)
	}
	defer wire.CloseAll(fds)
	switch {
	case err != nil:
		return err
	case m.Kind == wire.Hello && c.device == nil && len(fds) == 1:
		return e.greet(c, m, fds[0])
	case c.device == nil:
		return fmt.Errorf("the GPU engine got %q before a greeting", m.Kind)
	case m.Kind == wire.Join && m.Rank >= 0 && m.Rank < len(m.Global):
		e.join(c, m)
	case m.Kind == wire.Leave && c.members[m.Member] != nil:
		e.leave(c.members[m.Member])
	case m.Kind == wire.Expose:
		c.members[m.Member].expose(m.Window, m.Ref)
	case m.Kind == wire.Conceal:
		c.members[m.Member].conceal(m.Window)
	case m.Kind == wire.Pin && len(fds) == 1:
		c.members[m.Member].pin(m.Pad, fds[0], int(m.Ref.Bytes))
	case m.Kind == wire.Unpin:
		c.members[m.Member].unpin(m.Pad)
	case m.Kind == wire.Divert:
		e.divert(c.members[m.Member], m.Seq, m.Rank)
	case m.Kind == wire.Deregister:
		c.deregister(m.Key)
	case m.Kind == wire.Load:
		c.modules[m.Key] += m.PTX
	case m.Kind == wire.Define && m.Operation != nil:
		m.Operation.PTX = c.modules[m.Operation.Module]
		c.operations[m.Operation.ID] = m.Operation
	case m.Kind == wire.Staged && len(c.staged) == 0:
		c.staged <- decodeError(m.Error)
	case m.Kind == wire.Flush:
		e.tidy()
		return c.socket.Send(m)
	default:
		return fmt.Errorf("the GPU engine got a malformed %q", m.Kind)
	}
	return nil
}

func decodeError(data []byte) error {
	if data == nil {
		return nil
	}
	return fault.Decode(data)
}

func (e *engine) greet(c *client, m wire.Message, flags int) (err error) {
	if c.mapping, err = shm.Map(flags, shm.SizeOf[wire.Flags](1)); err != nil {
		return err
	}
	c.flags = &shm.View[wire.Flags](c.mapping, 1)[0]
	c.device, err = e.device(m.GPU)
	return err
}

func (e *engine) join(c *client, m wire.Message) {
	group := e.comms[m.Comm]
	if group == nil {
		group = &comm{
			id: m.Comm, global: m.Global, matcher: work.NewMatcher[*post](m.Global, m.Local),
			members: map[*member]bool{}, links: map[route]*link{}, local: m.Local, parked: map[parkKey]*post{},
		}
		e.comms[m.Comm] = group
	}
	joined := &member{
		id: m.Member, client: c, comm: group, rank: m.Rank, home: work.Post{Place: work.PlaceOf(c.device.GPU, m.Rank, m.Layout)},
		windows: map[int]work.Buffer{}, pads: map[uint32]*pad{},
	}
	c.members[m.Member], group.members[joined] = joined, true
}

// leave forgets a member's calls. Those of other ranks that needed them wait until their own ranks,
// which see the departure for themselves, withdraw them.
func (e *engine) leave(m *member) {
	delete(m.client.members, m.id)
	m.comm.matcher.Drop(func(p *post) bool {
		if p.member != m {
			return false
		}
		e.retire(p)
		return true
	})
	for _, op := range e.waiting {
		for _, p := range op.match.Posts {
			if p != nil && p.member == m {
				p.abandoned = true
			}
		}
	}
	e.abandonParked(m)
	for window := range m.windows {
		m.conceal(window)
	}
	if delete(m.comm.members, m); len(m.comm.members) == 0 {
		delete(e.comms, m.comm.id)
	}
	e.tidy()
}

func (e *engine) disconnect(c *client) {
	delete(e.clients, c.socket)
	e.poller.remove(int(c.socket))
	c.socket.Shutdown()
	close(c.staged)
	for _, m := range c.members {
		e.leave(m)
	}
	for key := range c.regions {
		c.deregister(key)
	}
	c.release()
}

func (c *client) release() {
	if c.refs--; c.refs > 0 {
		return
	}
	c.socket.Close()
	if c.mapping != nil {
		shm.Unmap(c.mapping)
	}
}

// report fails one member's communicator or, with member 0, all of the client's.
func (c *client) report(member uint32, err error) {
	var mismatch *fault.MismatchError
	var device *fault.DeviceError
	if !errors.As(err, &mismatch) && !errors.As(err, &device) {
		err = &fault.DeviceError{Problem: "the GPU engine could not run a call", Err: err}
	}
	_ = c.socket.Send(wire.Message{Kind: wire.Failure, Member: member, Error: fault.Encode(err, 0)})
}
