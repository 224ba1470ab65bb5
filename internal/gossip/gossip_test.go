package gossip

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tutti/tutti/internal/transport/gate"
)

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		child()
	}
	_ = flag.Set("test.parallel", "32") // the slow tests mostly wait
	goleak.VerifyTestMain(m)
}

// noAlarm checks that nobody has heard of anything but closes and the given events.
func (c *cluster) noAlarm(allowed ...string) {
	c.t.Helper()
	for rank, m := range c.ranks {
		for _, event := range m.events() {
			if !strings.Contains(event, " closed ") && !slices.Contains(allowed, event) {
				c.t.Errorf("rank %d heard %q", rank, event)
			}
		}
	}
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestOverlayShape(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		size, hosts := 2+random.IntN(70), 2+random.IntN(6)
		hostOf, ranksOn := make([]int, size), map[int]int{}
		for rank := range hostOf {
			hostOf[rank] = random.IntN(hosts)
			ranksOn[hostOf[rank]]++
		}
		neighbours := make([][]int, size)
		for rank := range size {
			callees, callers := newRing(hostOf, rank).neighbours()
			neighbours[rank] = slices.Concat(callees, callers)
			for _, callee := range callees {
				if back, expected := newRing(hostOf, callee).neighbours(); slices.Contains(back, rank) || !slices.Contains(expected, rank) {
					t.Fatalf("seed %d: ranks %d and %d disagree on who dials", seed, rank, callee)
				}
			}
			if len(neighbours[rank]) > 2*(bits.Len(uint(size))-1) {
				t.Fatalf("seed %d: %d neighbours among %d ranks", seed, len(neighbours[rank]), size)
			}
			if 2*ranksOn[hostOf[rank]] <= size && !slices.ContainsFunc(neighbours[rank], func(r int) bool { return hostOf[r] != hostOf[rank] }) {
				t.Fatalf("seed %d: rank %d has no neighbour on another host", seed, rank)
			}
		}
		for lost := range hosts {
			reached := map[int]bool{}
			var visit func(int)
			visit = func(rank int) {
				if rank >= 0 && hostOf[rank] != lost && !reached[rank] {
					reached[rank] = true
					for _, next := range neighbours[rank] {
						visit(next)
					}
				}
			}
			visit(slices.IndexFunc(hostOf, func(host int) bool { return host != lost }))
			if len(reached) != size-ranksOn[lost] {
				t.Fatalf("seed %d: the loss of host %d cuts the rest apart", seed, lost)
			}
		}
	}
}

func TestEveryRankHearsOfADeath(t *testing.T) {
	t.Parallel()
	for _, size := range []int{2, 3, 12} {
		for _, unread := range []bool{false, true} {
			t.Run(fmt.Sprintf("%d ranks, reset %v", size, unread), func(t *testing.T) {
				t.Parallel()
				c := started(t, size, 0)
				c.ranks[1].crash(unread)
				c.allHear("1 died ")
				c.noAlarm("1 died ")
			})
		}
	}
}

func TestDeathAfterAllNeighboursHaveClosed(t *testing.T) {
	c := started(t, 32, 0)
	for _, rank := range slices.Concat(c.ranks[5].Neighbours(), c.ranks[20].Neighbours()) {
		if rank != 5 && rank != 20 {
			c.ranks[rank].leave(Closed)
		}
	}
	c.settle()
	c.ranks[5].crash(false)
	c.allHear("5 died ")
	c.noAlarm("5 died ")
}

func TestReportedDeathOfARankWhoseSocketsLive(t *testing.T) {
	t.Parallel()
	c := started(t, 10, 0)
	dead := c.ranks[6]
	dead.mu.Lock() // it reads nothing more
	defer dead.leave(Closed)
	defer dead.mu.Unlock()
	dead.stopped.Store(true)
	defer dead.stopped.Store(false)
	c.ranks[7].ReportDeath(6)
	c.ranks[7].leave(Closed) // which leaves the inquiry to the other judge
	c.allHear("6 died ")
}

func TestExitAfterAGoodbyeIsNoDeath(t *testing.T) {
	t.Parallel()
	c := started(t, 8, 0)
	c.ranks[0].leave(Closed)
	c.ranks[3].ReportDeath(0) // not a neighbour
	c.hears(c.ranks[3], "0 closed bye")
	time.Sleep(4 * suspicionTime)
	c.noAlarm()
}

func TestCloseReachesNeighboursAndWatchers(t *testing.T) {
	c := started(t, 32, 0)
	neighbours := c.ranks[0].Neighbours()
	if _, err := c.ranks[11].Ask(within(t, longWait), 0, nil); err != nil {
		t.Fatal(err)
	}
	c.ranks[0].leave(Closed)
	for _, rank := range append(neighbours, 11) {
		c.hears(c.ranks[rank], "0 closed bye")
	}
	c.ranks[21].Watch(0) // too late: it is refused, and gets the last words from others
	c.hears(c.ranks[21], "0 closed bye")
	c.noAlarm()
}

func TestRankThatLeavesUnseenCountsAsClosed(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 12, longWait)
	c.ranks[4].leave(Closed)
	c.each((*member).start)
	c.allHear("4 closed ")
	c.noAlarm()
	c.ranks[5].ReportDeath(4)
	c.allHear("4 died ")
}

func TestClosingAtAnyMomentRaisesNoAlarm(t *testing.T) {
	var clusters []*cluster
	for seed := range uint64(9) {
		c := newCluster(t, 2+int(seed)*2, longWait)
		stayer := c.ranks[0]
		c.each(func(m *member) {
			random := rand.New(rand.NewPCG(seed, uint64(m.cfg.Rank)))
			m.start()
			m.Watch(random.IntN(len(c.ranks)))
			if m != stayer {
				time.Sleep(time.Duration(random.IntN(3)*random.IntN(5000)) * time.Microsecond)
				m.leave(Closed)
			}
		})
		clusters = append(clusters, c)
	}
	for _, c := range clusters {
		stayer := c.ranks[0]
		c.until(stayer, "all to close", func() bool { return len(stayer.events()) >= len(c.ranks)-1 })
		c.noAlarm()
	}
}

func TestAnnouncementPrecedesTheGoodbye(t *testing.T) {
	for _, size := range []int{2, 24} {
		c := newCluster(t, size, 0)
		c.each(func(m *member) {
			if m.start(); m.cfg.Rank == 1 { // before it has a link
				m.Announce([]byte("boom"))
				m.leave(Aborted)
			}
		})
		c.allHear("1 aborted bye")
		for _, m := range c.running() {
			if events := m.events(); events[0] != "failure boom" {
				t.Errorf("rank %d heard %q", m.cfg.Rank, events)
			}
		}
	}
}

func TestAnnouncementOutlivesClosingNeighbours(t *testing.T) {
	for range 5 {
		c := started(t, 16, 0)
		c.ranks[0].Announce([]byte("boom"))
		c.each(func(m *member) {
			if m.cfg.Rank != 11 {
				m.leave(Closed)
			}
		})
		c.allHear("failure boom")
		c.noAlarm("failure boom")
	}
}

func TestAnnouncementSurvivesAnImmediateExit(t *testing.T) {
	for range 10 {
		c := started(t, 2, 0)
		m := c.ranks[0]
		m.gate.Close()
		m.Announce([]byte("boom"))
		m.crash(false)
		c.allHear("failure boom")
	}
}

func TestTreesReachEveryRankAtOnce(t *testing.T) {
	for _, size := range []int{2, 3, 7, 16, 23} {
		c := started(t, size, 0)
		m := c.ranks[1]
		for _, k := range []kind{kindAskAhead, kindAskBehind} {
			m.mu.Lock()
			a := m.newAsk(k, nil, 0, size)
			a.question.by = size - 1
			m.passOn(a.question, nil)
			m.await(within(t, longWait), a, nil)
			if len(a.awaited) > 0 {
				t.Errorf("among %d ranks, tree %d missed %v", size, k, a.awaited)
			}
			m.mu.Unlock()
		}
	}
}

func TestEachRankHearsOneReport(t *testing.T) {
	c := started(t, 9, 0)
	c.each(func(m *member) { m.Announce([]byte("boom")) })
	c.ranks[0].leave(Aborted)
	c.allHear("0 aborted bye")
	for _, m := range c.running() {
		if events := m.events(); len(events) != 2 || events[0] != "failure boom" {
			t.Errorf("rank %d heard %q", m.cfg.Rank, events)
		}
	}
}

func TestResetLinkIsNoDeath(t *testing.T) {
	c := started(t, 2, 0)
	m := c.ranks[0]
	m.mu.Lock()
	reset(m.peers[1].links[0].conn)
	m.mu.Unlock()
	if _, err := m.Ask(within(t, longWait), 1, nil); err != nil {
		t.Fatal(err)
	}
	c.settle()
	c.noAlarm()
}

func TestAsk(t *testing.T) {
	c := newCluster(t, 12, 0)
	c.each(func(m *member) { // all at once, so that dials cross
		m.start()
		for rank := range c.ranks {
			if got, err := m.Ask(within(t, longWait), rank, []byte("hi")); err != nil || string(got) != fmt.Sprint("hi ", rank) {
				t.Errorf("rank %d answered %q, %v", rank, got, err)
			}
		}
	})
	c.settle()
	m := c.ranks[0]
	if got, err := m.Ask(within(t, longWait), 1, make([]byte, 2*MaxBytes)); len(got) != MaxBytes || err != nil {
		t.Errorf("a long question got %d bytes, %v", len(got), err)
	}
	c.ranks[2].mu.Lock()
	_, err := m.Ask(within(t, 20*time.Millisecond), 2, nil)
	c.ranks[2].mu.Unlock()
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("asking a paused rank: %v", err)
	}
	c.ranks[5].leave(Closed)
	if _, err := m.Ask(within(t, longWait), 5, nil); !errors.Is(err, ErrLeft) {
		t.Errorf("asking a closed rank: %v", err)
	}
	c.noAlarm()
	m.leave(Closed)
	if _, err := m.Ask(within(t, longWait), 1, nil); !errors.Is(err, ErrClosed) {
		t.Errorf("asking after Close: %v", err)
	}
}

func TestAskAll(t *testing.T) {
	for _, size := range []int{10, fewRanks + 7} {
		t.Run(fmt.Sprint(size), func(t *testing.T) { testAskAll(t, size) })
	}
}

func testAskAll(t *testing.T, size int) {
	t.Parallel()
	c := newCluster(t, size, 0)
	check := func(m *member, absent ...int) {
		ctx := within(t, longWait)
		for rank, got := range m.AskAll(ctx, []byte("hi")) {
			if want := fmt.Sprint("hi ", rank); slices.Contains(absent, rank) != (got == nil) || got != nil && string(got) != want {
				t.Errorf("rank %d got %q from rank %d", m.cfg.Rank, got, rank)
			}
		}
		if ctx.Err() != nil {
			t.Errorf("rank %d waited for ranks that have left", m.cfg.Rank)
		}
	}
	c.each(func(m *member) { m.start(); check(m) })
	c.settle()
	for _, m := range c.ranks {
		if ranks, _ := m.linked(); !slices.Equal(ranks, m.Neighbours()) {
			t.Errorf("rank %d has links to %v, and the neighbours %v", m.cfg.Rank, ranks, m.Neighbours())
		}
	}
	if got := c.ranks[0].AskAll(within(t, longWait), nil); got[0] == nil || got[9] == nil {
		t.Error("an empty answer looks like none")
	}
	c.ranks[7].leave(Closed)
	check(c.ranks[0], 7)
	c.ranks[1].mu.Lock()
	defer c.ranks[1].mu.Unlock()
	for patience := 250 * time.Millisecond; ; patience *= 2 { // until it is enough for the others
		answers := c.ranks[0].AskAll(within(t, patience), nil)
		if answers[1] != nil || patience > longWait {
			t.Fatalf("with rank 1 paused, got %q", answers)
		}
		if len(slices.DeleteFunc(answers, func(answer []byte) bool { return answer == nil })) == size-2 {
			break
		}
	}
}

func TestCloseDoesNotWaitForAPausedPeer(t *testing.T) {
	t.Parallel()
	c := started(t, 2, 0)
	c.ranks[1].mu.Lock()
	c.ranks[0].Announce([]byte("boom"))
	c.ranks[0].leave(Closed)
	c.ranks[1].mu.Unlock()
	c.allHear("0 closed bye")
	c.noAlarm("failure boom")
}

func TestWrongAddressIsReportedWithTheDialError(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"silent", "refusing"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 6, hostTimeout)
			decoy, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			closeDecoy := sync.OnceFunc(func() { _ = decoy.Close() })
			defer closeDecoy()
			if name == "refusing" {
				closeDecoy()
			}
			wrong := netip.MustParseAddrPort(decoy.Addr().String())
			c.ranks[2].addresses[3] = wrong
			c.each((*member).start)
			for _, m := range c.ranks {
				c.hears(m, map[bool]string{false: "unreachable [3]", true: "unreachable [2]"}[m.cfg.Rank == 3])
				if want := fmt.Sprintf("rank 3 at %v from interface lo", wrong); !strings.Contains(fmt.Sprint(m.cause), want) {
					t.Errorf("rank %d was given the cause %v", m.cfg.Rank, m.cause)
				}
			}
			if dial := (*gate.DialError)(nil); name == "silent" && !errors.As(c.ranks[2].cause, &dial) {
				t.Errorf("the dialler's cause is a %T", c.ranks[2].cause)
			}
			if _, err := c.ranks[0].Ask(within(t, longWait), 3, nil); !errors.Is(err, ErrUnreachable) {
				t.Errorf("asking an unreachable rank: %v", err)
			}
		})
	}
}

func BenchmarkLifeOf256Ranks(b *testing.B) {
	phases := map[string]time.Duration{}
	for b.Loop() {
		timed := func(name string, f func()) {
			start := time.Now()
			f()
			phases[name] += time.Since(start)
		}
		var c *cluster
		timed("start", func() { c = started(b, 256, 30*time.Second) })
		timed("ask", func() { c.ranks[0].AskAll(b.Context(), []byte("hi")) })
		timed("all-ask", func() { c.each(func(m *member) { m.AskAll(b.Context(), []byte("hi")) }) })
		timed("death", func() { c.ranks[9].crash(false); c.allHear("9 died ") })
		timed("close", func() { c.each(func(m *member) { m.leave(Closed) }) })
		c.noAlarm("9 died ")
	}
	for name, total := range phases {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), name+"-ms")
	}
}
