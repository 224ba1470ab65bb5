package transporttest

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

// The receiver never names a peer that Arrivals has not.
func testArrivals(t *testing.T, factory Factory) {
	const silent, each = 2, 3
	Each(NewWorld(t, factory, 5), func(rank int, r *Rank) {
		if rank == silent {
			return
		}
		if rank != 0 {
			for i := range each {
				r.Finish(r.Post(0, rank*each+i, i*eager))
			}
			return
		}
		var counts [5]int
		r.Await("all messages", nil, true, func() bool {
			peers := r.Arrivals([]int{-1})
			if peers[0] != -1 || slices.Contains(peers, silent) {
				r.stop("Arrivals turned [-1] into %v", peers)
			}
			for _, peer := range peers[1:] {
				if header, _ := r.Peek(peer); header != nil {
					if !slices.Contains(r.Arrivals(nil), peer) {
						r.stop("Arrivals omits rank %d, whose message has not been taken", peer)
					}
					r.Expect(peer, peer*each+counts[peer], counts[peer]*eager)
					counts[peer]++
				}
			}
			return counts == [5]int{0, each, 0, each, each}
		})
	})
}

// Sleep may return early now and then, but a caller must not find itself spinning.
func testSleepLasts(t *testing.T, factory Factory) {
	ranks := NewWorld(t, factory, 3)
	a, b := greet(ranks)
	lasts := func(when string, peers []int, anyPeer bool) {
		t.Helper()
		const limit = 5 * time.Millisecond
		for end := time.Now().Add(Patience / 6); time.Now().Before(end); {
			a.Progress()
			start := time.Now()
			if a.Sleep(peers, anyPeer, limit); time.Since(start) >= limit {
				return
			}
		}
		t.Errorf("%s, Sleep always returns early", when)
	}
	lasts("with nothing to do", []int{1}, true)
	a.Wake()
	lasts("after a Wake", nil, false)
	b.Finish(b.Post(0, 0, 10))
	lasts("with a message from a peer that was not named", nil, false)
	a.see(1, 0, 10)
	lasts("with a message that Peek has shown", []int{1}, true)
	a.Expect(1, 0, 10)
	b.Close(Patience)
	_ = a.AwaitBroken(1)
	lasts("with a broken link", []int{1}, true)
	a.Post(2, 0, huge)
	a.Abandon()
	lasts("after Abandon", []int{2}, true)
}

// Two goroutines pass a turn to and fro by Wake alone.
func testWake(t *testing.T, factory Factory) {
	ranks := NewWorld(t, factory, 2)
	var turn atomic.Int64
	Each(ranks, func(rank int, r *Rank) {
		for mine := int64(rank); mine < 600; mine += 2 {
			r.Await("a Wake", nil, false, func() bool { return turn.Load() == mine })
			turn.Add(1)
			ranks[1-rank].Wake()
		}
	})
	start := time.Now()
	ranks[0].Wake()
	ranks[0].Progress()
	if ranks[0].Sleep(nil, false, Patience); time.Since(start) >= Patience {
		t.Error("a Wake before Sleep did not count")
	}
	Together(ranks[0].Wake, func() { ranks[0].Close(0) }) // a late one is harmless
}
