package p2p

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/tutti/tutti/internal/cuda"
	gpuwire "github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/transport/shm"
	"github.com/tutti/tutti/p2p/internal/link"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// A lease is a peer's token that the peer has confirmed. Transfers through it ask nothing more, since
// the peer revokes it only by asking this side, which answers when the last of them has left.
type lease struct {
	conn  *Conn
	token wire.Token
	users users

	ready chan struct{} // closed when the rest is set
	err   error
	path  Path
	// address is where this side copies from: in the peer's process for a KernelCopy, and 0 if the peer must serve.
	address uint64
	inPeer  uint64 // the address in a peer on this host
}

// A mapping is a peer's export in this process. It outlasts leases, until the peer asks for its end.
type mapping struct {
	ready   chan struct{}
	address uint64
	unmap   func()
	err     error
}

// lease appends the tokens' leases, which are ready. It asks for all new ones at once.
func (c *Conn) lease(ctx context.Context, tokens []*Token, leases []*lease) ([]*lease, error) {
	fresh := false
	for _, t := range tokens {
		l := t.recent.Load()
		if l == nil || l.conn != c || l.users.isShut() {
			l, fresh = c.findLease(t.wire), true
		}
		leases = append(leases, l)
	}
	if !fresh {
		return leases, nil
	}
	ctx, cancel := c.e.limit(ctx)
	defer cancel()
	for i, l := range leases {
		if err := c.await(ctx, l.ready); err != nil {
			return nil, err
		}
		if l.err != nil {
			return nil, l.err
		}
		tokens[i].recent.Store(l)
	}
	return leases, nil
}

func (c *Conn) findLease(t wire.Token) *lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.leases[t]
	if l != nil {
		return l
	}
	// No caller's context ends the opening, since other callers may come to wait for it.
	l = &lease{conn: c, token: t, ready: make(chan struct{})}
	if c.spawn(func() {
		defer close(l.ready)
		if l.err = l.open(); l.err != nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.leases, t)
		}
	}) {
		c.leases[t] = l
	}
	return l
}

func (l *lease) open() error {
	c := l.conn
	if l.token.Endpoint != c.link.PeerID {
		return &TokenError{c.Peer(), foreign}
	}
	var o opening
	if err := c.ask(context.Background(), wire.Open, l.token, &o); err != nil {
		return err
	}
	l.inPeer = o.Address
	switch l.path = c.expectedPath(l.token.OnGPU); {
	case c.link.Kind != link.Unix || (l.token.OnGPU && l.path.Kind == UnixSocket):
	case l.token.OnGPU:
		l.reachGPU(o)
	case o.Key != 0 && l.path.Kind != SameProcess:
		l.path = Path{SharedMemory, "the peer is on this host, and the memory is from AllocHost", false}
		l.mapExport(o)
	case l.path.Kind != UnixSocket:
		l.address = o.Address
	}
	return c.allow(l.path)
}

func (l *lease) reachGPU(o opening) {
	c := l.conn
	switch sameGPU := c.peer.Device.Same(c.e.self.Device); {
	case l.path.Kind == CUDAIPC && o.Kind == cuda.Private:
		l.path = fallBack("the peer's memory cannot be shared, being managed, from cudaMallocAsync, or virtual without POSIX handles")
	case l.path.Kind == CUDAIPC:
		l.mapExport(o)
	case !sameGPU && o.Kind != cuda.Legacy:
		l.path = fallBack("peer access covers only memory from cudaMalloc")
	default:
		if err := c.e.gpu.Reach(c.peer.Device.UUID); err != nil {
			l.path = fallBack("peer access failed (%v)", err)
		} else {
			l.address = o.Address
		}
	}
}

func (l *lease) mapExport(o opening) {
	c := l.conn
	c.mu.Lock()
	m, known := c.mappings[o.Key]
	if !known {
		m = &mapping{ready: make(chan struct{}), unmap: func() {}}
		c.mappings[o.Key] = m
	}
	if c.mu.Unlock(); !known {
		m.err = m.make(c, o.Key)
		close(m.ready)
	}
	if <-m.ready; m.err != nil {
		l.path = fallBack("the peer's memory could not be mapped (%v)", m.err)
	} else {
		l.address = m.address + o.Offset
	}
}

func (m *mapping) make(c *Conn, key uint64) error {
	var s share
	fds, err := c.askForFiles(context.Background(), wire.Map, key, &s)
	defer gpuwire.CloseAll(fds)
	switch {
	case err != nil:
		return err
	case s.HostBytes == 0 && c.e.gpu != nil:
		address, unmap, err := c.e.gpu.Import(s.Share, fds)
		if err == nil {
			m.address, m.unmap = address, unmap
		}
		return err
	case len(fds) != 1:
		return errors.New("it came without its descriptor")
	}
	memory, err := shm.Map(fds[0], s.HostBytes)
	if err == nil {
		m.address, m.unmap = shm.AddressOf(memory), func() { shm.Unmap(memory) }
	}
	return err
}

// giveUp answers wire.Revoke. It waits for an opening under way, which might yet make a mapping.
func (c *Conn) giveUp(t wire.Token) {
	c.mu.Lock()
	l := c.leases[t]
	if c.mu.Unlock(); l == nil {
		return
	}
	unused := l.users.shut()
	<-l.ready
	<-unused
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leases[t] == l {
		delete(c.leases, t)
	}
}

// unmap answers wire.Unmap, which comes after all leases of the mapping have been given up.
func (c *Conn) unmap(key uint64) {
	c.mu.Lock()
	m := c.mappings[key]
	delete(c.mappings, key)
	if c.mu.Unlock(); m != nil {
		<-m.ready
		m.unmap()
	}
}

// dropLeases follows the end of the connection's goroutines.
func (c *Conn) dropLeases() {
	c.mu.Lock()
	tokens, keys := slices.Collect(maps.Keys(c.leases)), slices.Collect(maps.Keys(c.mappings))
	c.mu.Unlock()
	for _, t := range tokens {
		c.giveUp(t)
	}
	for _, key := range keys {
		c.unmap(key)
	}
}
