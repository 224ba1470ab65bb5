package accord

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tutti/tutti/internal/fault"
)

var seeds = flag.Uint64("seeds", 200, "how many clusters each test simulates")

// busy is about how long an agreement takes with a few setbacks.
const busy = 8 * latency

func simulate(t *testing.T, test func(t *testing.T, c *cluster)) {
	count := *seeds
	if testing.Short() {
		count /= 10
	}
	for seed := range count {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(seed, 2+int(seed%5))
			defer func() {
				for _, m := range c.ranks {
					if t.Failed() {
						t.Logf("seed %d: rank %d on side %d dies at %v, and ends with %d %q: %v", seed, m.rank, m.side, m.dieAt, m.outcome, m.holds, m.err)
					}
				}
			}()
			test(t, c)
		})
	}
}

func (c *cluster) doom() (survivors []*member) {
	for _, m := range c.ranks {
		if c.random.IntN(3) == 0 {
			m.dieAt = c.within(busy)
		} else {
			survivors = append(survivors, m)
		}
	}
	return survivors
}

func TestSurvivorsCommitToOneCommunicatorWhoeverDies(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		survivors := c.doom()
		c.run()
		for _, m := range survivors {
			if members, _, _ := strings.Cut(m.holds, "]"); m.outcome != Committed || m.holds != survivors[0].holds || !strings.Contains(members, fmt.Sprint(m.rank)) {
				t.Fatalf("rank %d is not with the others", m.rank)
			}
		}
	})
}

func TestIfOneGivesUpAllDoOrNone(t *testing.T) {
	outcomes := map[Outcome]int{}
	simulate(t, func(t *testing.T, c *cluster) {
		survivors := c.doom()
		c.ranks[c.random.IntN(len(c.ranks))].giveUpAt = c.within(busy)
		c.run()
		for _, m := range survivors {
			outcomes[m.outcome]++
			if m.outcome != survivors[0].outcome || m.holds != survivors[0].holds || (m.holds != "") != (m.outcome == Committed) || c.now() > time.Second {
				t.Fatalf("rank %d differs from the others after %v", m.rank, c.now())
			}
		}
	})
	if outcomes[Committed] == 0 || outcomes[Quit] == 0 || outcomes[Stranded] > 0 {
		t.Errorf("the outcomes were %v", outcomes)
	}
}

func TestOnlyTheLargerSideOfACutGoesOn(t *testing.T) {
	stranded := 0
	simulate(t, func(t *testing.T, c *cluster) {
		c.cutAt = c.within(busy)
		var sizes [2]int
		var everyone []int
		for _, m := range c.ranks {
			m.side = c.random.IntN(2)
			sizes[m.side]++
			everyone = append(everyone, m.rank)
		}
		c.run()
		var winners []*member
		for _, m := range c.ranks {
			own, other := sizes[m.side], sizes[1-m.side]
			switch peer, _ := errors.AsType[*fault.PeerError](m.err); {
			case own > other || own == other && m.side == c.ranks[0].side:
				if winners = append(winners, m); m.outcome != Committed || m.holds != winners[0].holds {
					t.Fatalf("rank %d is not with its side", m.rank)
				}
			case m.outcome == Stranded && peer != nil && len(peer.Unreachable) > 0:
				stranded++
			case !strings.HasPrefix(m.holds, fmt.Sprint(everyone)): // in which it can do nothing without the other side
				t.Fatalf("rank %d goes on with the smaller side", m.rank)
			}
		}
	})
	if stranded == 0 {
		t.Error("no cut came in time")
	}
}

func boards(size int, gone func(int) bool) (all []*Board) {
	mem := make([]byte, BoardBytes(size))
	for rank := range size {
		all = append(all, NewBoard(mem, rank, size, gone))
	}
	return all
}

func TestARankThatStopsAtTheLastMomentNeverGoesOnAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, next := boards(2, func(int) bool { return false }), boards(2, func(int) bool { return false })
		task := func(forum Forum, rank int, takes time.Duration) Task {
			return Task{
				Forum: forum, Rank: rank, Global: []int{0, 1}, Last: true, Ended: func() error { return nil },
				Form: func(context.Context, []int, uint32) error { time.Sleep(takes); return nil },
				Drop: func(disown bool) {
					if disown {
						Disown(next[rank])
					}
				},
			}
		}
		var stopped sync.WaitGroup
		stopped.Go(func() {
			if outcome, err := Reach(t.Context(), task(old[1], 1, time.Hour)); outcome != Quit {
				t.Errorf("the rank that was stopped got %d, %v", outcome, err)
			}
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		outcome, err := Reach(ctx, task(old[0], 0, 0))
		if outcome != Stranded || !strings.Contains(fmt.Sprint(err), "waiting for rank 1") || time.Since(began) > 2*time.Second+grace {
			t.Errorf("got %d, %v after %v", outcome, err, time.Since(began))
		}
		// Had it committed just then, this is what its next agreement would say.
		if outcome, err := Reach(t.Context(), task(next[1], 1, 0)); outcome != Stranded || !strings.Contains(fmt.Sprint(err), "never took up") {
			t.Errorf("in the disowned communicator, got %d, %v", outcome, err)
		}
		stopped.Wait()
	})
}

func TestANewcomerNeedsTheWordOfEverySurvivor(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	gone := -1
	forum := boards(3, func(rank int) bool { return rank == gone })
	expect := func(want string) {
		t.Helper()
		if got := fmt.Sprint(AwaitAdmission(ended, forum[2], []int{0, 1})); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	Admit(forum[0])
	expect("false [1]")
	Disown(forum[1])
	gone = 1
	expect("false []")
	Admit(forum[1])
	expect("true []")
}

func TestTheBoardHoldsTheLongestStatement(t *testing.T) {
	forum := boards(2, func(int) bool { return false })
	longest := decode(nil)
	longest.members.SetBit(longest.members, 1023, 1)
	longest.failure = bytes.Repeat([]byte{'x'}, fault.MaxEncoded)
	for _, encoded := range [][]byte{longest.encode(), {1}, longest.encode()} {
		if forum[1].State(encoded); !bytes.Equal(forum[0].Survey()[1].Statement, encoded) {
			t.Fatalf("a statement of %d bytes was changed", len(encoded))
		}
	}
	if got := decode(longest.encode()); !got.equal(longest.stage) || len(got.failure) != fault.MaxEncoded {
		t.Errorf("got the ranks %v and %d bytes", got.ranks(), len(got.failure))
	}
}
