package p2p_test

import (
	"context"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/p2p"
)

// byAddress returns the same memory as a slice or a C program would pass it.
func (p *party) byAddress(b tutti.Buffer) tutti.Buffer {
	if p.Device == nil {
		return tutti.Host(tutti.HostSlice[byte](b))
	}
	return must(p.Device.Wrap(b.Pointer(), tutti.TypeUint8, b.Len()))(p)
}

func refusedEverywhere[E error](p *party, b tutti.Buffer, words string) {
	p.Helper()
	_, err := p.endpoint.Register(b)
	for _, err := range []error{err, p.conn.Send(p.Ctx, b), p.conn.StartRecv(p.Ctx, b).Wait()} {
		failsWith[E](p, err, words)
	}
}

func TestWindowsAndLeasesAreRefused(t *testing.T) {
	each(t, []world{apart, fakeIPC}, func(p *party) {
		const words = "belongs to a window or a pool"
		var stream *tutti.Stream
		if p.Device != nil {
			stream = p.Stream()
		}
		window := must(p.NewWindow(p.Ctx, p.Device, tutti.TypeUint8, 64))(p)
		refusedEverywhere[*tutti.ArgumentError](p, window.Buffer(), words)
		refusedEverywhere[*tutti.ArgumentError](p, p.byAddress(window.Buffer().Slice(7, 9)), words)

		pool := must(p.NewPool(p.Ctx, p.Device, 4096))(p)
		scope := pool.Begin(stream)
		pooled, plain := must(scope.Take(p.Ctx, tutti.TypeUint8, 8))(p).Buffer(), must(scope.Take(p.Ctx, tutti.TypeUint8, 8))(p).Buffer()
		bare, barePlain := p.byAddress(pooled), p.byAddress(plain)
		for _, b := range []tutti.Buffer{pooled, plain, bare, barePlain} {
			refusedEverywhere[*tutti.ArgumentError](p, b, words)
		}
		sending := p.conn.StartSend(p.Ctx, barePlain)
		p.OK(scope.End(nil))
		failsWith[*tutti.ArgumentError](p, sending.Wait(), words)
		refusedEverywhere[*tutti.LeaseError](p, pooled, "loan_test.go")
		refusedEverywhere[*tutti.LeaseError](p, bare, "loan_test.go")

		p.meet()
		p.OK(pool.Close())
		p.OK(window.Close())
		refusedEverywhere[*tutti.ArgumentError](p, window.Buffer(), "has been closed")
		must(p.endpoint.Register(p.allocate(p.usualKind(), 4096)))(p) // which may have a window's address
	})
}

func TestMemoryFromAllocHostIsNotTouchedAfterItsEnd(t *testing.T) {
	each(t, []world{apart}, func(p *party) {
		const words = "AllocHost has been freed"
		outer, other := must(p.endpoint.AllocHost(8))(p), p.open()
		b := outer.Buffer()
		inner := must(other.Register(p.byAddress(b.Slice(2, 6))))(p)
		token := p.advertise(must(p.endpoint.Register(p.byAddress(b)))(p), p2p.ReadWrite)
		copy(tutti.HostSlice[byte](b), "\x01\x02")
		p.OK(p.AllReduce(p.Ctx, b, b, tutti.Sum))
		equal(p, "the sum", tutti.HostSlice[byte](b)[:3], []byte{2, 4, 0})

		p.OK(outer.Close(p.Ctx))
		failsWith[*tutti.ArgumentError](p, tutti.Copy(b, tutti.Host(make([]byte, 8))), words)
		refusedEverywhere[*tutti.ArgumentError](p, inner.Buffer(), words)
		_, err := inner.Advertise(0, 4, p2p.ReadWrite)
		is(p, err, p2p.ErrClosed)
		if p.meet(); !p.owns {
			mine := must(p.endpoint.Register(tutti.Host([]byte{1})))(p)
			failsWith[*p2p.TokenError](p, p.conn.Write(p.Ctx, token.Range(0, 1), mine.Range(0, 1)), "revoked")
		}
		p.OK(other.Close(p.Ctx))
		p.meet()
		failsWith[*tutti.ArgumentError](p, p.AllReduce(p.Ctx, b, b, tutti.Sum), words)
	})
}

func TestMemoryFromAllocHostOutlastsACallThatUsesIt(t *testing.T) {
	each(t, []world{apart}, func(p *party) {
		if !p.owns {
			must(p.endpoint.Notification(p.Ctx))(p)
			p.OK(p.Send(p.Ctx, tutti.Host([]byte("late")), 0, 0))
			return
		}
		region := must(p.endpoint.AllocHost(4))(p)
		received := make(chan error)
		go func() { received <- p.Recv(p.Ctx, region.Buffer(), 1, 0) }()
		for !region.Borrowed() {
			time.Sleep(time.Millisecond)
		}
		soon, cancel := context.WithTimeout(p.Ctx, 10*time.Millisecond)
		defer cancel()
		failsWith[*tutti.TimeoutError](p, region.Close(soon))
		p.OK(p.conn.Notify(p.Ctx, nil))
		p.OK(<-received)
		p.OK(region.Close(p.Ctx))
	})
}
