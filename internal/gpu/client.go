package gpu

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/regcache"
)

// A client is a process's connection to an engine for one GPU, shared by its communicators.
type client struct {
	device *Device
	family [16]byte
	refs   int // guarded by device.mu
	slots  *slotPool
	cache  *regcache.Cache
	stager stager
	pidfd  int // the engine's, or -1

	socketUse sync.RWMutex // held for writing only to close the socket
	socket    wire.Socket
	dirty     atomic.Bool // see flush
	flushing  sync.Mutex
	asked     atomic.Uint64 // flushes sent
	answered  atomic.Uint64
	flushed   chan struct{} // signalled after each answer

	ended chan struct{} // closed when nothing of the engine can touch this process's memory

	mu          sync.Mutex
	err         error
	attachments map[uint32]*attachment
	lastID      uint32

	defining sync.Mutex
	defined  map[uint64]bool
}

// connect returns the client of a family, which the caller must release. stop can end the wait.
func (d *Device) connect(ctx context.Context, cfg *Config, stop func() error) (*client, error) {
	select {
	case d.connecting <- struct{}{}:
		defer func() { <-d.connecting }()
	case <-ctx.Done():
		return nil, stop()
	}
	d.mu.Lock()
	c := d.clients[cfg.Family]
	if c != nil && c.failure() == nil {
		c.refs++
		d.mu.Unlock()
		return c, nil
	}
	d.mu.Unlock()

	slots, err := d.slots()
	if err != nil {
		return nil, err
	}
	socket, fds, err := d.runtime.dialEngine(cfg.Family, stop)
	if err != nil {
		return nil, err
	}
	c = &client{
		device: d, family: cfg.Family, refs: 1, slots: slots, socket: socket, pidfd: append(fds, -1)[1],
		stager: stager{device: d, fd: fds[0]}, flushed: make(chan struct{}, 1), ended: make(chan struct{}),
		attachments: map[uint32]*attachment{}, defined: map[uint64]bool{},
	}
	c.cache = regcache.New(exporter{c}, cfg.CacheSize)
	c.cache.LogAs("gpu", "engine")
	c.send(wire.Message{Kind: wire.Hello, GPU: d.info.UUID}, slots.fd)
	go c.listen()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.clients[c.family] = c
	return c, nil
}

// dialEngine returns a connection and the descriptors of the engine's welcome. Whoever first claims
// the address starts the engine, and connects before doing so, so that it has a reason to stay.
func (r *Runtime) dialEngine(family [16]byte, stop func() error) (wire.Socket, []int, error) {
	err := errors.New("it kept closing the connection")
	// An engine may be just starting, or just leaving for want of clients.
	for attempt, started := 0, 0; attempt < 500 && started < 3; attempt++ {
		if err := stop(); err != nil {
			return -1, nil, err
		}
		listener, listenErr := wire.Listen(family)
		socket, dialErr := wire.Dial(family)
		if listenErr == nil {
			started++
			if err := r.startEngine(listener); err != nil {
				socket.Close()
				return -1, nil, &fault.DeviceError{Problem: "the GPU engine could not be started", Err: err, Remedy: "mount /proc, and allow this program to start itself"}
			}
		}
		if dialErr != nil {
			err = dialErr
			time.Sleep(2 * time.Millisecond)
			continue
		}
		for stop() == nil && !socket.Readable(20*time.Millisecond) { //nolint:revive // the condition is the work
		}
		if _, fds, _ := socket.Receive(new(wire.Inbox)); len(fds) > 0 {
			return socket, fds, nil
		}
		socket.Close()
	}
	return -1, nil, &fault.DeviceError{Problem: "the GPU engine does not answer", Err: err, Remedy: "look for its message on standard error"}
}

func (c *client) release() {
	d := c.device
	d.mu.Lock()
	c.refs--
	last := c.refs == 0
	if last && d.clients[c.family] == c {
		delete(d.clients, c.family)
	}
	d.mu.Unlock()
	if !last {
		return
	}
	c.cache.Close()
	c.flush() // the owner may free its buffers next
	c.fail(fault.ErrClosed)
	c.socket.Shutdown()
	<-c.ended
	c.socketUse.Lock()
	c.socket.Close()
	c.socket = -1
	c.socketUse.Unlock()
	wire.CloseAll([]int{c.pidfd})
	c.stager.close()
}

// send and sendPacket do not fail: a broken connection reaches every attachment through listen.
func (c *client) send(m wire.Message, fds ...int) {
	c.socketUse.RLock()
	defer c.socketUse.RUnlock()
	if c.socket.Send(m, fds...) != nil {
		c.socket.Shutdown()
	}
}

func (c *client) sendPacket(packet []byte) {
	if c.socket.SendPacket(packet) != nil { // the sender holds a reference, so the socket is open
		c.socket.Shutdown()
	}
}

// flush waits until the engine has acted on the messages that made the client dirty, and so has
// unmapped what was deregistered and no call uses.
func (c *client) flush() {
	c.flushing.Lock()
	defer c.flushing.Unlock()
	if c.dirty.Swap(false) {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second) // a stopped engine only delays the memory's return
		defer cancel()
		c.catchUp(ctx)
	}
}

// catchUp waits until the engine has acted on all messages so far, or it or ctx has ended.
func (c *client) catchUp(ctx context.Context) {
	mine := c.asked.Add(1)
	c.send(wire.Message{Kind: wire.Flush})
	for c.answered.Load() < mine {
		select {
		case <-c.flushed:
		case <-time.After(10 * time.Millisecond): // another waiter may have taken the signal
		case <-c.ended:
			return
		case <-ctx.Done():
			return
		}
	}
}

// listen serves the engine's messages until the connection ends.
func (c *client) listen() {
	defer close(c.ended)
	for inbox := new(wire.Inbox); ; {
		if !c.socket.Readable(time.Hour) {
			continue
		}
		packet, _, err := c.socket.Receive(inbox)
		if err != nil {
			break
		}
		if m, err := wire.Decode(packet); err == nil {
			c.handle(m)
		}
	}
	c.fail(&fault.DeviceError{
		Problem: "the GPU engine, a helper process named tutti-gpu-engine, died or stopped answering",
		Remedy:  "look for its message on standard error, and for the out-of-memory killer in dmesg",
	})
	if c.pidfd >= 0 && !errors.Is(c.failure(), fault.ErrClosed) {
		// Its socket closes before its context does, and a kernel may run until then.
		wire.Socket(c.pidfd).Readable(2 * time.Second)
	}
}

func (c *client) handle(m wire.Message) {
	switch m.Kind {
	case wire.Failure:
		if m.Member == 0 {
			c.fail(fault.Decode(m.Error))
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if a := c.attachments[m.Member]; a != nil {
			_ = a.roster.Raise(fault.Decode(m.Error))
		}
	case wire.Stage:
		answer := wire.Message{Kind: wire.Staged}
		if err := c.stager.copy(m.Copy); err != nil {
			answer.Error = fault.Encode(err, 0)
		}
		c.send(answer)
	case wire.Flush:
		c.answered.Add(1)
		select {
		case c.flushed <- struct{}{}:
		default:
		}
	}
}

// fail fails every communicator that uses the client.
func (c *client) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
	}
	for _, a := range c.attachments {
		_ = a.roster.Raise(c.err)
	}
}

func (c *client) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *client) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}
