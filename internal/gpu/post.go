package gpu

import (
	"cmp"
	"context"
	"slices"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/gpu/work"
)

// needsMatch reports whether a call at an engine can return only once its peers have posted theirs.
func (r *request) needsMatch() bool {
	return (r.member.cfg.SharesProcess && r.capture == 0) || r.call.From != nil
}

// postToEngines posts the calls that go to an engine. All their streams signal that they are ready
// before any is held, so the calls advance independently even on one hardware queue.
func (b *Batch) postToEngines(ctx context.Context) error {
	holdNow := true
	for _, r := range b.requests {
		if r.at == nil {
			continue
		}
		if err := b.prepare(ctx, r.at, r); err != nil {
			return err
		}
		holdNow = holdNow && (r.stream == nil || !r.needsMatch())
	}
	for _, r := range b.requests {
		if r.at != nil {
			if err := r.takeSlot(ctx, r.at); err != nil {
				return err
			}
		}
	}
	// A stream is held later only if that must wait for the match. The match then promises that
	// every rank's signal is already in its queue, so the signals go before the posts.
	if !holdNow {
		return cmp.Or(b.queue(true, false), b.sendPosts())
	}
	if err := b.sendPosts(); err != nil {
		return err
	}
	first := b.requests[0].stream
	if !slices.ContainsFunc(b.requests, func(r *request) bool { return r.stream != first }) {
		b.held = true
		return b.queue(true, true)
	}
	return cmp.Or(b.queue(true, false), b.holdStreams())
}

// prepare does what may take long, before the batch has anything that peers could wait for.
func (b *Batch) prepare(ctx context.Context, a *attachment, r *request) error {
	if op, ok := r.call.Operation.(*work.Operation); ok {
		a.client.define(op)
	}
	if slices.ContainsFunc(r.located, func(l located) bool { return l.kind == cuda.Private }) {
		opened, err := a.client.stager.open()
		if err != nil {
			return err
		}
		if opened {
			a.roster.Log.WarnContext(ctx, "tutti: a buffer cannot be shared between processes, so it is staged through host memory, which is slow; "+
				"use cudaMalloc, or virtual memory with POSIX handles", "rank", a.roster.Global[a.roster.Rank])
		}
	}
	if r.stream == nil || r.capture != 0 {
		return nil
	}
	return a.await(ctx, maxQueued, &b.goal)
}

func (r *request) takeSlot(ctx context.Context, a *attachment) (err error) {
	kind := onStream
	if r.stream == nil {
		kind = onHost
	} else if r.capture != 0 {
		kind = inGraph
	}
	var e *errand
	if r.crossesHosts() {
		e = newErrand(ctx, r)
	}
	if r.claim, err = a.add(kind, r.stream, r.subject(), e); err != nil {
		return err
	}
	if r.errand = e; e != nil {
		e.claim = r.claim
	}
	if kind == onHost {
		r.claim.Ready.Store(1)
		return nil
	}
	if r.stream.dependOn(r.member); kind == onStream {
		return nil
	}
	d := a.client.device
	if g := d.graphOf(r.capture); g != nil {
		g.dependOn(r.member)
	} else {
		r.member.inForeignGraph.Store(true)
	}
	cur := d.context.Enter()
	defer cur.Exit()
	return failed("capturing a call", cur.MarkOnDestroy(r.stream.handle, &r.claim.Tombstone))
}

// sendPosts sends neighbouring calls for one engine in one packet.
func (b *Batch) sendPosts() (err error) {
	var to *client
	flush := func() {
		if len(b.packet) > 0 && err == nil {
			to.sendPacket(b.packet)
		}
		for _, region := range b.regions { // the engine pins them from here on
			to.cache.Release(region)
		}
		b.packet, b.regions = b.packet[:0], b.regions[:0]
	}
	for _, r := range b.requests {
		a := r.at
		if a == nil {
			continue
		}
		if a.client != to || len(b.packet) > wire.MaxPacketBytes/2 {
			flush()
			to = a.client
		}
		if err = b.appendPost(a, r); err != nil {
			break
		}
	}
	flush()
	return err
}

func (b *Batch) appendPost(a *attachment, r *request) error {
	c := r.call
	b.packet = appendMemory(b.packet, &wire.Post{
		Mark: wire.PostMark, Member: a.id, ID: a.roster.ID(c.Seq), Signature: c.Signature, Scalar: c.Scalar, Tag: int32(c.Tag),
		ScalarInSlot: c.ScalarAt != 0, Parked: r.errand != nil && c.From == nil,
		Slot: r.claim.index, Use: r.claim.Use, Dsts: uint16(r.dsts), Srcs: uint16(len(r.located) - r.dsts),
	})
	for _, l := range r.located {
		ref := wire.Ref{Offset: l.addr, Bytes: l.nbytes}
		if exportable(l.kind) {
			region, err := a.client.cache.Acquire(r.segments[l.from:l.to])
			if err != nil {
				return err
			}
			b.regions = append(b.regions, region)
			ref.Key, ref.Offset = region.Key, l.addr-region.Base
		}
		b.packet = appendMemory(b.packet, &ref)
	}
	return nil
}

// holdStreams queues the waits, once. It does so after a failure too: they then pass at once, and
// only a slot that its stream has passed can be used again.
func (b *Batch) holdStreams() error {
	if b.held {
		return nil
	}
	b.held = true
	return b.queue(false, true)
}

// queue puts the calls' signals, their waits or both on their streams.
func (b *Batch) queue(signal, hold bool) (err error) {
	for rest := b.requests; len(rest) > 0; {
		stream, n := rest[0].stream, 1
		for n < len(rest) && rest[n].stream == stream {
			n++
		}
		b.ops = b.ops[:0]
		if signal {
			b.appendOps(rest[:n], cuda.MemOp{Kind: cuda.Write32, Addr: wire.ReadyOffset, Value: 1})
		}
		if hold {
			b.appendOps(rest[:n], cuda.MemOp{Kind: cuda.WaitAny64, Addr: wire.DoneOffset, Value: wire.WaitMask})
			b.appendOps(rest[:n], cuda.MemOp{Kind: cuda.Write32, Addr: wire.DoneOffset, Value: wire.Passed})
		}
		if len(b.ops) > 0 {
			cur := stream.device.context.Enter()
			if signal {
				err = cmp.Or(err, queueScalars(cur, rest[:n]))
			}
			err = cmp.Or(err, failed("queueing a call", cur.MemOps(stream.handle, b.ops)))
			cur.Exit()
		}
		rest = rest[n:]
	}
	return err
}

// queueScalars has the streams copy scalars in GPU memory to where the engine finds them.
func queueScalars(cur cuda.Current, requests []*request) error {
	for _, r := range requests {
		if c := r.call; c.ScalarAt != 0 && r.claim.Slot != nil {
			slot := r.at.client.slots.address(r.claim)
			if err := cur.Copy(r.stream.handle, slot+wire.ScalarOffset, cuda.Ptr(c.ScalarAt), uint64(c.ScalarType.Size())); err != nil {
				return failed("reading a scalar", err)
			}
		}
	}
	return nil
}

// appendOps appends op, whose address is an offset in a slot, for each call that has a stream to hold.
func (b *Batch) appendOps(requests []*request, op cuda.MemOp) {
	for _, r := range requests {
		if r.claim.Slot != nil && r.stream != nil {
			slot := r.at.client.slots.address(r.claim)
			b.ops = append(b.ops, cuda.MemOp{Kind: op.Kind, Addr: slot + op.Addr, Value: op.Value})
		}
	}
}

func (b *Batch) awaitEngine(ctx context.Context, r *request, untilMatched bool) error {
	a := r.at
	if r.errand != nil {
		if err := r.errand.wait(a.roster); err != nil || r.call.From == nil {
			return err
		}
	}
	b.goal = callWait{waiter{a.roster, pending{claim: r.claim, subject: r.subject()}}, &a.client.slots.flags.Bell, untilMatched}
	if err := b.goal.wait(ctx); err != nil {
		return err
	}
	if r.call.From != nil {
		*r.call.From, _ = r.claim.Matched()
	}
	return nil
}
