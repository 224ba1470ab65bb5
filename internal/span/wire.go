package span

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/plan"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A wire is a leader's way to the other leaders. Every message carries its call's number and signature,
// which the receiver compares before it takes the data. A wire is the goal of its own waits.
type wire struct {
	roster *roster.Roster
	hosts  *layout
	lane   transport.Lane

	subject roster.Subject
	header  transport.Header
	unheard bool // the other of two leaders has yet to show that it has made the call

	// The current wait: for op or, if that is nil, for a message.
	peer    [1]int
	op      *transport.Op
	arrived *transport.Header
	nbytes  int
	vigil   roster.Vigil
	moved   bool

	executor
}

func newWire(r *roster.Roster, hosts *layout, network transport.Network, lane int, kernels *simd.Kernels, override plan.Algorithm) *wire {
	w := &wire{roster: r, hosts: hosts, lane: network.Lane(lane)}
	w.executor = executor{kernels: kernels, override: override, schedules: map[scheduleKey]*plan.Schedule{}}
	w.holder, _ = network.(holder)
	return w
}

// begin starts a call.
func (w *wire) begin(k *call.Call) {
	w.subject = roster.SubjectOf(k)
	h, s := &w.header, &k.Signature
	h[0], h[1], h[2], h[3] = byte(s.Kind), byte(s.Type), byte(s.Op), byte(s.Memory)
	binary.LittleEndian.PutUint16(h[4:], uint16(s.Root))
	binary.LittleEndian.PutUint16(h[6:], s.Stamp)
	binary.LittleEndian.PutUint64(h[8:], s.Count)
	binary.LittleEndian.PutUint64(h[16:], k.Seq)
}

func (w *wire) leaderOf(host int) int { return w.hosts.ranks[host][0] }

// receive takes a leader's next message, which must be as long as into.
func (w *wire) receive(ctx context.Context, peer int, into []byte) error {
	if err := w.await(ctx, peer, nil); err != nil {
		return err
	}
	if *w.arrived != w.header {
		theirs := roster.Subject{Signature: call.Signature{Kind: call.Kind(w.arrived[0])}, Seq: binary.LittleEndian.Uint64(w.arrived[16:])}
		return w.roster.AwaitVerdict(ctx, w.subject, peer, theirs)
	}
	if w.nbytes != len(into) {
		return &fault.PeerError{
			Peer: w.roster.Global[peer], Op: w.roster.Label(w.subject), Cause: "sent a message of the wrong length",
			Remedy: "run the same version of Tutti on all hosts",
		}
	}
	w.lane.Receive(peer, into, &w.lone)
	return w.await(ctx, peer, &w.lone)
}

func (w *wire) await(ctx context.Context, peer int, op *transport.Op) error {
	if w.peer[0], w.op = peer, op; w.Reached() {
		return nil
	}
	w.vigil = roster.Vigil{}
	return w.roster.Await(ctx, new(roster.Stall), w)
}

func (w *wire) Reached() bool {
	if w.op == nil {
		if w.arrived, w.nbytes = w.lane.Peek(w.peer[0]); w.arrived != nil {
			return true
		}
	} else if w.op.Done {
		return true
	}
	w.moved = w.lane.Progress() || w.moved
	return w.op != nil && w.op.Done
}

func (w *wire) Bell() *shm.Bell { return w.roster.Alarm() }

func (w *wire) Doze(_ uint32, limit time.Duration) {
	if w.op != nil {
		w.lane.Sleep(nil, false, limit)
	} else {
		w.lane.Sleep(w.peer[:], false, limit)
	}
}

func (w *wire) Obstacle() error {
	r := w.roster
	if w.moved {
		w.moved, w.vigil = false, roster.Vigil{}
	}
	if err := r.Disagreement(w.subject); err != nil {
		return err
	}
	if gone := r.Missed(w.subject.Signature); gone >= 0 {
		return r.Departure(gone, r.Label(w.subject))
	}
	return r.Lost(&w.vigil, w.peer[0], w.lane.Broken(w.peer[0]), w.subject)
}

func (w *wire) Awaited() (roster.Subject, []int) {
	if absent := w.roster.Absent(w.subject.Seq); absent != nil {
		return w.subject, absent
	}
	return w.subject, w.peer[:]
}

// barrier returns once all leaders have come this far.
func (w *wire) barrier(ctx context.Context) error {
	return w.runWhole(ctx, plan.Barrier, 0, nil, nil, dtype.Reduction{})
}

// crossOneWay takes the place of a barrier between two leaders, of which only one will send data. The
// data speaks for the sender, and the receiver's word travels meanwhile.
func (w *wire) crossOneWay(ctx context.Context, receives bool) error {
	if w.unheard = !receives; w.unheard {
		return nil
	}
	other := w.leaderOf(1 - w.hosts.here)
	w.lane.Send(other, &w.header, nil, &w.lone)
	return w.conclude(w.await(ctx, other, &w.lone))
}

// conclude passes on a result. After an error the lane is of no more use.
func (w *wire) conclude(err error) error {
	if err != nil {
		err = w.roster.Raise(err)
		w.lane.Abandon()
	}
	return err
}
