package helix

import (
	"cmp"
	"context"
	"errors"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix/internal/cpu"
	"github.com/tutti/tutti/helix/internal/device"
	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/gpu"
)

// A Group is one rank's end of the ranks that share the tokens of their sequences. It has the working memory,
// and serves any number of layers and caches of one shape.
//
// It and its views belong to one goroutine at a time. Attend and Merge are collectives of the group's
// communicator, so all ranks must make them and its other calls in the same order.
//
// Calls return when they have finished or, on a stream, are queued. They share working memory, so each follows
// the one before, whatever their streams; only launches of graphs must be ordered by the program. A queued call reads tables and lengths only when it runs, so [tutti.Stream.Sync] or
// [Group.Err] returns the faults that it finds there.
type Group struct {
	*state
	stream *gpu.Stream
}

// state is what the views of a group share.
type state struct {
	geometry *shard.Geometry
	comm     *core.Comm
	medium   Medium
	kernels  shard.Kernels

	// windows[0] has this rank's messages. With AllToAll, windows[1] gets those for it; with Windows on the host,
	// calls write the two in turn.
	windows [2]*core.Window
	turns   uint64        // those that have passed their barrier
	inbox   []call.Buffer // by sender

	onHost *cpu.Kernels // or else the following
	onGPU  *device.Kernels
	device *gpu.Device
	own    *gpu.Stream // for calls that have none
	watch  *gpu.Watch
	queues bool        // calls have been left on streams
	latest *gpu.Mark   // behind the last of them that is not in a graph
	marked *gpu.Stream // its stream, or nil

	arguments
	faults faults
}

// On returns a view of the group whose calls are ordered on a stream. With nil, they wait for their end.
func (g *Group) On(stream *tutti.Stream) *Group { return &Group{g.state, (*gpu.Stream)(stream)} }

// Medium returns the one in use, which is never Auto.
func (g *Group) Medium() Medium { return g.medium }

// Err returns the failure that has ended the communicator or else, once, the first fault in tables and lengths
// that calls on streams have met. It reads that from the GPU, so it waits for a held stream only where they share a hardware queue.
//
// [tutti.Stream.Sync] returns both too; Err is for programs that wait for their streams in other ways.
func (g *Group) Err() error {
	if g.faults.closed {
		return closedError{}
	}
	if err := g.comm.Err(); err != nil {
		return err
	}
	return g.takeFault()
}

// Close waits for the calls on streams, and frees the group and its views. It needs no call from other ranks, and
// leaves the communicator open. It returns a failure of the communicator that ends its wait, or a fault that
// nothing has returned yet. Graphs with the group's calls must not be launched again.
func (g *Group) Close() error {
	if g.faults.closed {
		return nil
	}
	var failure error
	if g.queues {
		failure = g.comm.Drain()
	}
	if errors.Is(failure, tutti.ErrClosed) || errors.Is(failure, tutti.ErrAborted) {
		failure = nil
	}
	err := g.closeWindows() // on a GPU this waits for the kernels, which may yet find a fault
	return cmp.Or(failure, g.takeFault(), errors.Join(err, g.release()))
}

func (s *state) closeWindows() (err error) {
	for i, w := range s.windows {
		if s.windows[i] = nil; w != nil {
			err = errors.Join(err, w.Close())
		}
	}
	return err
}

// release frees all but the windows.
func (s *state) release() (err error) {
	s.faults.mu.Lock()
	s.faults.closed = true
	s.faults.mu.Unlock()
	if s.watch != nil {
		s.watch.End()
	}
	if s.kernels != nil {
		err = s.kernels.Close()
	}
	if s.own != nil {
		err = errors.Join(err, s.own.Close())
	}
	if s.latest != nil {
		err = errors.Join(err, s.latest.Close())
	}
	return err
}

// checker starts the checks of a call.
func (g *Group) checker(ctx context.Context, op string) checker {
	c := checker{op: op, owner: "the group", device: g.device, geometry: g.geometry, err: ctx.Err()}
	if g.faults.closed {
		c.err = closedError{}
	}
	c.stream(g.stream)
	return c
}

// begin returns the stream for a call that has passed its checks, which is nil on the host. end must follow.
func (g *Group) begin(ctx context.Context, refusal error) (*gpu.Stream, error) {
	if refusal != nil {
		return nil, refusal
	}
	if g.stream == nil {
		err := g.follow(g.own)
		if err == nil && g.marked != nil { // their faults must not be taken for this call's
			err, g.marked = g.comm.Await(ctx, g.own, nil), nil
		}
		if err != nil {
			return nil, err
		}
		return g.own, g.claimFaults()
	}
	g.queues = true
	g.stream.Watch(g.watch)
	return g.stream, g.follow(g.stream)
}

// follow puts a stream behind the group's queued calls.
func (s *state) follow(stream *gpu.Stream) error {
	if s.marked == nil || s.marked == stream {
		return nil
	}
	if capturing, err := stream.Capturing(); capturing || err != nil {
		return err
	}
	return s.latest.Precede(stream)
}

// lead moves the mark behind a call that stays on its stream.
func (s *state) lead(stream *gpu.Stream) error {
	if capturing, err := stream.Capturing(); capturing || err != nil {
		return err
	}
	s.marked = stream
	return s.latest.Set(stream)
}

// end returns the result of a call, for which it waits unless the call can stay on its stream.
func (g *Group) end(ctx context.Context, stream *gpu.Stream, err error) error {
	g.arguments = arguments{}
	if stream != nil && stream == g.own {
		err = g.comm.Await(ctx, stream, err)
	} else if stream != nil {
		err = cmp.Or(err, g.lead(stream))
	}
	return cmp.Or(err, g.ownFault())
}
