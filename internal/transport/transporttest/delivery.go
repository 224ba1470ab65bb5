package transporttest

import (
	"math/rand/v2"
	"net"
	"runtime"
	"testing"

	"github.com/tutti/tutti/internal/transport"
)

func testSizes(t *testing.T, factory Factory) {
	var sizes []int
	for nbytes := range 130 {
		sizes = append(sizes, nbytes)
	}
	// A transport's own bytes shift its boundaries by some words.
	for power := 256; power <= 64<<10; power *= 2 {
		for _, near := range []int{power, power + 512} {
			for offset := -72; offset <= 8; offset += 8 {
				sizes = append(sizes, near+offset-1, near+offset, near+offset+1)
			}
		}
	}
	sizes = append(sizes, 1<<20-1, 1<<20, 1<<20+1, 5<<20+3)
	Each(NewWorld(t, factory, 2), func(rank int, r *Rank) {
		for seed, nbytes := range sizes {
			if rank == 0 {
				r.Finish(r.Post(1, seed, nbytes))
				r.Expect(1, -seed, 0)
			} else {
				r.Expect(0, seed, nbytes)
				r.Finish(r.Post(0, -seed, 0))
			}
		}
	})
}

// mixedSizes are mostly short, as a job's are.
func mixedSizes(seed uint64, count int) []int {
	random := rand.New(rand.NewPCG(seed, 0))
	sizes := make([]int, count)
	for i := range sizes {
		sizes[i] = random.IntN(1 << random.IntN(20))
	}
	return sizes
}

func (r *Rank) postAll(peer int, sizes []int) []*transport.Op {
	ops := make([]*transport.Op, len(sizes))
	for seed, nbytes := range sizes {
		ops[seed] = r.Post(peer, seed, nbytes)
	}
	return ops
}

// expectAll starts each receive as soon as it can, without waiting for the one before.
func (r *Rank) expectAll(peer int, sizes []int) {
	payloads, ops := make([][]byte, len(sizes)), make([]*transport.Op, len(sizes))
	for seed, nbytes := range sizes {
		r.see(peer, seed, nbytes) // peeking twice takes nothing
		payloads[seed], ops[seed] = r.accept(peer, seed, nbytes)
	}
	r.Finish(ops...)
	for seed, payload := range payloads {
		r.check(payload, seed)
	}
}

func testOrder(t *testing.T, factory Factory) {
	ranks, sizes := NewWorld(t, factory, 2), mixedSizes(1, 600)
	Together(
		func() { ranks[1].Finish(ranks[1].postAll(0, sizes)...) },
		func() { ranks[0].expectAll(1, sizes) },
	)
}

func testBothWays(t *testing.T, factory Factory) {
	sizes := [2][]int{append(mixedSizes(2, 100), huge), append([]int{huge}, mixedSizes(3, 100)...)}
	Each(NewWorld(t, factory, 2), func(rank int, r *Rank) {
		ops := r.postAll(1-rank, sizes[rank])
		r.expectAll(1-rank, sizes[1-rank])
		r.Finish(ops...)
	})
}

// Each rank leaves as soon as it can, so one's departure also races with the other's dial.
func testBothDial(t *testing.T, factory Factory) {
	for round := range 9 {
		Each(NewWorld(t, factory, 2), func(rank int, r *Rank) {
			defer r.Close(Patience)
			if round%3 != rank {
				r.Finish(r.Post(1-rank, round, 8))
			}
			if round%3 != 1-rank {
				r.Expect(1-rank, round, 8)
			}
		})
	}
}

func testManyPeers(t *testing.T, factory Factory) {
	const size = 9
	nbytes := func(from, to int) int { return (from*size + to) * 1001 }
	Each(NewWorld(t, factory, size), func(rank int, r *Rank) {
		var ops []*transport.Op
		for step := 1; step < size; step++ {
			to := (rank + step) % size
			ops = append(ops, r.Post(to, rank, nbytes(rank, to)))
		}
		for from := range size {
			if from != rank {
				r.Expect(from, from, nbytes(from, rank))
			}
		}
		r.Finish(ops...)
	})
}

func testIPv6(t *testing.T, factory Factory) {
	probe, err := net.Listen("tcp6", "[::1]:0")
	if err != nil {
		t.Skipf("there is no IPv6 loopback: %v", err)
	}
	_ = probe.Close()
	sizes := []int{0, 100, 1 << 20}
	Each(newWorldOn(t, factory, 2, loopback(t, "::1")), func(rank int, r *Rank) {
		ops := r.postAll(1-rank, sizes)
		r.expectAll(1-rank, sizes)
		r.Finish(ops...)
	})
}

func testLazy(t *testing.T, factory Factory) {
	cost := func(size int) (perRank, talking int) {
		before := countDescriptors(t)
		ranks := NewWorld(t, factory, size)
		for _, r := range ranks {
			r.poll(aWhile / 10)
			r.Arrivals(nil)
		}
		idle := countDescriptors(t)
		greet(ranks)
		return (idle - before) / size, countDescriptors(t) - idle
	}
	small, _ := cost(2)
	large, talking := cost(8)
	if large > small {
		t.Errorf("an idle rank has %d descriptors in a world of 8, and %d in a world of 2", large, small)
	}
	if talking == 0 {
		t.Error("the first message opened nothing, so its connection was there before")
	}
}

// Neither rank touches its lane while the other does.
func testEager(t *testing.T, factory Factory) {
	ranks, sizes := NewWorld(t, factory, 2), []int{eager, 0, 1000}
	for _, lane := range []int{0, transport.NumLanes - 1} {
		for from := range ranks {
			r := ranks[from].on(lane)
			r.Finish(r.postAll(1-from, sizes)...)
			ranks[1-from].on(lane).expectAll(from, sizes)
		}
	}
}

func testDonePayloadMayChange(t *testing.T, factory Factory) {
	a, b := greet(NewWorld(t, factory, 2))
	sizes := []int{8, eager, eager + 1, 256 << 10, 2 << 20}
	Together(func() {
		for seed, nbytes := range sizes {
			header, payload, op := headerOf(seed), payloadOf(seed, nbytes), new(transport.Op)
			a.Send(1, &header, payload, op)
			a.Finish(op)
			clear(payload)
		}
	}, func() {
		for seed, nbytes := range sizes {
			b.see(0, seed, nbytes)
			b.poll(aWhile / 3)
			b.Expect(0, seed, nbytes)
		}
	})
}

// A receiver that lags holds its sender up, rather than storing all that it is sent.
func testBacklog(t *testing.T, factory Factory) {
	a, b := greet(NewWorld(t, factory, 2))
	header, payload, ops := headerOf(0), payloadOf(0, eager), make([]transport.Op, huge/eager)
	for i := range ops {
		a.Send(1, &header, payload, &ops[i])
	}
	last := &ops[len(ops)-1]
	if Together(func() { a.poll(aWhile) }, func() { b.poll(aWhile) }); last.Done {
		t.Errorf("%d bytes were sent, and none received", huge)
	}
	Together(func() { a.Finish(last) }, func() {
		for range ops {
			_, op := b.accept(0, 0, eager)
			b.Finish(op)
		}
	})
}

func testLanes(t *testing.T, factory Factory) {
	ranks, sizes := NewWorld(t, factory, 2), mixedSizes(4, 50)
	exchange := func(lane int) {
		Each(ranks, func(rank int, r *Rank) {
			r = r.on(lane)
			ops := r.postAll(1-rank, sizes[lane:])
			r.expectAll(1-rank, sizes[lane:])
			r.Finish(ops...)
		})
	}
	var all []func()
	for lane := range transport.NumLanes {
		all = append(all, func() { exchange(lane) })
	}
	Together(all...)

	ranks[0].Post(1, 0, huge)
	ranks[1].see(0, 0, huge)
	exchange(1)
	ranks[0].Abandon()
	exchange(1)
}

func testNoAllocation(t *testing.T, factory Factory) {
	a, b := greet(NewWorld(t, factory, 2))
	var header transport.Header
	var sent, received transport.Op
	from, into, peers := make([]byte, 1<<20), make([]byte, 1<<20), make([]int, 0, 2)
	a.hold(from)
	b.hold(into)
	round := func() {
		for _, nbytes := range [...]int{8, 5000, eager, len(from)} {
			a.Send(1, &header, from[:nbytes], &sent)
			for taken := false; !taken || !sent.Done || !received.Done; runtime.Gosched() {
				if h, _ := b.Peek(0); h != nil {
					b.Receive(0, into[:nbytes], &received)
					taken = true
				}
				a.Progress()
				b.Progress()
				if a.Broken(1) != nil || b.Broken(0) != nil {
					t.Fatal(a.Broken(1), b.Broken(0))
				}
			}
			b.Sleep(b.Arrivals(peers), true, 1)
			b.Wake()
		}
	}
	for range 20 {
		round()
	}
	if n := testing.AllocsPerRun(50, round); n != 0 && !raceDetector {
		t.Errorf("a round of messages allocates %v times", n)
	}
}
