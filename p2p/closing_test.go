package p2p_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/p2p"
)

func TestClosingAPreparedTransferWaitsForThoseStarted(t *testing.T) {
	each(t, []world{apart}, func(p *party) {
		_, local, token := p.pair(8, p2p.ReadWrite)
		tooLong := p2p.ThenNotify(make([]byte, 2<<20))
		for i := 0; !p.owns && i < 20; i++ {
			pools, first := must(p.conn.Prepare(p.Ctx, local.Range(0, 8), token.Range(0, 8)))(p), []int32{0}
			write, read := pools.StartWrite(p.Ctx, first, first, tooLong), pools.StartRead(p.Ctx, first, first)
			p.OK(errors.Join(pools.Close(), read.Wait()))
			failsWith[*tutti.ArgumentError](p, write.Wait(), "the message has")
			is(p, pools.StartWrite(p.Ctx, first, first).Wait(), p2p.ErrClosed)
		}
	})
}

func TestClosingAnEndpointFreesNoMemoryThatAnotherRegionUses(t *testing.T) {
	each(t, []world{together}, func(p *party) {
		const block = 3 << 20
		for range 10 {
			e := p.open()
			if conn := p.connect(e); !p.owns {
				token := must(p2p.ParseToken(must(e.Notification(p.Ctx))(p).Message))(p)
				part := must(e.Register(must(e.AllocHost(block))(p).Buffer()))(p)
				numbers := make([]int32, 1<<16)
				transfer := must(conn.Prepare(p.Ctx, part.Range(0, block), token.Range(0, block)))(p).StartRead(p.Ctx, numbers, numbers)
				time.Sleep(2 * time.Millisecond)
				p.OK(e.Close(p.Ctx))
				is(p, transfer.Wait(), p2p.ErrClosed)
			} else {
				p.OK(conn.Notify(p.Ctx, must(must(e.AllocHost(block))(p).Advertise(0, block, p2p.ReadOnly))(p).Bytes()))
				<-conn.Done()
				p.OK(e.Close(p.Ctx))
			}
		}
	})
}

func descriptors(t testing.TB) int { return len(must(os.ReadDir("/proc/self/fd"))(t)) }

func TestPeersAndTokensThatComeAndGoLeaveNothing(t *testing.T) {
	each(t, []world{apart, spanTCP, fakeIPC}, func(p *party) {
		local, kept := p.memory(1, p.usualKind(), 0, 64, 1), p.memory(0, shared, 0, 64, 2)
		lasting, metadata := p.advertise(kept.Region, p2p.ReadOnly), p.fromOwner(p.endpoint.Metadata())
		buffer := p.allocate(p.usualKind(), 64)
		p.meet()
		records, goroutines, files := p.endpoint.Records(), runtime.NumGoroutine(), descriptors(p)
		for range 30 {
			var region *p2p.Region
			if p.meet(); p.owns {
				region = must(p.endpoint.Register(buffer))(p)
			}
			if token := p.advertise(region, p2p.ReadOnly); p.owns {
				_ = must(must(p.endpoint.Accept(p.Ctx))(p).Recv(p.Ctx, tutti.Host([]byte{0})))(p)
				p.OK(region.Close(p.Ctx))
			} else {
				conn := must(p.endpoint.Connect(p.Ctx, metadata))(p)
				p.OK(errors.Join(p.conn.Read(p.Ctx, local.Range(0, 64), token.Range(0, 64)), conn.Read(p.Ctx, local.Range(0, 64), lasting.Range(0, 64))))
				p.OK(errors.Join(conn.Send(p.Ctx, tutti.Host([]byte{1})), conn.Close()))
				equal(p, "what the closed connection keeps", conn.Scratch(), 0)
			}
		}
		const slack = 8 // the other rank may be in this process
		ranktest.Eventually(p, "the return to the start", func() bool {
			return p.endpoint.Records() == records && runtime.NumGoroutine() < goroutines+slack && descriptors(p) < files+slack
		})
	})
}

// Both ranks transfer, cancel, revoke and close at random, and at last close their endpoints in mid-work.
func TestEveryCallEndsInAStormOfRevocationsAndCloses(t *testing.T) {
	t.Parallel()
	each(t, []world{together, apart, hostSocket, spanTCP, fakeIPC, fakeTCP}, func(p *party) {
		const nbytes, workers = 300_000, 4
		var all sync.WaitGroup
		for w := range workers {
			rng, readerRNG := rand.New(rand.NewPCG(uint64(w), uint64(p.Index()))), rand.New(rand.NewPCG(uint64(w), 2))
			source, sink := p.allocate(pick(rng, slice, p.usualKind()), nbytes), p.allocate(pick(rng, slice, p.usualKind()), nbytes)
			p.OK(tutti.Copy(source, tutti.Host(noise(9, nbytes))))
			all.Go(func() {
				for goOn := true; goOn; {
					goOn = p.offerBriefly(rng, source)
				}
			})
			all.Go(func() {
				for want, goOn := string(noise(9, nbytes)), true; goOn; {
					goOn = p.readOffered(readerRNG, sink, want)
				}
			})
		}
		time.Sleep(80 * time.Millisecond)
		equal(p, "the connection's end", p.conn.Err(), nil)
		p.meet()
		p.OK(p.endpoint.Close(p.Ctx))
		all.Wait()
	})
}

func briefly(rng *rand.Rand) time.Duration { return time.Duration(rng.IntN(2000)) * time.Microsecond }

func (p *party) offerBriefly(rng *rand.Rand, source tutti.Buffer) (goOn bool) {
	region, err := p.endpoint.Register(source)
	if err != nil {
		return false
	}
	token, err := region.Advertise(0, region.Len(), p2p.ReadOnly)
	if err == nil {
		err = p.conn.Notify(p.Ctx, token.Bytes())
	}
	if time.Sleep(briefly(rng)); err == nil && rng.IntN(2) == 0 {
		p.OK(p.endpoint.Revoke(p.Ctx, token))
	}
	p.OK(region.Close(p.Ctx))
	return err == nil
}

func (p *party) readOffered(rng *rand.Rand, sink tutti.Buffer, want string) (goOn bool) {
	n, err := p.endpoint.Notification(p.Ctx)
	if err != nil {
		return false
	}
	p.OK(tutti.Copy(sink, tutti.Host(make([]byte, len(want)))))
	region, err := p.endpoint.Register(sink)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(p.Ctx, 2*briefly(rng))
	defer cancel()
	transfer := p.conn.StartRead(ctx, region.Range(0, len(want)), must(p2p.ParseToken(n.Message))(p).Range(0, len(want)))
	time.Sleep(briefly(rng))
	p.OK(region.Close(p.Ctx))
	got := string(p.Bytes(sink))
	err = transfer.Wait()
	if _, refused := errors.AsType[*p2p.TokenError](err); refused {
		equal(p, "whether a refusal left the bytes alone", got == string(make([]byte, len(want))), true)
	} else if err == nil {
		equal(p, "whether all the bytes had come", got == want, true)
	}
	return true
}
