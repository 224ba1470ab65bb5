package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/window"
)

// MaxWindowBytes bounds one rank's part of a window.
const MaxWindowBytes = 1 << 44

// A Window is one rank's part of memory that all ranks have made together. It outlives its communicator,
// as ordinary memory, until it is closed.
type Window struct {
	comm   *Comm
	number int // the same on all ranks, from 1
	loan   call.Loan
	buffer call.Buffer
	free   func() error
	closed atomic.Bool

	shared *window.Memory  // on the host
	taken  []atomic.Uint64 // there, by place: the signals that waits have used up

	sizes   []int64 // on a GPU, once it is exposed: each rank's bytes
	conceal func()
}

// NewWindow is a collective that allocates count elements on each rank: on a GPU or, if that is nil, on the host.
// If any rank cannot, all get a Shortfall.
func (c *Comm) NewWindow(ctx context.Context, d *gpu.Device, t dtype.Type, count int) (*Window, error) {
	opening := call.Call{Kind: call.Barrier, Purpose: call.AllocateWindow}
	op := opening.Purpose.String()
	if err := c.Do(ctx, nil, &opening); err != nil {
		return nil, err
	}
	if err := Agree(ctx, c, op, []Term{Place(d != nil), Named("type", t), Number("count", count)}); err != nil {
		return nil, err
	}
	if err := CheckSize(op, t, count); err != nil {
		return nil, err
	}
	w, err := c.Allocate(ctx, op, d, count*t.Size(), true)
	if err != nil {
		return nil, err
	}
	w.buffer = w.loan.Buffer(w.loan.Begin(0, 0), 0, t, count)
	return w, nil
}

// CheckSize refuses what no window can hold.
func CheckSize(op string, t dtype.Type, count int) error {
	switch {
	case t.Size() == 0:
		return &fault.ArgumentError{Op: op, Problem: fmt.Sprintf("%v is no element type", t), Remedy: "use one of the Type constants"}
	case count < 0 || count > MaxWindowBytes/t.Size():
		return &fault.ArgumentError{Op: op, Problem: fmt.Sprintf("no window can have %d elements of %v", count, t), Remedy: "ask for 0 to 16 TiB"}
	}
	return nil
}

// Allocate is the part of NewWindow that follows agreeing on the arguments. The window is not yet lent. Unless
// it is to be shared, it is ordinary memory that peers do not map.
func (c *Comm) Allocate(ctx context.Context, op string, d *gpu.Device, nbytes int, shared bool) (w *Window, err error) {
	w = c.numberWindow()
	switch {
	case d != nil:
		err = c.Vote(ctx, op, w.allocateOnGPU(d, nbytes))
	case shared:
		err = w.share(ctx, op, nbytes)
	default:
		problem := noRoom(op, window.CheckRoom(nbytes*len(c.party.Local)))
		if err = c.Vote(ctx, op, problem); err == nil {
			w.loan.Memory = call.HostBuffer(make([]byte, nbytes), dtype.Uint8)
		}
	}
	if err != nil {
		_ = w.free()
		return nil, err
	}
	if nbytes > 0 {
		w.loan.List()
	}
	return w, nil
}

func (c *Comm) numberWindow() *Window {
	c.lending.mu.Lock()
	defer c.lending.mu.Unlock()
	c.lending.windows++
	w := &Window{comm: c, number: c.lending.windows, free: func() error { return nil }}
	w.loan.Comm, w.loan.Rank, w.loan.Lender = c.roster.Comm, c.Rank(), w
	return w
}

// Misused can only warn, since a closed window has no more calls.
func (w *Window) Misused(err error) { w.comm.cfg.Log.Warn(err.Error()) }

// Expired explains the use of a window that has been closed.
func (w *Window) Expired(op string, _ call.Site) error {
	return &fault.ArgumentError{Op: op, Problem: fmt.Sprintf("window %d has been closed", w.number), Remedy: "close it after its last use"}
}

func noRoom(op string, cause error) error {
	if cause == nil {
		return nil
	}
	return &fault.ArgumentError{Op: op, Problem: "the host's memory could not be had: " + cause.Error(), Remedy: "ask for less, or close other windows"}
}

func (w *Window) allocateOnGPU(d *gpu.Device, nbytes int) error {
	b, err := d.Alloc(dtype.Uint8, nbytes)
	if err == nil {
		w.loan.Memory, w.free = b, func() error { return d.Free(b) }
	}
	return err
}

// share has each host's first rank make the memory and post it to the others.
func (w *Window) share(ctx context.Context, op string, nbytes int) error {
	c, local := w.comm, w.comm.party.Local
	shape, place := window.Shape{Ranks: len(local), PartBytes: nbytes}, slices.Index(local, c.Rank())
	inbox, problem := window.NewInbox()
	if problem == nil {
		defer inbox.Close()
	}
	tickets, err := c.Gather(ctx, inbox.Name, inbox.Secret)
	if err != nil {
		return within(op, err)
	}
	if place == 0 && !slices.Contains(tickets, 0) { // a rank without a ticket has the better story to tell
		problem = post(shape, local, tickets)
	}
	if err := c.Vote(ctx, op, noRoom(op, problem)); err != nil {
		return err
	}
	fd, problem := inbox.Take()
	if problem == nil {
		w.shared, problem = shape.Map(fd, place)
		_ = unix.Close(fd)
	}
	if problem == nil {
		block := sharedBlock("window", w.shared.Part(place))
		c.cfg.debugLog.Alloc(block)
		w.loan.Memory, w.taken = call.HostBuffer(w.shared.Part(place), dtype.Uint8), make([]atomic.Uint64, len(local))
		w.free = func() error {
			c.cfg.debugLog.Free(block)
			w.shared.Close()
			return nil
		}
	}
	if err := c.Vote(ctx, op, noRoom(op, problem)); err != nil || c.collectives == nil {
		return err
	}
	if err := c.enter(); err != nil { // or the table might be closed already
		return err
	}
	w.loan.Window = w.number
	c.collectives.Windows().Add(w.number, w.shared)
	return c.leave(nil)
}

func post(shape window.Shape, ranks []int, tickets []int64) error {
	fd, err := shape.Create()
	if err != nil {
		return err
	}
	defer unix.Close(fd) //nolint:errcheck // nothing was written through it
	for _, rank := range ranks {
		err = cmp.Or(err, window.Ticket{Name: tickets[2*rank], Secret: tickets[2*rank+1]}.Send(fd))
	}
	return err
}

// Buffer returns this rank's part.
func (w *Window) Buffer() call.Buffer { return w.buffer }

// Part returns the part of a rank of this host, of a window on the host.
func (w *Window) Part(rank int) call.Buffer {
	b := call.HostBuffer(w.shared.Part(w.placeOf(rank)), w.buffer.Type)
	b.Count = w.buffer.Count
	return b
}

// Linger lets the other ranks read this one's part of a window on the host after it has closed it.
func (w *Window) Linger() {
	if w.shared != nil {
		w.shared.Lingers = true
	}
}

// Number is the same on all ranks, and differs between the windows of a communicator.
func (w *Window) Number() int { return w.number }

// Loan returns what a pool lends the window out with.
func (w *Window) Loan() *call.Loan { return &w.loan }

// Close frees this rank's part, and involves no other rank. Closing again does nothing.
func (w *Window) Close() error {
	if w.loan.Borrowed() {
		return &fault.ArgumentError{Op: "Window.Close", Problem: fmt.Sprintf("a call is still using window %d", w.number), Remedy: "wait for that call first"}
	}
	if w.closed.Swap(true) {
		return nil
	}
	if w.buffer.Loan != nil {
		w.loan.End()
	}
	w.loan.Unlist()
	if w.conceal != nil {
		w.conceal()
	} else if w.shared != nil {
		defer w.comm.wakeAll() // those that wait for a signal from here
	}
	return w.free()
}
