// Package cpu moves tokens in host memory.
//
// An island is a host. In each round a rank puts a chunk of parcels on its shelf in shared memory, and
// after a barrier the host's ranks take what they need from there. So a token is copied once however
// many of them want it. Two shelves take turns: what a round writes was last read before the barrier
// of the round before.
package cpu

import (
	"context"
	"time"

	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/transport/shm"
)

const (
	stagingBytes = 32 << 20 // for shelves and boxes together
	// A box should stay in a core's cache, but a message must be worth its latency.
	nearBoxBytes, farBoxBytes = 1 << 20, 4 << 20
	// Outputs at least this long bypass the cache, where they could not stay anyway.
	streamFrom = 4 << 20
)

// Chunk returns the tokens that a rank moves in a round.
func Chunk(g *routing.Geometry, hostOf []int) int {
	boxBytes := farBoxBytes
	if g.Islands == 1 {
		boxBytes = nearBoxBytes
	}
	boxBytes = min(boxBytes, stagingBytes/(2*g.Ranks+routing.MostBoxes(hostOf)))
	return min(max(boxBytes/g.Inbound().Bytes, 1), g.MaxTokens)
}

// SharedBytes returns the size of a rank's shelves, each of which has a box for every sender.
func SharedBytes(g *routing.Geometry) int { return shm.RoundUp(2*g.Ranks*g.BoxBytes(), shm.PageBytes) }

// A Mover is one rank's end. It runs one step at a time.
type Mover struct {
	*routing.Geometry
	*routing.Topology
	layout  routing.Layout
	comm    *core.Comm
	kernels *simd.Kernels
	counter *routing.Counter
	shelves [][]byte // by mate
	boxes   []byte
	fault   routing.Fault
	load    []int64
	made    time.Time

	// The current step.
	step      routing.Step
	sheets    []routing.Sheet
	placement routing.Placement
	round     int
	rounds    int
	stores    storeChooser
	streaming bool

	transfers core.Group
	buffers   []call.Buffer
	sums      sums
}

// New returns a mover that must be connected.
func New(g *routing.Geometry, islandOf []int) *Mover {
	return &Mover{
		Geometry: g, layout: g.Layout(), counter: routing.NewCounter(g, islandOf), load: make([]int64, g.Experts),
		shelves: make([][]byte, g.Ranks), sheets: make([]routing.Sheet, g.Ranks), buffers: make([]call.Buffer, g.Ranks), sums: newSums(g),
		made: time.Now(),
	}
}

// Connect has the mover use a communicator with SharedBytes of feature memory.
func (m *Mover) Connect(comm *core.Comm, t *routing.Topology) error {
	m.comm, m.Topology, m.kernels = comm, t, comm.Kernels()
	m.boxes = make([]byte, (len(t.Outward)+len(t.Relayed))*m.BoxBytes())
	if len(m.boxes) > 0 {
		debuglog.Latest().Alloc(debuglog.HostBlock("ep", m.boxes, false))
	}
	clear(m.shelves)
	for _, mate := range t.Mates {
		m.shelves[mate] = comm.FeatureMemory(t.Peer[mate])
	}
	return nil
}

// TableWords returns the length of a table.
func (m *Mover) TableWords() int { return m.layout.Sheets + m.Ranks*m.layout.SheetWords }

// TakeFault returns the first fault since it was last called.
func (m *Mover) TakeFault() (f routing.Fault, _ error) {
	f, m.fault = m.fault, f
	return f, nil
}

// Load reads the tokens that each expert has had.
func (m *Mover) Load(into []int64) error {
	copy(into, m.load)
	return nil
}

// Close does nothing, since the communicator owns the shelves.
func (*Mover) Close() error { return nil }

// Run makes a step, to its end.
func (m *Mover) Run(ctx context.Context, _ *gpu.Stream, step *routing.Step) error {
	m.step = *step
	err := m.run(ctx)
	m.step = routing.Step{}
	return err
}

func (m *Mover) run(ctx context.Context) error {
	if err := m.meet(ctx); err != nil {
		return err
	}
	table := elements[int32](&m.step.Table)
	m.placement = m.layout.Placement(table)
	for rank := range m.sheets {
		m.sheets[rank] = m.layout.Sheet(table[m.layout.Sheets+rank*m.layout.SheetWords:])
	}
	if m.step.Routes {
		if err := m.route(ctx); err != nil {
			return err
		}
	}
	switch f := m.placement.Fault(); {
	case f.Kind != routing.NoFault:
		m.fault = f
	case routing.Combines(m.step.Purpose):
		m.streaming = m.step.Out.Rows.Bytes() >= streamFrom
		return m.inRounds(ctx, (*Mover).combineRound)
	case m.step.Purpose != call.Route:
		m.describe()
		defer m.kernels.Fence()
		return m.inRounds(ctx, (*Mover).dispatchRound)
	}
	return nil
}

func (m *Mover) route(ctx context.Context) error {
	own, in := &m.sheets[m.Rank], &m.step.In
	if weights := elements[float32](&in.Weights); in.Experts.Type == dtype.Int64 {
		routing.Count(m.counter, own, m.Rank, elements[int64](&in.Experts), weights)
	} else {
		routing.Count(m.counter, own, m.Rank, elements[int32](&in.Experts), weights)
	}
	share := m.ShareSheets(&m.layout, m.step.Table, m.buffers)
	if err := m.comm.Do(ctx, nil, &share); err != nil {
		return err
	}
	m.Place(&m.placement, m.Rank, m.sheets, m.Masked, m.load)
	return nil
}

func (m *Mover) inRounds(ctx context.Context, round func(*Mover, context.Context) error) error {
	most := 0
	for i := range m.sheets {
		most = max(most, m.sheets[i].Count())
	}
	for m.round, m.rounds = 0, m.Rounds(most); m.round < m.rounds; m.round++ {
		if err := round(m, ctx); err != nil {
			return err
		}
	}
	return nil
}

// chunk returns a sender's tokens in this round.
func (m *Mover) chunk(sender int) (first, end int) {
	return m.round * m.Chunk, min((m.round+1)*m.Chunk, m.sheets[sender].Count())
}

// shelf returns a mate's box for a sender in this round.
func (m *Mover) shelf(mate, sender int) []byte {
	return m.shelves[mate][(m.round%2*m.Ranks+sender)*m.BoxBytes():][:m.BoxBytes()]
}

func (m *Mover) box(index int) []byte { return m.boxes[index*m.BoxBytes():][:m.BoxBytes()] }

func (m *Mover) meet(ctx context.Context) error {
	barrier := m.step.Barrier()
	return m.comm.Do(ctx, nil, &barrier)
}

// publish lets the host's ranks read each other's shelves. All hosts take part, or none.
func (m *Mover) publish(ctx context.Context) error {
	if m.Islands == m.Ranks {
		return nil
	}
	return m.meet(ctx)
}

// exchange moves a round's parcels between hosts. Those of a dispatch land on the relay's shelf.
func (m *Mover) exchange(ctx context.Context, parcelBytes int) error {
	if m.Islands == 1 {
		return nil
	}
	combines := routing.Combines(m.step.Purpose)
	m.transfers.Reset()
	m.Legs(combines, func(l routing.Leg) {
		box := m.box(l.Box)
		if !combines && l.Kind == call.Recv {
			box = m.shelf(m.Rank, l.Sender)
		}
		if parcels := int(m.sheets[l.Sender].Lengths[m.round*m.Islands+l.Island]); parcels > 0 {
			transfer := m.Transfer(l, call.HostBuffer(box[:parcels*parcelBytes], dtype.Uint8))
			m.transfers.Add(m.comm, nil, &transfer)
		}
	})
	return m.transfers.Run(ctx)
}

// receiver returns the rank of an expert, or -1 if there is none or it is masked.
func (m *Mover) receiver(expert int32) int {
	if expert < 0 || m.Masked(int(expert)/m.Local) {
		return -1
	}
	return int(expert) / m.Local
}

// holds reports whether an expert is on this rank.
func (m *Mover) holds(expert int32) bool { return uint(int(expert)-m.Rank*m.Local) < uint(m.Local) }
