// Package span runs the calls of a communicator whose ranks are on several hosts.
//
// Each host's first rank is its leader. The leaders run a plan among themselves, and the ranks of a host
// pass their data through the leader's staging memory. Where every host has one rank, plans work on
// the callers' own buffers. Every choice depends only on what all ranks share, so they agree without
// talking; and no rank finishes a collective before it has heard, through others, that all have made it.
package span

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/host"
	"github.com/tutti/tutti/internal/plan"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/shm"
)

// Config describes the ranks that have met.
type Config struct {
	settings.Settings
	HostOf []int // hosts are numbered in the order of their first ranks
	Cards  [][]byte
	Key    gate.Key
}

// An Engine is one rank's end.
type Engine struct {
	// Calls on host memory and calls on GPUs come in different orders, so each have a side.
	onHost  *side
	onGPU   func() *side
	roster  *roster.Roster
	news    *news
	place   *Endpoint
	stop    chan struct{}
	alarmed sync.WaitGroup
}

// A side is two lanes and their share of the host's memory.
type side struct {
	*Collectives
	transfers *host.Transfers
}

func sideRegions(size, local int) (engine, staging, counts int) {
	return host.Bytes(local), StagingBytes, shm.RoundUp(countsBytes(size, local), shm.PageBytes)
}

func sideBytes(size, local int) int {
	engine, staging, counts := sideRegions(size, local)
	return engine + staging + counts
}

// Bytes returns the shared memory that the local ranks of a communicator need together.
func Bytes(size, local int) int { return 2 * sideBytes(size, local) }

// Prepare readies zeroed shared memory. One rank of each host calls it before any calls New.
func Prepare(mem []byte, size, local int) {
	host.Prepare(mem, local)
	host.Prepare(mem[sideBytes(size, local):], local)
}

// New takes over an endpoint, unless it fails, and makes itself the roster's Far.
func New(place *Endpoint, mem []byte, r *roster.Roster, cfg Config) (*Engine, error) {
	override, err := plan.ParseAlgorithm(cfg.Algorithm)
	if err != nil {
		return nil, err
	}
	cards, err := readCards(cfg.Cards, r.Global)
	if err != nil {
		return nil, err
	}
	gates, addresses := make([]netip.AddrPort, len(cards)), make([][]byte, len(cards))
	for rank, c := range cards {
		gates[rank], addresses[rank] = c.Gate, c.Network
	}
	if err := place.network.Start(addresses); err != nil {
		return nil, err
	}
	hosts, kernels := newLayout(cfg.HostOf, r.Rank), simd.Select(cfg.SIMD)
	newSide := func(index int) *side {
		engine, staging, _ := sideRegions(r.Size(), len(r.Local))
		mem := mem[index*sideBytes(r.Size(), len(r.Local)):]
		local := host.New(mem, r, kernels, cfg.SingleCopy, place.network.Lane(2*index+1))
		wire := newWire(r, hosts, place.network, 2*index, kernels, override)
		return &side{newCollectives(wire, local.Collectives, mem[engine:][:staging], mem[engine+staging:]), local.Transfers}
	}
	e := &Engine{
		onHost: newSide(0), onGPU: sync.OnceValue(func() *side { return newSide(1) }),
		roster: r, news: newNews(place.gate, r, cfg), place: place, stop: make(chan struct{}),
	}
	r.Far = e.news
	r.Debug.Link(r.Global[r.Rank], e.Transport(), gates[r.Rank].String())
	place.gate.Open(cfg.Key, r.Rank, gates, r.Global)
	e.news.start()
	e.alarmed.Go(e.relayAlarms)
	return e, nil
}

// relayAlarms wakes those who sleep in a lane, where they cannot hear a bell.
func (e *Engine) relayAlarms() {
	alarm := e.roster.Alarm()
	ticket := alarm.Arm() // and it never stops being armed, so no ring is lost
	for {
		select {
		case <-e.stop:
			alarm.Disarm()
			return
		default:
		}
		if alarm.Sleep(ticket, time.Hour) {
			ticket = alarm.Arm()
			alarm.Disarm()
			for lane := range transport.NumLanes {
				e.place.network.Lane(lane).Wake()
			}
		}
	}
}

// Transport names what carries the data.
func (e *Engine) Transport() string { return e.place.network.Name() }

// Collectives runs those on host memory.
func (e *Engine) Collectives() *Collectives { return e.onHost.Collectives }

// Transfers runs those on host memory.
func (e *Engine) Transfers() *host.Transfers { return e.onHost.transfers }

// RunAt runs a checked and numbered collective on GPU memory, of which it reads only the lengths.
// Calls must take turns.
func (e *Engine) RunAt(ctx context.Context, k *call.Call, site Site) error {
	return e.onGPU().runAt(ctx, k, site)
}

// Transfer makes one send or receive of host memory, apart from those of Transfers.
// A receive from any rank that has found its sender outlives ctx, so cancelling one never fails the communicator.
func (e *Engine) Transfer(ctx context.Context, k *call.Call) error {
	if err := k.Check(e.roster.Rank, e.roster.Size()); err != nil {
		return err
	}
	transfers, batch := e.onGPU().transfers, batches.Get().(*host.Batch)
	defer batches.Put(batch)
	defer batch.Reset()
	batch.Steadfast = k.From != nil
	if batch.Add(k); transfers.Post(batch) {
		return nil
	}
	return transfers.Wait(ctx, batch)
}

var batches = sync.Pool{New: func() any { return new(host.Batch) }}

// ReportDeath tells the other hosts of a rank of this one, whose children may keep its sockets open.
func (e *Engine) ReportDeath(rank int) { e.news.node.ReportDeath(rank) }

// lingerTime is for the last messages of a rank that leaves.
const lingerTime = 2 * time.Second

// Close follows the rank's departure from the roster and the end of its calls.
func (e *Engine) Close() {
	e.news.close()
	close(e.stop)
	e.roster.Alarm().Ring()
	e.alarmed.Wait()
	linger := lingerTime
	if e.roster.Failed() {
		linger = 0
	}
	e.place.network.Close(linger)
	e.place.gate.Close()
}
