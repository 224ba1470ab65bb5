package p2p_test

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/p2p"
	"github.com/tutti/tutti/p2p/internal/wire"
)

var mortalWorlds = []world{hostProcesses, hostSocket, spanProcesses, spanUCX, cardIPC}

// outlive leaves the survivor a communicator of its own.
func (p *party) outlive() { p.Comm = must(p.Shrink(p.Ctx))(p) }

func TestTransfersEndWhenThePeerIsKilled(t *testing.T) {
	t.Parallel()
	each(t, mortalWorlds, func(p *party) {
		const nbytes = 6 << 20
		remote, local, token := p.pair(nbytes, p2p.ReadWrite)
		mapped := p.advertise(p.memory(0, shared, 0, nbytes, 1).Region, p2p.ReadWrite)
		if p.owns {
			must(p.endpoint.Notification(p.Ctx))(p)
			time.Sleep(10 * time.Millisecond)
			ranktest.Die(p)
		}
		sink, spare := p.memory(1, p.usualKind(), 0, nbytes, 3), p.memory(1, slice, 0, nbytes, 4)
		waiting := []*p2p.Transfer{p.conn.StartRecv(p.Ctx, tutti.Host([]byte{0})), p.conn.StartSend(p.Ctx, tutti.Host([]byte{0}))}
		errs := make(chan error, 2)
		go func() {
			var err error
			for err == nil {
				err = p.conn.Write(p.Ctx, mapped.Range(0, nbytes), spare.Range(0, nbytes))
			}
			errs <- err
		}()
		p.OK(p.conn.Notify(p.Ctx, nil))
		var err error
		for latest := time.Now(); err == nil; {
			p.OK(tutti.Copy(sink.Buffer(), local.Buffer()))
			if err = p.conn.Read(p.Ctx, sink.Range(0, nbytes), token.Range(0, nbytes)); err != nil {
				p.Log("measured: the error came", time.Since(latest), "after the last success")
			} else if latest = time.Now(); string(p.Bytes(sink.Buffer())) != string(remote.want) {
				ranktest.Stop(p, "a read succeeded with part of its data")
			}
		}
		for _, err := range []error{err, <-errs, waiting[0].Wait(), waiting[1].Wait(), p.conn.Err()} {
			failsWith[*p2p.PeerError](p, err, `"owner"`, "died")
		}
		p.outlive()
	})
}

func TestAnOwnerGetsItsMemoryBackFromAKilledPeer(t *testing.T) {
	t.Parallel()
	each(t, mortalWorlds, func(p *party) {
		const nbytes = 6 << 20
		remote, local, token := p.pair(nbytes, p2p.ReadWrite)
		if !p.owns {
			p.OK(p.conn.Write(p.Ctx, token.Range(0, 1), local.Range(0, 1)))
			time.AfterFunc(15*time.Millisecond, func() { ranktest.Die(p) })
			for {
				p.OK(p.conn.Write(p.Ctx, token.Range(0, nbytes), local.Range(0, nbytes)))
			}
		}
		<-p.conn.Done()
		p.OK(remote.Close(p.Ctx))
		p.outlive()
		p.OK(tutti.Copy(remote.whole, tutti.Host(remote.guarded)))
		time.Sleep(10 * time.Millisecond)
		p.verify("the closed region", remote)
	})
}

// pause stops the peer's process until the result is called.
func (p *party) pause() (resume func()) {
	pid := p.conn.Peer().PID
	p.OK(syscall.Kill(pid, syscall.SIGSTOP))
	time.Sleep(50 * time.Millisecond)
	return func() { p.OK(syscall.Kill(pid, syscall.SIGCONT)) }
}

func TestADeadlineEndsACallToAFrozenPeer(t *testing.T) {
	t.Parallel()
	for _, opened := range []bool{false, true} {
		t.Run(map[bool]string{false: "opening", true: "writing"}[opened], func(t *testing.T) {
			each(t, []world{hostSocket, spanProcesses}, func(p *party) {
				const nbytes = 24 << 20 // more than the sockets hold
				local := must(p.endpoint.Register(tutti.Host(make([]byte, nbytes))))(p)
				token := p.advertise(local, p2p.ReadWrite)
				if p.owns {
					return
				}
				if opened {
					must(p.conn.PathTo(p.Ctx, token))(p)
				}
				defer p.pause()()
				soon, cancel := context.WithTimeout(p.Ctx, 50*time.Millisecond)
				defer cancel()
				is(p, p.conn.Write(soon, token.Range(0, nbytes), local.Range(0, nbytes)), context.DeadlineExceeded)
				equal(p, "whether the connection has ended", p.conn.Err() != nil, opened)
			})
		})
	}
}

func TestRevokeNamesAFrozenPeerThatStillHasTheMemory(t *testing.T) {
	t.Parallel()
	each(t, []world{hostProcesses}, func(p *party) {
		remote := p.memory(0, shared, 0, 100, 1)
		token := p.advertise(remote.Region, p2p.ReadWrite)
		if !p.owns {
			must(p.conn.PathTo(p.Ctx, token))(p)
		}
		if p.meet(); p.owns {
			resume := p.pause()
			soon, cancel := context.WithTimeout(p.Ctx, 50*time.Millisecond)
			defer cancel()
			errs := []error{p.endpoint.Revoke(soon, token), remote.Close(soon)}
			resume()
			for _, err := range errs {
				failsWith[*p2p.PeerError](p, err, `"client"`, "must stay allocated")
			}
			p.OK(errors.Join(p.endpoint.Revoke(p.Ctx, token), remote.Close(p.Ctx)))
		}
	})
}

func TestACancelledTransferLeavesTheConnectionWorking(t *testing.T) {
	each(t, []world{apart, spanTCP, fakeTCP}, func(p *party) {
		const block = 1 << 20
		remote, local, token := p.pair(2*block, p2p.ReadWrite)
		if !p.owns {
			pools, numbers := must(p.conn.Prepare(p.Ctx, local.Range(0, block), token.Range(0, block)))(p), make([]int32, 1<<20) // 1 TiB
			for _, start := range []func(context.Context, []int32, []int32, ...p2p.TransferOption) *p2p.Transfer{pools.StartRead, pools.StartWrite} {
				transfer := start(p.Ctx, numbers, numbers, p2p.ThenNotify(nil))
				time.Sleep(10 * time.Millisecond)
				transfer.Cancel()
				is(p, transfer.Wait(), context.Canceled)
				equal(p, "its length", transfer.Len(), 0)
			}
			p.OK(tutti.Copy(local.whole, tutti.Host(local.guarded)))
			p.OK(p.conn.Write(p.Ctx, token.Range(0, 2*block), local.Range(0, 2*block)))
		}
		copy(remote.want, local.want)
		p.verify("after the cancellations", remote, local)
		_, err := p.endpoint.Notification(ended(p.Ctx))
		is(p, err, context.Canceled)
	})
}

// A peer ends the connection if it gets more than wire.MaxPending at once.
func TestVeryManyRequestsWaitTheirTurn(t *testing.T) {
	each(t, []world{hostProcesses}, func(p *party) {
		if p.owns {
			return
		}
		resume, transfers := p.pause(), make([]*p2p.Transfer, wire.MaxPending/32)
		for i := range transfers {
			transfers[i] = p.conn.StartWrite(p.Ctx, p2p.Remote{}, p2p.Local{}, p2p.ThenNotify(nil))
		}
		time.Sleep(50 * time.Millisecond)
		pending := p.conn.Pending()
		resume()
		equal(p, "whether some were held back", pending <= len(transfers)/2, true)
		for _, transfer := range transfers {
			p.OK(transfer.Wait())
		}
	})
}

func TestASendThatIsGivenUpReadsItsBufferNoMore(t *testing.T) {
	t.Parallel()
	each(t, []world{spanProcesses}, func(p *party) {
		b := tutti.Host(make([]byte, 256<<20))
		if p.owns {
			_ = p.conn.StartRecv(p.Ctx, b)
			return
		}
		send := p.conn.StartSend(p.Ctx, b)
		for p.conn.Moved() < 1<<20 {
			time.Sleep(100 * time.Microsecond)
		}
		defer p.pause()()
		send.Cancel()
		is(p, send.Wait(), context.Canceled)
		equal(p, "the frames that use its buffer", p.endpoint.Serving(), 0)
	})
}
