// Package ucx is the transport for RDMA hardware. It loads UCX when asked to, needs no cgo, and gives
// UCX no callbacks into Go.
//
// Each lane is a UCX worker and uses the tag API. A short message is copied into an envelope. A long
// one is offered in an envelope, and its payload goes by rendezvous from one caller's memory to the
// other's.
package ucx

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/regcache"
	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/gate"
)

// A Config may be zero.
type Config struct {
	Library     string        // the path of libucp; by default the dynamic linker finds it
	DialTimeout time.Duration // breaks a link whose peer cannot be reached for so long; 0 never
	Log         *slog.Logger
}

// A Network is a transport.Network that also takes advice about memory.
type Network struct {
	rank     int
	log      *slog.Logger
	lib      *library
	context  uintptr // ucp_context_h
	registry *registry
	lanes    [transport.NumLanes]lane
	slow     atomic.Bool

	stop   chan struct{}
	tender sync.WaitGroup
}

var _ transport.Network = (*Network)(nil)

// New returns a rank's end of the network. It must precede g.Open; the caller closes g after the
// network. Its error is a *fault.JoinError.
func New(g *gate.Gate, rank, size int, cfg Config) (*Network, error) {
	lib, err := load(cmp.Or(cfg.Library, defaultLibrary))
	if err != nil {
		return nil, err
	}
	n := &Network{rank: rank, log: cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)), lib: lib, stop: make(chan struct{})}
	if err := n.open(g, size, cfg.DialTimeout); err != nil {
		n.free()
		return nil, &fault.JoinError{
			Problem: fmt.Sprintf("cannot start UCX on interface %v", g.Interface()),
			Remedy:  "check UCX_TLS and UCX_NET_DEVICES against the output of ucx_info -d, or set TUTTI_TRANSPORT=tcp",
			Err:     err,
		}
	}
	for i := range n.lanes {
		g.Handle(n.lanes[i].lifelines.service, n.lanes[i].lifelines.accept)
	}
	return n, nil
}

func (n *Network) open(g *gate.Gate, size int, dialTimeout time.Duration) (err error) {
	for i := range n.lanes {
		l := &n.lanes[i]
		l.network, l.links = n, make([]*link, size)
		l.lifelines = newLifelines(g, gate.Data+gate.Service(i), dialTimeout, &l.alarm, func() (*worker, error) { return newWorker(n.lib, n.context) })
		err = cmp.Or(err, l.alarm.Open())
	}
	if err != nil {
		return err
	}
	if n.context, err = n.lib.newContext(options(g.Interface())); err != nil {
		return err
	}
	n.registry = newRegistry(
		func(base, nbytes uint64) (uintptr, error) { return n.lib.mapMemory(n.context, base, nbytes) },
		func(memory uintptr) { call(n.lib.memUnmap, n.context, memory) },
		n.log)
	// A device that cannot be opened should fail the join, and not the first message.
	_, err = n.lanes[0].lifelines.open()
	return err
}

// free undoes as much as open has done.
func (n *Network) free() {
	for i := range n.lanes {
		n.lanes[i].lifelines.close()
	}
	for i := range n.lanes {
		n.lanes[i].free()
	}
	if n.registry != nil {
		n.registry.cache.Close()
		call(n.lib.cleanup, n.context)
	}
}

// Name returns "ucx".
func (n *Network) Name() string { return "ucx" }

// Lane returns one of the lanes.
func (n *Network) Lane(index int) transport.Lane { return &n.lanes[index] }

// Address only tells peers that this rank speaks their protocol. Lifelines carry the real ones.
func (n *Network) Address() []byte { return []byte("ucx1") }

// Start checks that every rank uses this transport.
func (n *Network) Start(addresses [][]byte) error {
	for rank := range n.lanes[0].links {
		if rank >= len(addresses) || !slices.Equal(addresses[rank], n.Address()) {
			return &fault.JoinError{
				Problem: fmt.Sprintf("rank %d does not use UCX as this rank does", rank),
				Remedy:  "give all ranks the same TUTTI_TRANSPORT and version of Tutti",
			}
		}
	}
	n.tender.Go(n.tend)
	return nil
}

// tend drives the lanes that nobody polls. A kernel would deliver a done send and accept a connection
// by itself, but UCX does either only when it is driven.
func (n *Network) tend() {
	const shortest, longest = time.Millisecond, 16 * time.Millisecond
	pause := shortest
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for {
		select {
		case <-n.stop:
			return
		case <-timer.C:
		}
		pause = min(2*pause, longest)
		for i := range n.lanes {
			if n.lanes[i].tend() {
				pause = shortest
			}
		}
		timer.Reset(pause)
	}
}

// Hold promises that a buffer will not be freed before Release. Payloads within it then share one
// registration, made when the first needs it; any other payload is registered for its op alone.
// Any goroutine may call it, and calls may nest or overlap.
func (n *Network) Hold(buffer []byte) {
	if len(buffer) > wholeBytes {
		n.registry.promise(buffer)
	}
}

// Release undoes a Hold of the same slice. It may follow Close.
func (n *Network) Release(buffer []byte) {
	if len(buffer) > wholeBytes {
		n.registry.retract(buffer)
	}
}

// Stats describes the registration cache.
func (n *Network) Stats() regcache.Stats { return n.registry.cache.Stats() }

// Close waits at most linger for each peer to confirm that it has all that was sent to it.
func (n *Network) Close(linger time.Duration) {
	deadline := time.Now().Add(linger)
	close(n.stop)
	n.tender.Wait()
	for i := range n.lanes {
		n.lanes[i].Abandon()
		n.lanes[i].sayGoodbye()
	}
	for {
		moved, awaiting := false, false
		for i := range n.lanes {
			l := &n.lanes[i]
			moved = l.advance() || moved
			awaiting = awaiting || slices.ContainsFunc(l.active, (*link).awaitsFarewell)
		}
		if !awaiting || time.Now().After(deadline) {
			break
		}
		if !moved {
			time.Sleep(200 * time.Microsecond)
		}
	}
	n.free()
}

func (n *Network) reportPaths(peer int, paths []string) {
	n.log.Debug("UCX connected", "peer", peer, "paths", paths)
	if slowPath(paths) && !n.slow.Swap(true) {
		n.log.Warn("UCX falls back to TCP, since it has no RDMA path to a peer; check ucx_info -d, UCX_TLS and UCX_NET_DEVICES, or set TUTTI_TRANSPORT=tcp",
			"peer", peer, "paths", paths)
	}
}

// OverTCP reports whether UCX has found no better path than TCP to some peer.
func (n *Network) OverTCP() bool { return n.slow.Load() }
