package capi

import (
	"context"
	"errors"
	"structs"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/p2p"
)

// P2POptions is tutti_p2p_options.
type P2POptions struct {
	_                            structs.HostLayout
	Name                         uintptr
	OnGPU, Device                int32
	TimeoutMillis                int64
	Interrupt, InterruptArgument uintptr
	Strict                       uint64
	Reserved                     [10]uint64
}

// P2POpen is tutti_p2p_open.
func (l *Library) P2POpen(o *P2POptions, name string, interrupt Interrupt) (endpoint uintptr, metadata []byte, err error) {
	if o.Reserved != [len(o.Reserved)]uint64{} {
		return 0, nil, refuseReserved("p2p.Open")
	}
	var device *gpu.Device
	if o.OnGPU != 0 {
		if device, err = l.Device(int(o.Device)); err != nil {
			return 0, nil, err
		}
	}
	opts := []p2p.Option{p2p.WithName(name), p2p.WithLogger(l.Base.Log)}
	if o.TimeoutMillis != 0 {
		opts = append(opts, p2p.WithTimeout(millis(o.TimeoutMillis)))
	}
	if o.Strict != 0 {
		opts = append(opts, p2p.WithoutFallback())
	}
	e, err := p2p.Open((*tutti.Device)(device), opts...)
	if err != nil {
		return 0, nil, err
	}
	return l.objects.Add(&p2pObject{value: e, interrupt: interrupt}), e.Metadata(), nil
}

// meet names the connection that an endpoint waits for.
func (l *Library) meet(handle uintptr, timeoutMillis int64, await func(*p2p.Endpoint, context.Context) (*p2p.Conn, error)) (uintptr, error) {
	e, o, err := p2pGet[*p2p.Endpoint](l, handle, "endpoint")
	if err != nil {
		return 0, err
	}
	var c *p2p.Conn
	err = o.within(timeoutMillis, func(ctx context.Context) (err error) {
		c, err = await(e, ctx)
		return err
	})
	return l.adopt(o, c, err)
}

// P2PConnect is tutti_p2p_connect.
func (l *Library) P2PConnect(handle uintptr, metadata P2PBytes, timeoutMillis int64) (connection uintptr, err error) {
	return l.meet(handle, timeoutMillis, func(e *p2p.Endpoint, ctx context.Context) (*p2p.Conn, error) {
		return e.Connect(ctx, metadata.view())
	})
}

// P2PAccept is tutti_p2p_accept.
func (l *Library) P2PAccept(handle uintptr, timeoutMillis int64) (connection uintptr, err error) {
	connection, err = l.meet(handle, timeoutMillis, (*p2p.Endpoint).Accept)
	return connection, pendingIfLate(err)
}

// P2PNotification is tutti_p2p_notification.
func (l *Library) P2PNotification(handle uintptr, timeoutMillis int64) (from uintptr, message []byte, err error) {
	from, err = l.meet(handle, timeoutMillis, func(e *p2p.Endpoint, ctx context.Context) (*p2p.Conn, error) {
		n, err := e.Notification(ctx)
		message = n.Message
		return n.From, err
	})
	return from, message, pendingIfLate(err)
}

func pendingIfLate(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return ErrPending
	}
	return err
}

// P2PRegister is tutti_p2p_register.
func (l *Library) P2PRegister(handle uintptr, b *Buffer) (region uintptr, err error) {
	e, o, err := p2pGet[*p2p.Endpoint](l, handle, "endpoint")
	if err != nil {
		return 0, err
	}
	buffer, err := l.publicBuffer("p2p.Register", b)
	if err != nil {
		return 0, err
	}
	r, err := e.Register(buffer)
	return l.adopt(o, r, err)
}

// P2PAllocHost is tutti_p2p_alloc_host. The program gets a mapping of its own, since an endpoint's Close
// unmaps the region's while tensors may still point into it.
func (l *Library) P2PAllocHost(handle uintptr, nbytes int) (region, data uintptr, err error) {
	e, o, err := p2pGet[*p2p.Endpoint](l, handle, "endpoint")
	if err != nil {
		return 0, 0, err
	}
	r, err := e.AllocHost(nbytes)
	if err != nil {
		return 0, 0, err
	}
	data, unmap, err := mapAgain(tutti.HostSlice[uint8](r.Buffer()))
	if err != nil {
		return 0, 0, errors.Join(err, r.Close(context.Background()))
	}
	return l.objects.Add(&p2pObject{r, o.interrupt, unmap}), data, nil
}

// P2PAdvertise is tutti_p2p_advertise.
func (l *Library) P2PAdvertise(handle uintptr, offset, nbytes int, writable bool) (token []byte, err error) {
	r, _, err := p2pGet[*p2p.Region](l, handle, "region")
	if err != nil {
		return nil, err
	}
	access := p2p.ReadOnly
	if writable {
		access = p2p.ReadWrite
	}
	t, err := r.Advertise(offset, nbytes, access)
	if err != nil {
		return nil, err
	}
	return t.Bytes(), nil
}

// P2PRevoke is tutti_p2p_revoke.
func (l *Library) P2PRevoke(handle uintptr, token P2PBytes, timeoutMillis int64) error {
	e, o, err := p2pGet[*p2p.Endpoint](l, handle, "endpoint")
	if err != nil {
		return err
	}
	t, err := p2p.ParseToken(token.view())
	if err != nil {
		return err
	}
	return o.within(timeoutMillis, func(ctx context.Context) error { return e.Revoke(ctx, t) })
}
