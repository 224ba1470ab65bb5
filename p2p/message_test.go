package p2p_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/p2p"
)

func ended(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}

func is(t testing.TB, err, target error) {
	t.Helper()
	equal(t, fmt.Sprintf("whether %q is %q", err, target), errors.Is(err, target), true)
}

func TestANotificationArrivesAfterItsDataAndNeverWithout(t *testing.T) {
	each(t, usualWorlds, func(p *party) {
		const rounds, nbytes = 6, 1 << 20
		remote, local, token := p.pair(rounds*nbytes, p2p.ReadWrite)
		for i := 0; p.owns && i < rounds; i++ {
			n := must(p.endpoint.Notification(p.Ctx))(p)
			at := int(n.Message[0]) * nbytes
			equal(p, "whether the data is there", string(p.Bytes(remote.Buffer().Slice(at, at+nbytes))) == string(local.want[at:][:nbytes]), true)
			equal(p, "the sender", n.From == p.conn && n.From.Peer().Name == "client", true)
		}
		var transfers []*p2p.Transfer
		for i := 0; !p.owns && i <= rounds; i++ {
			transfers = append(transfers, p.conn.StartWrite(p.Ctx, token.Range(i*nbytes, nbytes), local.Range(i%rounds*nbytes, nbytes), p2p.ThenNotify([]byte{byte(i)})))
		}
		for i, transfer := range transfers {
			err := transfer.Wait()
			for range 2 {
				done, again := transfer.Poll()
				equal(p, "a poll", []any{done, again, transfer.Len() > 0}, []any{true, err, i < rounds})
			}
		}
		p.meet()
		_, err := p.endpoint.Notification(ended(p.Ctx))
		is(p, err, context.Canceled)
	})
}

func TestNotificationsAreBoundedAndOutliveTheirSender(t *testing.T) {
	each(t, []world{apart}, func(p *party) {
		const fit = 63
		if message := make([]byte, 1<<20); !p.owns {
			failsWith[*tutti.ArgumentError](p, p.conn.Notify(p.Ctx, append(message, 0)), "1048577 bytes")
			for i := range fit {
				message[0] = byte(i)
				p.OK(p.conn.Notify(p.Ctx, message))
			}
			failsWith[*p2p.PeerError](p, p.conn.Notify(p.Ctx, message), "not taking them")
			p.OK(p.conn.Close())
			is(p, p.conn.Notify(p.Ctx, nil), p2p.ErrClosed)
			is(p, p.conn.Notify(p.Ctx, nil), tutti.ErrClosed)
		}
		<-p.conn.Done()
		for i := 0; p.owns && i < fit; i++ {
			equal(p, "the message", must(p.endpoint.Notification(p.Ctx))(p).Message[0], byte(i))
		}
	})
}

func TestMessagesArriveInOrder(t *testing.T) {
	each(t, append([]world{hostSocket}, usualWorlds...), func(p *party) {
		kinds, sizes := p.kinds(0)[1:], []int{5, 0, 3 << 20, 1, 70_001, 5}
		var transfers []*p2p.Transfer
		var buffers []tutti.Buffer
		for i, size := range sizes {
			b := p.allocate(kinds[(i+p.Index()*(i/2))%len(kinds)], size+3)
			if buffers = append(buffers, b); p.owns {
				transfers = append(transfers, p.conn.StartRecv(p.Ctx, b))
			} else {
				p.OK(tutti.Copy(b.Slice(0, size), tutti.Host(noise(uint64(i), size))))
				transfers = append(transfers, p.conn.StartSend(p.Ctx, b.Slice(0, size)))
			}
		}
		for i, size := range sizes {
			p.OK(transfers[i].Wait())
			equal(p, "the length", transfers[i].Len(), size)
			equal(p, "whether the bytes are right", string(p.Bytes(buffers[i].Slice(0, size))) == string(noise(uint64(i), size)), true)
		}
	})
}

func TestAMessageThatIsTooLongOrGivenUp(t *testing.T) {
	each(t, usualWorlds, func(p *party) {
		got := []byte("....")
		if p.owns {
			_, err := p.conn.Recv(ended(p.Ctx), tutti.Host(got))
			is(p, err, context.Canceled)
			_, err = p.conn.Recv(p.Ctx, tutti.Host(got))
			failsWith[*tutti.ArgumentError](p, err, "the message has 5 bytes, but the buffer 4")
			equal(p, "the buffer", string(got), "....")
			p.meet()
			equal(p, "the message", string(got[:must(p.conn.Recv(p.Ctx, tutti.Host(got)))(p)]), "yes")
			return
		}
		failsWith[*p2p.PeerError](p, p.conn.Send(p.Ctx, tutti.Host([]byte("12345"))), "the message has 5 bytes")
		soon, cancel := context.WithTimeout(p.Ctx, 20*time.Millisecond)
		defer cancel()
		is(p, p.conn.Send(soon, tutti.Host([]byte("no"))), context.DeadlineExceeded)
		p.meet()
		p.OK(p.conn.Send(p.Ctx, tutti.Host([]byte("yes"))))
		p.OK(p.conn.Close()) // which must not overtake the receiver's success
	})
}

func TestACancelledSendLeavesTheReceiversQueue(t *testing.T) {
	each(t, []world{apart, spanTCP}, func(p *party) {
		awaitOffers := func(want int) {
			for p.owns && p.conn.Offers() != want {
				p.OK(p.Ctx.Err())
				time.Sleep(time.Millisecond)
			}
			p.meet()
		}
		var sends []*p2p.Transfer
		for i := 0; !p.owns && i < 6; i++ {
			sends = append(sends, p.conn.StartSend(p.Ctx, tutti.Host([]byte{byte(i)})))
		}
		awaitOffers(6)
		for i := 1; i < len(sends); i += 2 {
			sends[i].Cancel()
			is(p, sends[i].Wait(), context.Canceled)
		}
		awaitOffers(3)
		for i, got := 0, []byte{9}; i < 6; i += 2 {
			if p.owns {
				must(p.conn.Recv(p.Ctx, tutti.Host(got)))(p)
				equal(p, "the message", got[0], byte(i))
			} else {
				p.OK(sends[i].Wait())
			}
		}
	})
}

func TestAfterWaitsForAStream(t *testing.T) {
	each(t, []world{fakeIPC, fakeTCP, cardIPC}, func(p *party) {
		remote, local, token := p.pair(1000, p2p.ReadWrite)
		if !p.owns {
			stream, gate := p.Stream(), must(p.endpoint.AllocHost(8))(p)
			p.cuda(func(cur cuda.Current) error {
				at, err := cur.HostAddress(firstByte(gate.Buffer()))
				return errors.Join(err, cur.MemOps(cuda.Stream(stream.Handle()), []cuda.MemOp{{Kind: cuda.WaitAny64, Addr: at, Value: 1}}))
			})
			p.OK(stream.Fill(local.Buffer().Slice(0, 500), 7))
			cancelled := p.conn.StartWrite(p.Ctx, token.Range(500, 500), local.Range(500, 500), p2p.After(stream))
			waiting := p.conn.StartWrite(p.Ctx, token.Range(0, 500), local.Range(0, 500), p2p.After(stream), p2p.TransferOption{})
			time.Sleep(20 * time.Millisecond)
			cancelled.Cancel()
			is(p, cancelled.Wait(), context.Canceled)
			if done, err := waiting.Poll(); done {
				ranktest.Stop(p, "the transfer did not wait: %v", err)
			}
			raise(gate.Buffer())
			p.OK(waiting.Wait())
		}
		for i := range 500 {
			remote.want[i], local.want[i] = 7, 7
		}
		p.verify("the stream's bytes", remote, local)
	})
}

func TestACancelledRecvLeavesTheMessageForTheNext(t *testing.T) {
	each(t, []world{apart, spanTCP}, func(p *party) {
		if !p.owns {
			p.OK(p.conn.Send(p.Ctx, tutti.Host([]byte("kept"))))
			return
		}
		got := make([]byte, 4)
		for range 20 {
			time.Sleep(time.Millisecond)
			_, err := p.conn.Recv(ended(p.Ctx), tutti.Host(got))
			is(p, err, context.Canceled)
		}
		soon, cancel := context.WithTimeout(p.Ctx, 2*time.Second)
		defer cancel()
		equal(p, "the message", string(got[:must(p.conn.Recv(soon, tutti.Host(got)))(p)]), "kept")
	})
}
