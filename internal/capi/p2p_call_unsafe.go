package capi

import (
	"cmp"
	"context"
	"slices"
	"structs"
	"unsafe"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/unwrap"
	"github.com/tutti/tutti/p2p"
)

// P2PBytes is tutti_p2p_bytes.
type P2PBytes struct {
	_    structs.HostLayout
	Data *byte
	Size uint64
}

// view gives nothing for a length that cannot be, which is then refused like any other wrong one.
func (b P2PBytes) view() []byte {
	if b.Data == nil || b.Size > MaxCount {
		return nil
	}
	return unsafe.Slice(b.Data, b.Size)
}

// P2PRange is tutti_p2p_range.
type P2PRange struct {
	_                            structs.HostLayout
	Region                       uintptr
	Token                        P2PBytes
	Offset, Bytes, Stride, Count int64
	Reserved                     uint64
}

// P2PSide is tutti_p2p_side.
type P2PSide struct {
	_      structs.HostLayout
	Ranges *P2PRange
	Count  uint64
}

// P2PCall is tutti_p2p_call.
type P2PCall struct {
	_                                 structs.HostLayout
	Operation                         int32
	AfterStream, StreamDevice         int16
	Stream                            uintptr
	TimeoutMillis                     int64
	Notify                            P2PBytes
	Local, Remote                     P2PSide
	LocalBlocks, RemoteBlocks, Buffer Buffer
	Reserved                          [6]uint64
}

// Values of P2PCall.Operation.
const (
	P2PRead = iota + 1
	P2PWrite
	P2PSend
	P2PRecv
)

func (l *Library) publicBuffer(op string, b *Buffer) (public tutti.Buffer, err error) {
	t := translator{library: l, comm: new(comm)} // which has no GPU to prefer
	err = t.buffer(op, unwrap.InPlace(&public), b)
	return public, err
}

type strider[T any] interface {
	Strided(offset, nbytes, stride, count int) T
}

func sideOf[T p2p.Local | p2p.Remote](s *P2PSide, memoryOf func(*P2PRange) (strider[T], error)) (all T, err error) {
	if (s.Ranges == nil && s.Count > 0) || s.Count > 1<<31 {
		return all, Refuse("p2p", "check how it is made", "a side has %d ranges at %p", int64(s.Count), s.Ranges)
	}
	parts := make([]T, s.Count)
	for i, r := range unsafe.Slice(s.Ranges, s.Count) {
		if r.Reserved != 0 {
			return all, refuseReserved("p2p")
		}
		memory, err := memoryOf(&r)
		if err != nil {
			return all, err
		}
		parts[i] = memory.Strided(int(r.Offset), int(r.Bytes), int(r.Stride), int(r.Count))
	}
	if len(parts) == 1 {
		return parts[0], nil
	}
	return p2p.Concat(parts...), nil
}

func (l *Library) sides(here, there *P2PSide) (p2p.Local, p2p.Remote, error) {
	local, localErr := sideOf(here, func(r *P2PRange) (strider[p2p.Local], error) {
		region, _, err := p2pGet[*p2p.Region](l, r.Region, "region")
		return region, err
	})
	tokens := map[string]*p2p.Token{} // a side has room for only so many, so equal ones must be one
	remote, remoteErr := sideOf(there, func(r *P2PRange) (_ strider[p2p.Remote], err error) {
		t := tokens[string(r.Token.view())]
		if t == nil {
			t, err = p2p.ParseToken(r.Token.view())
			tokens[string(r.Token.view())] = t
		}
		return t, err
	})
	return local, remote, cmp.Or(localErr, remoteErr)
}

// blockNumbers copies a list, which the program may then change.
func blockNumbers(b *Buffer) ([]int32, error) {
	data := *(*unsafe.Pointer)(unsafe.Pointer(&b.Data))
	switch {
	case b.Count == 0:
		return nil, nil
	case b.Memory != Host || data == nil || b.Count > 1<<31:
	case b.Type == int32(dtype.Int32):
		return slices.Clone(unsafe.Slice((*int32)(data), b.Count)), nil
	case b.Type == int32(dtype.Int64):
		numbers := make([]int32, b.Count)
		for i, n := range unsafe.Slice((*int64)(data), b.Count) {
			if numbers[i] = int32(n); int64(numbers[i]) != n {
				return nil, Refuse("p2p", "check how it is computed", "block %d, at position %d of its list, is out of bounds", n, i)
			}
		}
		return numbers, nil
	}
	return nil, Refuse("p2p", "pass up to 2^31 of type int32 or int64, on the host", "a list of block numbers cannot be read")
}

// P2PPrepare is tutti_p2p_prepare.
func (l *Library) P2PPrepare(handle uintptr, here, there *P2PSide, timeoutMillis int64) (prepared uintptr, err error) {
	c, o, err := p2pGet[*p2p.Conn](l, handle, "connection")
	if err != nil {
		return 0, err
	}
	local, remote, err := l.sides(here, there)
	if err != nil {
		return 0, err
	}
	var p *p2p.Prepared
	if err = o.within(timeoutMillis, func(ctx context.Context) (err error) {
		p, err = c.Prepare(ctx, local, remote)
		return err
	}); err != nil {
		return 0, err
	}
	return l.objects.Add(&p2pObject{p, o.interrupt, func() { go p.Close() }}), nil //nolint:errcheck // nobody is left to tell
}

// P2PStart is tutti_p2p_start.
func (l *Library) P2PStart(handle uintptr, c *P2PCall) (transfer uintptr, err error) {
	on, o, err := p2pGet[any](l, handle, "connection or prepared transfer")
	if err != nil {
		return 0, err
	}
	opts, err := l.transferOptions(c)
	if err != nil {
		return 0, err
	}
	if c.TimeoutMillis <= 0 {
		t, err := l.start(context.Background(), on, c, opts)
		return l.adopt(o, t, err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), millis(c.TimeoutMillis))
	t, err := l.start(ctx, on, c, opts)
	go func() {
		defer cancel()
		if t != nil {
			<-t.Done()
		}
	}()
	return l.adopt(o, t, err)
}

func (l *Library) transferOptions(c *P2PCall) (opts []p2p.TransferOption, err error) {
	if c.Reserved != [len(c.Reserved)]uint64{} {
		return nil, refuseReserved("p2p")
	}
	if c.Notify.Size > MaxCount {
		return nil, Refuse("p2p", "check how the size is computed", "no message can have %d bytes", int64(c.Notify.Size))
	}
	if c.Notify.Data != nil {
		opts = append(opts, p2p.ThenNotify(c.Notify.view()))
	}
	if c.AfterStream == 0 {
		return opts, nil
	}
	device, err := l.Device(int(c.StreamDevice))
	if err != nil {
		return nil, err
	}
	stream, err := l.streams.Get(device, c.Stream)
	return append(opts, p2p.After((*tutti.Stream)(stream))), err
}

func (l *Library) start(ctx context.Context, on any, c *P2PCall, opts []p2p.TransferOption) (*p2p.Transfer, error) {
	conn, _ := on.(*p2p.Conn)
	prepared, _ := on.(*p2p.Prepared)
	switch oneSided := c.Operation == P2PRead || c.Operation == P2PWrite; {
	case !oneSided && c.Operation != P2PSend && c.Operation != P2PRecv:
		return nil, refuseOperation(c.Operation)
	case oneSided && prepared != nil:
		local, localErr := blockNumbers(&c.LocalBlocks)
		remote, remoteErr := blockNumbers(&c.RemoteBlocks)
		if err := cmp.Or(localErr, remoteErr); err != nil {
			return nil, err
		} else if c.Operation == P2PRead {
			return prepared.StartRead(ctx, local, remote, opts...), nil
		}
		return prepared.StartWrite(ctx, remote, local, opts...), nil
	case conn == nil:
		return nil, refuseObject("connection")
	case oneSided:
		local, remote, err := l.sides(&c.Local, &c.Remote)
		if err != nil {
			return nil, err
		} else if c.Operation == P2PRead {
			return conn.StartRead(ctx, local, remote, opts...), nil
		}
		return conn.StartWrite(ctx, remote, local, opts...), nil
	}
	buffer, err := l.publicBuffer("p2p", &c.Buffer)
	if err != nil {
		return nil, err
	} else if c.Operation == P2PSend {
		return conn.StartSend(ctx, buffer, opts...), nil
	}
	return conn.StartRecv(ctx, buffer, opts...), nil
}
