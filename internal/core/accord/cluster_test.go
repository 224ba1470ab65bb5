package accord

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gossip"
)

const (
	never     = 1000 * time.Hour
	latency   = 3 * time.Millisecond // the greatest
	heartbeat = 50 * time.Millisecond
)

// A cluster is a forum on a simulated network, harsher than the gossip: statements take their own
// time to each rank, and the last ones of a dying rank reach some ranks late or never. Forming a
// communicator can succeed on some ranks and fail on others. It needs the clock of package synctest.
type cluster struct {
	began time.Time
	ranks []*member
	cutAt time.Duration

	mu       sync.Mutex
	random   *rand.Rand
	arrivals map[string]int // by stage
}

type member struct {
	*cluster
	rank, side               int
	startAt, dieAt, giveUpAt time.Duration

	inbox   [][]delivery    // by sender, oldest first
	goneAt  []time.Duration // when this rank learns that of each
	holds   string
	outcome Outcome
	err     error
}

type delivery struct {
	at        time.Duration
	statement []byte
}

func newCluster(seed uint64, size int) *cluster {
	c := &cluster{began: time.Now(), random: rand.New(rand.NewPCG(seed, 0)), arrivals: map[string]int{}, cutAt: never}
	for rank := range size {
		m := &member{cluster: c, rank: rank, startAt: c.within(latency), dieAt: never, giveUpAt: never, inbox: make([][]delivery, size)}
		for range size {
			m.goneAt = append(m.goneAt, never)
		}
		c.ranks = append(c.ranks, m)
	}
	return c
}

func (c *cluster) now() time.Duration { return time.Since(c.began) }

func (c *cluster) within(d time.Duration) time.Duration {
	return time.Duration(c.random.Int64N(int64(d)))
}

func (m *member) cutFrom(other *member, at time.Duration) bool {
	return m.side != other.side && at >= m.cutAt
}

func (m *member) State(statement []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, to := range m.ranks {
		at := m.now()
		if to != m {
			at += m.within(latency)
		}
		if m.now() < m.dieAt && !m.cutFrom(to, at) && (at < m.dieAt || m.random.IntN(2) == 0) {
			to.inbox[m.rank] = append(to.inbox[m.rank], delivery{at, statement})
		}
	}
}

func (m *member) Survey() []gossip.Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := make([]gossip.Status, len(m.ranks))
	for rank, other := range m.ranks {
		for _, d := range m.inbox[rank] {
			if d.at <= m.now() {
				all[rank].Statement = d.statement
			}
		}
		if m.goneAt[rank] <= m.now() && !m.cutFrom(other, m.goneAt[rank]) {
			all[rank].Gone = true
		} else if m.cutFrom(other, m.now()-heartbeat) {
			all[rank].Gone, all[rank].Doubtful = true, true
		}
	}
	return all
}

func (m *member) form(ctx context.Context, members []int, attempt uint32) error {
	name := fmt.Sprint(members, attempt)
	m.mu.Lock()
	m.arrivals[name]++
	takes, fails := m.within(latency), m.random.IntN(6*len(members)) == 0
	m.mu.Unlock()
	for all := false; !all; {
		if time.Sleep(takes + time.Millisecond); ctx.Err() != nil {
			return &fault.TimeoutError{Rank: m.rank}
		}
		m.mu.Lock()
		all = m.arrivals[name] == len(members)
		m.mu.Unlock()
	}
	if fails {
		return &fault.PeerError{Cause: "seemed to die"}
	}
	m.holds = name
	return nil
}

var errDead = errors.New("dead")

// run has every rank take part in one agreement, and then say goodbye.
func (c *cluster) run() {
	var global []int
	for _, m := range c.ranks {
		global = append(global, m.rank)
		for _, to := range c.ranks {
			to.goneAt[m.rank] = m.dieAt + c.within(latency)
		}
	}
	var ranks sync.WaitGroup
	for _, m := range c.ranks {
		ranks.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), min(m.giveUpAt, time.Minute))
			defer cancel()
			time.Sleep(m.startAt)
			m.outcome, m.err = Reach(ctx, Task{
				Forum: m, Rank: m.rank, Global: global, Last: true, Form: m.form, Drop: func(bool) { m.holds = "" },
				Ended: func() error { return map[bool]error{true: errDead}[m.now() >= m.dieAt] },
			})
			c.mu.Lock()
			defer c.mu.Unlock()
			for _, to := range c.ranks {
				to.goneAt[m.rank] = min(to.goneAt[m.rank], c.now()+latency)
			}
		})
	}
	ranks.Wait()
}
