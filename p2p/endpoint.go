package p2p

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/regcache"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/usertext"
	"github.com/tutti/tutti/p2p/internal/device"
	"github.com/tutti/tutti/p2p/internal/hostcopy"
	"github.com/tutti/tutti/p2p/internal/link"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// An Option changes an endpoint. Options take precedence over TUTTI_* variables.
type Option struct{ apply func(*options) }

type options struct {
	settings.Settings
	name   string
	log    *slog.Logger
	strict bool
	apart  bool // endpoints of this process count as other processes on the host
}

// WithName gives the endpoint a name of up to 256 bytes, by which its peers and their errors know it.
func WithName(name string) Option { return Option{func(o *options) { o.name = name }} }

// WithLogger sends warnings to log rather than to [slog.Default].
func WithLogger(log *slog.Logger) Option { return Option{func(o *options) { o.log = log }} }

// WithTimeout sets how long a call waits for a live peer when its context has no deadline.
// The default is 10 minutes; 0 waits for ever. [Endpoint.Accept] and [Endpoint.Notification] have no timeout.
// A call that gives up matches a [tutti.TimeoutError], whose Rank is -1, and [context.DeadlineExceeded].
func WithTimeout(d time.Duration) Option { return Option{func(o *options) { o.Timeout = max(d, 0) }} }

// WithoutFallback makes a slower path than the hardware should allow a [FallbackError], rather than a warning.
func WithoutFallback() Option { return Option{func(o *options) { o.strict = true }} }

// A Peer describes an endpoint.
type Peer struct {
	Name   string
	PID    int // as it knows itself
	Device Identity
}

func (p Peer) String() string {
	if p.Name == "" {
		return usertext.Printable(fmt.Sprintf("[process %d, %v]", p.PID, p.Device))
	}
	return usertext.Printable(fmt.Sprintf("%q [process %d, %v]", p.Name, p.PID, p.Device))
}

// hello is what an endpoint tells each peer.
type hello struct {
	Peer
	Probe        hostcopy.Probe
	AddressSpace uint64 // of its GPU
}

// An Endpoint is a process's door to its memory, on the host and on at most one GPU. Goroutines of its
// own serve the peers. Whoever has its metadata can connect.
type Endpoint struct {
	options
	self     hello
	kernels  *simd.Kernels
	gpu      *device.GPU     // nil on the host, like the next two
	cache    *regcache.Cache // of exports
	launches chan struct{}   // a place for each transfer that may use the GPU now
	listener *link.Listener
	expiry   *timeoutError // the cause that limit gives

	arrivals      mailbox[*Conn]
	notifications mailbox[*arrived]
	unreadBytes   atomic.Int64

	closing chan struct{}
	done    chan struct{}
	tasks   sync.WaitGroup // connections and releases, until no peer can touch their memory

	mu        sync.Mutex // also guards what regions, grants and exports say that it does
	conns     map[*Conn]bool
	pinning   map[*Conn]bool // those of conns whose links hold all the regions' host memory
	regions   map[*Region]bool
	grants    map[uint64]*grant
	exports   map[uint64]*export
	lastGrant uint64
}

// Open returns an endpoint that is bound to a GPU or, with nil, to the host. It listens for peers at once.
func Open(on *tutti.Device, opts ...Option) (_ *Endpoint, err error) {
	const mostName, mostLaunches = 256, 4
	e := &Endpoint{
		closing: make(chan struct{}), done: make(chan struct{}),
		conns: map[*Conn]bool{}, pinning: map[*Conn]bool{}, regions: map[*Region]bool{},
		grants: map[uint64]*grant{}, exports: map[uint64]*export{},
	}
	if e.Settings, err = settings.FromEnvironment(); err != nil {
		return nil, err
	}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&e.options)
		}
	}
	if len(e.name) > mostName {
		return nil, refuse("WithName", fmt.Sprintf("use at most %d", mostName), "the name has %d bytes", len(e.name))
	}
	e.log, e.kernels = cmp.Or(e.log, slog.Default()), simd.Select(e.SIMD)
	e.expiry = newTimeoutError(e.Timeout, context.DeadlineExceeded)
	e.self = hello{Peer: Peer{e.name, os.Getpid(), identify(on, e.Settings)}, Probe: hostcopy.Self()}
	if on != nil {
		if e.gpu, err = device.Open((*gpu.Device)(on)); err != nil {
			return nil, err
		}
		e.self.AddressSpace, e.launches = e.gpu.AddressSpace(), make(chan struct{}, mostLaunches)
		e.cache = regcache.New(exporter{e}, e.CacheSize)
		e.cache.LogAs("gpu", "p2p")
	}
	greeting, _ := json.Marshal(e.self)
	e.mu.Lock() // a peer cannot know the address yet, but admit reads the listener
	e.listener, err = link.Listen(link.Config{Settings: e.Settings, Log: e.log, Hello: greeting, Admit: e.admit})
	if e.mu.Unlock(); err != nil {
		if e.cache != nil {
			e.cache.Close()
		}
		return nil, err
	}
	return e, nil
}

// Self describes the endpoint as its peers see it.
func (e *Endpoint) Self() Peer { return e.self.Peer }

// Metadata returns about a hundred bytes with which a peer can connect. They hold a secret key, and
// serve until this endpoint closes.
func (e *Endpoint) Metadata() []byte { return wire.EncodeMetadata(e.listener.Address()) }

// Connect makes a new connection to the endpoint with the given metadata. The peer need not accept it.
func (e *Endpoint) Connect(ctx context.Context, metadata []byte) (*Conn, error) {
	address, err := wire.DecodeMetadata(metadata)
	if err != nil {
		return nil, refuse("Connect", "pass the bytes of Endpoint.Metadata unchanged", "the metadata cannot be read: %v", err)
	}
	ctx, cancel := e.limit(ctx)
	defer cancel()
	k, err := e.listener.Dial(ctx, address)
	switch {
	case err != nil && isClosed(e.closing):
		return nil, closed("endpoint")
	case err != nil && errors.Is(ctx.Err(), context.Canceled):
		return nil, fmt.Errorf("tutti: p2p: gave up connecting: %w", whyEnded(ctx))
	case err != nil && ctx.Err() != nil:
		return nil, &PeerError{Err: fmt.Errorf("no answer came (%w)", whyEnded(ctx))}
	case err != nil:
		return nil, &PeerError{Err: err}
	}
	c, err := e.attach(k)
	if err == nil && k.Fallback {
		if err = c.allow(c.path); err != nil {
			_ = c.Close()
			return nil, err
		}
	}
	return c, err
}

func (e *Endpoint) admit(k *link.Link) {
	const backlog = 1024
	c, err := e.attach(k)
	if err != nil || e.arrivals.put(c, backlog) {
		return
	}
	e.arrivals.edit(func(conns []*Conn) []*Conn {
		conns = append(slices.DeleteFunc(conns, func(c *Conn) bool { return c.Err() != nil }), c)
		return conns[max(len(conns)-backlog, 0):] // the oldest is still served
	})
}

// Accept returns the next connection that a peer has made, which may have ended since. Peers are
// served without it: it is for transfers in the other direction, and for Send and Recv.
func (e *Endpoint) Accept(ctx context.Context) (*Conn, error) {
	if c, ok := e.arrivals.take(ctx, e.closing); ok {
		return c, nil
	}
	return nil, cmp.Or(ctx.Err(), closed("endpoint"))
}

// Close closes the endpoint's connections and regions. When it returns nil, no peer can touch their
// memory any more. If ctx ends first the rest goes on, and Close may be called again.
func (e *Endpoint) Close(ctx context.Context) error {
	e.mu.Lock()
	if !isClosed(e.closing) {
		close(e.closing)
		go e.shutDown(slices.Collect(maps.Keys(e.conns)), slices.Collect(maps.Keys(e.regions)))
	}
	e.mu.Unlock()
	return e.awaitRelease(ctx, e.done, e.conns)
}

func (e *Endpoint) shutDown(conns []*Conn, regions []*Region) {
	defer close(e.done)
	e.listener.Close()
	for _, c := range conns {
		_ = c.end(closed("endpoint"))
	}
	for _, r := range regions {
		r.release()
	}
	for _, r := range regions {
		<-r.released
	}
	if e.cache != nil {
		e.cache.Close()
	}
	e.tasks.Wait()
}

// awaitRelease waits for peers to let go of memory. holders is guarded by e.mu.
func (e *Endpoint) awaitRelease(ctx context.Context, done <-chan struct{}, holders map[*Conn]bool) error {
	ctx, cancel := e.limit(ctx)
	defer cancel()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
	}
	if isClosed(done) {
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	var errs []error
	for c := range holders {
		errs = append(errs, &PeerError{c.Peer(), fmt.Errorf("has not yet let go of the memory, which must stay allocated (%w)", whyEnded(ctx))})
	}
	return cmp.Or(errors.Join(errs...), fmt.Errorf("tutti: p2p: the memory is still in use, and must stay allocated (%w)", whyEnded(ctx)))
}
