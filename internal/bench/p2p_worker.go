package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/p2p"
)

// A p2pWorker is the initiator, which makes and times all transfers and prints the report, or their target.
type p2pWorker struct {
	*station
	plan     *p2pPlan
	kinds    [2]string // of each rank's memory
	endpoint *p2p.Endpoint
	conn     *p2p.Conn
	pool     pool
	region   *p2p.Region
	report   p2pReport

	// The initiator's.
	token *p2p.Token
	spare tutti.Buffer // where --memcpy copies to
}

func (p *p2pPlan) runRank(ctx context.Context, st *station) (wrong int64, err error) {
	w := &p2pWorker{station: st, plan: p}
	if err := w.open(ctx); err != nil {
		return 0, err
	}
	err = w.sweep(ctx)
	return w.report.Wrong, errors.Join(err, w.endpoint.Close(ctx))
}

func (w *p2pWorker) open(ctx context.Context) (err error) {
	usual := hostMemory
	g, onGPU := w.device.(*gpu)
	if onGPU {
		usual = gpuMemory
		w.conditions.CopyRate /= float64(min(w.setup.gpus, w.comm.Size())) // of one GPU
	} else if w.conditions.CopyRate, err = w.hostCopyRate(ctx); err != nil {
		return err
	}
	w.kinds = [2]string{cmp.Or(w.plan.options.Local, usual), cmp.Or(w.plan.options.Remote, usual)}
	// An initiator needs a GPU to reach the target's by IPC, wherever its own memory is.
	var on *tutti.Device
	if onGPU && (w.comm.Rank() == initiator || w.kinds[target] == gpuMemory) {
		on = g.device
	}
	if w.plan.options.Memcpy && w.comm.Rank() == initiator {
		if w.spare, err = g.allocateBytes(w.plan.poolBytes()); err != nil {
			return err
		}
	}
	w.endpoint, err = p2p.Open(on)
	return err
}

func (w *p2pWorker) register() (err error) {
	w.pool.device = host{}
	switch w.kinds[w.comm.Rank()] {
	case sharedMemory:
		w.region, err = w.endpoint.AllocHost(w.plan.poolBytes())
		return err
	case gpuMemory:
		w.pool.device = w.device
	}
	// The start of a pool, where short transfers lie, is to have the pages that the rest has.
	const hugePage = 2 << 20
	nbytes, slack := w.plan.poolBytes(), 0
	if w.kinds[w.comm.Rank()] == hostMemory {
		slack = hugePage
	}
	memory, err := w.pool.device.allocate(nbytes + slack)
	if err != nil {
		return err
	}
	b, err := memory(tutti.TypeUint8)
	if err == nil {
		start := min(int(-b.Pointer()%hugePage), slack)
		w.region, err = w.endpoint.Register(b.Slice(start, start+nbytes))
	}
	return err
}

// An invitation is what the target hands to the initiator.
type invitation struct{ Metadata, Token []byte }

func (w *p2pWorker) connect(ctx context.Context) error {
	if err := w.register(); err != nil {
		return err
	}
	w.pool.buffer = w.region.Buffer()
	var text []byte
	if w.comm.Rank() == target {
		token, err := w.region.Advertise(0, w.region.Len(), p2p.ReadWrite)
		if err != nil {
			return err
		}
		text, _ = json.Marshal(invitation{w.endpoint.Metadata(), token.Bytes()})
	}
	length, err := combine(ctx, w.comm, int64(len(text)), tutti.Max)
	if err != nil {
		return err
	}
	text = append(text, make([]byte, int(length)-len(text))...)
	if err := w.comm.Broadcast(ctx, tutti.Host(text), tutti.Host(text), target); err != nil {
		return err
	}
	if w.comm.Rank() == target {
		w.conn, err = w.endpoint.Accept(ctx)
		return err
	}
	return w.follow(ctx, text)
}

// follow takes up an invitation, and learns the path.
func (w *p2pWorker) follow(ctx context.Context, text []byte) (err error) {
	var in invitation
	if err := json.Unmarshal(text, &in); err != nil {
		return err
	}
	if w.token, err = p2p.ParseToken(in.Token); err != nil {
		return err
	}
	if w.conn, err = w.endpoint.Connect(ctx, in.Metadata); err != nil {
		return err
	}
	path, err := w.conn.PathTo(ctx, w.token)
	w.report = w.newReport(path)
	return err
}

func (w *p2pWorker) print(text func() string) error {
	if w.comm.Rank() != initiator || w.setup.JSON {
		return nil
	}
	_, err := io.WriteString(w.stdout, text())
	return err
}

func (w *p2pWorker) sweep(ctx context.Context) error {
	if err := w.connect(ctx); err != nil {
		return err
	}
	if err := w.print(w.report.heading); err != nil {
		return err
	}
	for _, size := range w.plan.sizes {
		for _, layout := range w.plan.layouts {
			if err := w.measureCase(ctx, newP2PCase(layout, size, w.plan.blocks())); err != nil {
				return err
			}
		}
	}
	if w.comm.Rank() == initiator && w.setup.JSON {
		if _, err := io.WriteString(w.stdout, asJSON(w.report)); err != nil {
			return err
		}
	}
	return w.print(w.report.ending)
}

// measureCase adds a row for each direction.
func (w *p2pWorker) measureCase(ctx context.Context, c *p2pCase) (err error) {
	o := &w.plan.options
	m := &mover{p2pCase: c, conn: w.conn, region: w.region, token: w.token, batch: o.Batch, inFlight: make([]*p2p.Transfer, o.InFlight)}
	var memcpy float64
	if size, n := c.blockBytes, w.plan.blocks(); w.comm.Rank() == initiator && c.layout == prepared {
		if m.prepared, err = w.conn.Prepare(ctx, w.region.Strided(0, size, size, n), w.token.Strided(0, size, size, n)); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, m.prepared.Close()) }()
	}
	if w.comm.Rank() == initiator && o.Memcpy {
		memcpy, err = m.memcpyMicros(w.setup.stopwatch(), w.device.(*gpu), cuda.Ptr(w.spare.Pointer()), cuda.Ptr(w.pool.buffer.Pointer()))
		if err != nil {
			return err
		}
	}
	for _, direction := range w.plan.directions {
		c.writes, c.seed = direction == "write", uint64(len(w.report.Results))
		row := p2pRow{Direction: direction, Layout: c.layout, BlockBytes: c.blockBytes, Bytes: c.blockBytes * o.Batch, MemcpyMicros: memcpy}
		if err := w.measureRow(ctx, m, &row); err != nil {
			return err
		}
		w.report.add(row)
		if err := w.print(w.report.latest); err != nil {
			return err
		}
	}
	return nil
}

// measureRow spoils every byte of the destination just before the timed transfers, so it is they that are validated.
func (w *p2pWorker) measureRow(ctx context.Context, m *mover, row *p2pRow) (err error) {
	const mostPosts = 101
	watch, receives := w.setup.stopwatch(), w.comm.Rank() == m.destination()
	repeat := func(n int) error { return m.repeat(ctx, n) }
	if !receives {
		err = w.pool.paint(ctx, m.nbytes(), m.source(0))
	}
	if err == nil {
		err = w.byInitiator(ctx, func() (err error) {
			if err = repeat(w.setup.Warmups * len(m.inFlight)); err == nil {
				row.Iterations, err = watch.calibrate(repeat, len(m.inFlight))
			}
			if err == nil {
				row.PostMicros, err = m.postMicros(ctx, min(max(row.Iterations, watch.batches), mostPosts))
			}
			return err
		})
	}
	if err == nil && receives {
		err = w.pool.paint(ctx, m.nbytes(), m.result(^uint64(0)))
	}
	if err == nil {
		err = w.byInitiator(ctx, func() (err error) {
			row.Micros, err = watch.micros(repeat, row.Iterations)
			return err
		})
	}
	if err == nil && receives {
		row.Wrong, err = w.pool.compare(ctx, m.nbytes(), m.result(0), slog.With("call", row.Direction, "layout", m.layout, "block", m.blockBytes))
	}
	if err == nil {
		row.Wrong, err = combine(ctx, w.comm, row.Wrong, tutti.Sum)
	}
	return err
}

// byInitiator has the target sleep meanwhile, as an application that takes no part. In a barrier it would poll.
func (w *p2pWorker) byInitiator(ctx context.Context, work func() error) error {
	if err := w.comm.Barrier(ctx); err != nil {
		return err
	}
	if w.comm.Rank() == initiator {
		if err := work(); err != nil {
			return err
		}
		return w.conn.Notify(ctx, nil)
	}
	connected, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-w.conn.Done():
			cancel()
		case <-connected.Done():
		}
	}()
	if _, err := w.endpoint.Notification(connected); err != nil {
		return cmp.Or(w.conn.Err(), err)
	}
	return nil
}
