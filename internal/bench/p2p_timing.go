package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/p2p"
)

// A stopwatch times what one rank does alone, on any device.
type stopwatch method

// A repeater does something n times, and waits for all of it.
type repeater func(n int) error

func (s *setup) stopwatch() stopwatch {
	batches := 5
	if s.Iterations > 0 {
		batches = 1
	}
	return stopwatch{
		batches: cmp.Or(s.Batches, batches), iterations: s.Iterations,
		duration: time.Duration(s.BatchMillis * float64(time.Millisecond)),
	}
}

func (s stopwatch) String() string {
	if s.iterations > 0 {
		return fmt.Sprintf("the initiator's median of %d x %d transfers", s.batches, s.iterations)
	}
	return fmt.Sprintf("the initiator's median of %d runs of at least %v", s.batches, s.duration)
}

// calibrate returns how many repetitions make a run.
func (s stopwatch) calibrate(repeat repeater, least int) (int, error) {
	n := max(s.iterations, least)
	for ; s.iterations == 0 && n < mostIterations; n *= 2 {
		start := time.Now()
		if err := repeat(n); err != nil || time.Since(start) >= s.duration {
			return n, err
		}
	}
	return n, nil
}

// micros returns the time of one repetition, over runs of n.
func (s stopwatch) micros(repeat repeater, n int) (float64, error) {
	elapsed := make([]time.Duration, s.batches)
	for i := range elapsed {
		start := time.Now()
		if err := repeat(n); err != nil {
			return 0, err
		}
		elapsed[i] = time.Since(start)
	}
	return medianMicros(elapsed) / float64(n), nil
}

func medianMicros(elapsed []time.Duration) float64 {
	slices.Sort(elapsed)
	return max(elapsed[len(elapsed)/2], 1).Seconds() * 1e6
}

// A mover makes a case's transfers. Each of those in flight has a slot, with a batch of blocks of its own.
type mover struct {
	*p2pCase
	conn     *p2p.Conn
	region   *p2p.Region
	token    *p2p.Token
	prepared *p2p.Prepared // nil for other layouts
	batch    int
	inFlight []*p2p.Transfer

	here  []p2p.Local // room for a vectored transfer's parts
	there []p2p.Remote
}

func (m *mover) picks(slot int) (local, remote []int32) {
	return m.order[initiator][slot*m.batch:][:m.batch], m.order[target][slot*m.batch:][:m.batch]
}

// sides is called for every transfer, since describing the blocks is a part of posting them.
func (m *mover) sides(slot int) (p2p.Local, p2p.Remote) {
	if n := m.batch * m.blockBytes; m.layout == contiguous {
		return m.region.Range(slot*n, n), m.token.Range(slot*n, n)
	}
	local, remote := m.picks(slot)
	m.here, m.there = m.here[:0], m.there[:0]
	for i := range local {
		m.here = append(m.here, m.region.Range(int(local[i])*m.blockBytes, m.blockBytes))
		m.there = append(m.there, m.token.Range(int(remote[i])*m.blockBytes, m.blockBytes))
	}
	return p2p.Concat(m.here...), p2p.Concat(m.there...)
}

func (m *mover) move(ctx context.Context) error {
	if m.prepared != nil {
		local, remote := m.picks(0)
		if m.writes {
			return m.prepared.Write(ctx, remote, local)
		}
		return m.prepared.Read(ctx, local, remote)
	}
	local, remote := m.sides(0)
	if m.writes {
		return m.conn.Write(ctx, remote, local)
	}
	return m.conn.Read(ctx, local, remote)
}

func (m *mover) start(ctx context.Context, slot int) *p2p.Transfer {
	if m.prepared != nil {
		local, remote := m.picks(slot)
		if m.writes {
			return m.prepared.StartWrite(ctx, remote, local)
		}
		return m.prepared.StartRead(ctx, local, remote)
	}
	local, remote := m.sides(slot)
	if m.writes {
		return m.conn.StartWrite(ctx, remote, local)
	}
	return m.conn.StartRead(ctx, local, remote)
}

func (m *mover) repeat(ctx context.Context, n int) (err error) {
	slots := len(m.inFlight)
	if slots == 1 {
		return times(n, func() error { return m.move(ctx) })
	}
	for i := range n + slots {
		t := &m.inFlight[i%slots]
		if *t != nil {
			err, *t = cmp.Or(err, (*t).Wait()), nil
		}
		if i < n && err == nil {
			*t = m.start(ctx, i%slots)
		}
	}
	return err
}

// postMicros returns the median time until a Start call returns, with nothing else in flight.
func (m *mover) postMicros(ctx context.Context, samples int) (float64, error) {
	elapsed := make([]time.Duration, samples)
	for i := range elapsed {
		start := time.Now()
		t := m.start(ctx, 0)
		elapsed[i] = time.Since(start)
		if err := t.Wait(); err != nil {
			return 0, err
		}
	}
	return medianMicros(elapsed), nil
}

// memcpyMicros times a batch as one cuMemcpyAsync a block and a synchronisation, between two pools on one GPU.
// It calls the driver itself, so that none of Tutti's checks counts against it.
func (m *mover) memcpyMicros(s stopwatch, g *gpu, dst, src cuda.Ptr) (float64, error) {
	driver, err := loadDriver()
	if err != nil {
		return 0, err
	}
	primary, err := driver.Primary(g.device.Ordinal())
	if err != nil {
		return 0, err
	}
	current := primary.Enter()
	defer current.Exit()
	stream, size := cuda.Stream(g.stream.Handle()), cuda.Ptr(m.blockBytes)
	from, to := m.picks(0)
	batch := func() error {
		for i := range to {
			if err := current.Copy(stream, dst+cuda.Ptr(to[i])*size, src+cuda.Ptr(from[i])*size, uint64(size)); err != nil {
				return err
			}
		}
		return current.SyncStream(stream)
	}
	repeat := func(n int) error { return times(n, batch) }
	s.iterations = 0 // -n suits transfers that may be a hundred times shorter
	n, err := s.calibrate(repeat, 1)
	if err != nil {
		return 0, err
	}
	return s.micros(repeat, n)
}
