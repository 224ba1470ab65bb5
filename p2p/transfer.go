package p2p

import (
	"context"
	"slices"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/p2p/internal/device"
)

// A TransferOption adds something to one transfer. Of two of a kind, the later counts. The zero value adds nothing.
type TransferOption struct {
	notifies bool
	message  []byte
	stream   *tutti.Stream
}

// ThenNotify sends a notification once all the data is in place, and none if the transfer fails.
// The transfer ends when the peer's endpoint has it.
func ThenNotify(message []byte) TransferOption {
	return TransferOption{notifies: true, message: slices.Clone(message)}
}

// After has the transfer begin when the work that is now on a stream is over. Without it, GPU memory must be ready.
func After(stream *tutti.Stream) TransferOption { return TransferOption{stream: stream} }

// extras is a transfer's options, taken at its start.
type extras struct {
	notifies   bool
	message    []byte
	milestone  *device.Milestone
	background bool // no caller is blocked in it
}

func extrasOf(opts []TransferOption) (x extras, err error) {
	var stream *tutti.Stream
	for i := range opts {
		if opts[i].notifies {
			x.notifies, x.message = true, opts[i].message
		} else if opts[i].stream != nil {
			stream = opts[i].stream
		}
	}
	if err = checkMessage(x.message); err == nil && stream != nil {
		if x.milestone, err = device.NewMilestone((*gpu.Stream)(stream)); err != nil {
			x.milestone = nil
		}
	}
	return x, err
}

func (x *extras) close() {
	if x.milestone != nil {
		x.milestone.Close()
	}
}

// Read copies from the peer's memory to this side's.
//
// The end of ctx cancels it. Whenever a transfer has ended, it touches this side's memory no more.
func (c *Conn) Read(ctx context.Context, dst Local, src Remote, opts ...TransferOption) error {
	return c.transferNow(ctx, false, &dst, &src, opts)
}

// Write copies from this side's memory to the peer's. When it returns nil, the data is in place there.
func (c *Conn) Write(ctx context.Context, dst Remote, src Local, opts ...TransferOption) error {
	return c.transferNow(ctx, true, &src, &dst, opts)
}

// StartRead is Read in the background. ctx governs all of it.
func (c *Conn) StartRead(ctx context.Context, dst Local, src Remote, opts ...TransferOption) *Transfer {
	return start(ctx, opts, func(ctx context.Context, then *extras) (int, error) { return c.transfer(ctx, false, &dst, &src, then) })
}

// StartWrite is Write in the background.
func (c *Conn) StartWrite(ctx context.Context, dst Remote, src Local, opts ...TransferOption) *Transfer {
	return start(ctx, opts, func(ctx context.Context, then *extras) (int, error) { return c.transfer(ctx, true, &src, &dst, then) })
}

func (c *Conn) transferNow(ctx context.Context, writes bool, local *Local, remote *Remote, opts []TransferOption) error {
	then, err := extrasOf(opts)
	if err == nil {
		defer then.close()
		_, err = c.transfer(ctx, writes, local, remote, &then)
	}
	return err
}

func (c *Conn) transfer(ctx context.Context, writes bool, local *Local, remote *Remote, then *extras) (int, error) {
	j := c.newJob(ctx, writes)
	defer j.finish()
	here, there := local.view(&j.localRoom), remote.view(&j.remoteRoom)
	if j.nbytes = here.nbytes; here.nbytes != there.nbytes && here.err == nil && there.err == nil {
		return 0, refuse(j.op(), "give both sides equally many", "the local side has %d bytes, but the remote side %d", here.nbytes, there.nbytes)
	}
	if err := j.resolve(j.op(), here, there); err != nil {
		return 0, err
	}
	return int(j.nbytes), j.run(then)
}

// A Transfer is one that goes on in the background. Its methods may be called any number of times,
// and it needs no closing.
type Transfer struct {
	done   chan struct{}
	cancel context.CancelFunc
	nbytes int
	err    error
}

func start(ctx context.Context, opts []TransferOption, run func(context.Context, *extras) (int, error)) *Transfer {
	then, err := extrasOf(opts)
	then.background = true
	return launch(ctx, then, func(ctx context.Context) (int, error) {
		if err != nil {
			return 0, err
		}
		return run(ctx, &then)
	})
}

func launch(ctx context.Context, then extras, run func(context.Context) (int, error)) *Transfer {
	t := &Transfer{done: make(chan struct{})}
	ctx, t.cancel = context.WithCancel(ctx)
	go func() {
		t.nbytes, t.err = run(ctx)
		then.close()
		t.cancel()
		close(t.done)
	}()
	return t
}

// Done is closed when the transfer has ended.
func (t *Transfer) Done() <-chan struct{} { return t.done }

// Poll reports whether it has ended and, if so, how.
func (t *Transfer) Poll() (done bool, err error) {
	if !isClosed(t.done) {
		return false, nil
	}
	return true, t.err
}

// Wait waits for its end.
func (t *Transfer) Wait() error {
	<-t.done
	return t.err
}

// Cancel has it end soon, with context.Canceled unless it is too late. Its memory is in use until then.
func (t *Transfer) Cancel() { t.cancel() }

// Len returns the bytes that it has moved if it has succeeded, and otherwise 0.
func (t *Transfer) Len() int {
	if done, err := t.Poll(); !done || err != nil {
		return 0
	}
	return t.nbytes
}
