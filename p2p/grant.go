package p2p

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/p2p/internal/link"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// Access says what a token allows.
type Access uint8

// The kinds of access.
const (
	ReadOnly Access = iota
	ReadWrite
)

// A Token lets any peer of an endpoint reach one range of its memory. It holds a secret.
type Token struct {
	wire   wire.Token
	recent atomic.Pointer[lease] // saves a look-up
}

// ParseToken is the reverse of [Token.Bytes].
func ParseToken(data []byte) (*Token, error) {
	decoded, err := wire.DecodeToken(data)
	if err != nil {
		return nil, refuse("ParseToken", "pass the bytes of Token.Bytes unchanged", "the token cannot be read: %v", err)
	}
	return &Token{wire: decoded}, nil
}

// Bytes returns the token in a form that can be handed over by any means.
func (t *Token) Bytes() []byte { return t.wire.Encode() }

// Len returns the bytes of its range.
func (t *Token) Len() int { return int(t.wire.Bytes) }

// Writable reports whether it allows writes.
func (t *Token) Writable() bool { return t.wire.Writable }

// A grant is the owner's record of a token.
type grant struct {
	token   wire.Token
	region  *Region
	offset  uint64
	users   users // frames that are being served
	revoked chan struct{}
	openers map[*Conn]bool // guarded by e.mu
}

// Advertise returns a token for a range of the region. GPU memory must hold its data before a peer is
// told to read it: a token carries no order of streams. ReadWrite is refused for memory that is mapped read-only.
func (r *Region) Advertise(offset, nbytes int, access Access) (*Token, error) {
	if r.isNil() {
		return nil, refuseNilRegion("Advertise")
	}
	if access > ReadWrite {
		return nil, refuse("Advertise", "use ReadOnly or ReadWrite", "%d is no kind of access", access)
	}
	if offset < 0 || nbytes < 0 || nbytes > r.Len()-offset {
		return nil, refuse("Advertise", "stay within it", "%d bytes at offset %d are out of bounds: the region has %d bytes", nbytes, offset, r.nbytes)
	}
	if access == ReadWrite && r.users.enter() { // or it is closed, and its memory may be another's
		err := r.checkWritable("Advertise")
		if r.users.leave(); err != nil {
			return nil, err
		}
	}
	e := r.e
	g := &grant{region: r, offset: uint64(offset), revoked: make(chan struct{}), openers: map[*Conn]bool{}}
	g.token = wire.Token{Endpoint: e.listener.Address().ID, Bytes: uint64(nbytes), Writable: access == ReadWrite, OnGPU: r.onGPU()}
	_, _ = rand.Read(g.token.Secret[:])
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case r.users.isShut():
		return nil, closed("region")
	case r.export != nil && r.export.users.isShut():
		return nil, refuse("Advertise", "close a region before its memory is freed", "the region cannot be used: %v", errFreed)
	}
	e.lastGrant++
	g.token.Grant = e.lastGrant
	e.grants[g.token.Grant], r.grants[g] = g, true
	if r.export != nil {
		r.export.grants[g] = true
	}
	return &Token{wire: g.token}, nil
}

// Revoke withdraws one of the endpoint's tokens. It waits for the transfers that are using it, or cuts
// them short if this endpoint serves them. When it returns nil, no byte of this side's memory is read or written
// through the token any more. If ctx ends first the rest goes on, and Revoke may be called again.
func (e *Endpoint) Revoke(ctx context.Context, t *Token) error {
	if t == nil || t.wire.Endpoint != e.listener.Address().ID {
		return refuse("Revoke", "revoke it where it was advertised", "the token is not this endpoint's")
	}
	e.mu.Lock()
	g, problem := e.find(t.wire)
	if g != nil {
		g.revoke()
	}
	switch e.mu.Unlock(); {
	case problem == forged:
		return refuse("Revoke", "pass what Advertise returned", "the token is refused: %s", problem)
	case g == nil:
		return nil
	}
	return e.awaitRelease(ctx, g.revoked, g.openers)
}

// find returns a token's grant, which may be under revocation, and what is wrong with it. The caller holds e.mu.
func (e *Endpoint) find(t wire.Token) (g *grant, problem string) {
	switch g = e.grants[t.Grant]; {
	case g == nil && t.Grant-1 < e.lastGrant:
		return nil, revoked
	case g == nil || subtle.ConstantTimeCompare(g.token.Encode(), t.Encode()) == 0:
		return nil, forged
	case g.users.isShut():
		return g, revoked
	}
	return g, ""
}

// revoke begins a revocation, unless one has begun. The caller holds e.mu.
func (g *grant) revoke() {
	if g.users.isShut() {
		return
	}
	e, unused, openers := g.region.e, g.users.shut(), slices.Collect(maps.Keys(g.openers))
	maps.Copy(g.region.holders, g.openers)
	go func() {
		e.demand(openers, wire.Revoke, g.token, g.openers)
		<-unused
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.grants, g.token.Grant)
		delete(g.region.grants, g)
		if x := g.region.export; x != nil {
			delete(x.grants, g)
		}
		for _, c := range openers {
			delete(g.region.holders, c)
			delete(c.opened, g)
		}
		close(g.revoked)
	}()
}

// demand has peers give something up, and strikes each off a list when it has or can do no more harm.
// One on another host is only told, since this side checks all its frames.
func (e *Endpoint) demand(peers []*Conn, kind wire.Kind, what any, list map[*Conn]bool) {
	var asked sync.WaitGroup
	for _, c := range peers {
		if c.link.Kind != link.Unix {
			c.spawn(func() { _ = c.ask(context.Background(), kind, what, nil) })
			continue
		}
		asked.Go(func() {
			if c.ask(context.Background(), kind, what, nil) != nil {
				_ = c.end(c.peerError(errUncooperative))
				<-c.link.Gone()
			}
			e.mu.Lock()
			defer e.mu.Unlock()
			delete(list, c)
		})
	}
	asked.Wait()
}

// An opening is the reply to wire.Open. Only a peer on this host learns where the memory is.
type opening struct {
	Address     uint64
	Key, Offset uint64 // in an export, if the key is not 0
	Kind        cuda.MemoryKind
}

func (c *Conn) open(t wire.Token) response {
	c.e.mu.Lock()
	defer c.e.mu.Unlock()
	g, problem := c.e.find(t)
	if problem != "" {
		return response{refusal: refusal{wire.BadToken, problem}}
	}
	var o opening
	if g.openers[c], c.opened[g] = true, true; c.link.Kind == link.Unix {
		o.Address = g.region.address + g.offset
		if x := g.region.export; x != nil {
			o.Key, o.Offset, o.Kind, x.mappers[c], c.mapped[x] = x.key, o.Address-x.base, x.kind, true, true
		}
	}
	return response{result: o}
}
