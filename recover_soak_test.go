package tutti_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/netnstest"
)

var (
	soakSeed  = flag.Uint64("soak.seed", 1, "the seed of the soak test")
	soakTimes = flag.Int("soak.times", 1, "multiplies the kills of the soak test")
)

// Each job has one rank that is never killed. It keeps the state alive, and would show any leak.
func TestRanksRecoverFromKillsAtRandomMoments(t *testing.T) {
	jobs := []struct {
		hosts              string
		size, kills, burst int // at most burst kills fall into one recovery
	}{{"%r", 5, 20, 2}, {"", 2, 20, 5}, {"", 3, 50, 5}, {"", 4, 60, 5}, {"", 6, 50, 5}}
	for i, job := range jobs {
		t.Run(fmt.Sprintf("%d-ranks-%d-hosts", job.size, choose(job.hosts == "", 1, job.size)), func(t *testing.T) {
			t.Parallel()
			kills := job.kills * *soakTimes
			if testing.Short() || race {
				kills /= 8
			}
			random := rand.New(rand.NewPCG(*soakSeed, uint64(i)))
			s, spared, moments := newSoak(t, job.size, nil, "TUTTI_HOST_ID="+job.hosts), i%job.size, map[string]int{}
			for burst := 0; kills > 0; kills-- {
				moment := []string{working, shrinking, growing, joining}[random.IntN(4)]
				if burst++; burst > job.burst {
					moment = working
				}
				if !s.await(moment) {
					moment, burst = working, 1
				}
				moments[moment]++
				// Sleep would round up to a millisecond, which is most of a shrink.
				pause := syscall.NsecToTimespec(random.Int64N(int64(4 * time.Millisecond)))
				_ = syscall.Nanosleep(&pause, nil)
				victim := (spared + 1 + random.IntN(job.size-1)) % job.size
				s.kill(victim)
				s.start(victim, "on")
			}
			s.finish()
			t.Log("measured: with seed", *soakSeed, "the kills came while ranks were", moments)
		})
	}
}

func TestOnlyOneSideOfACutGoesOnAndTheOtherCanBeReplaced(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for a heartbeat's timeout")
	}
	t.Parallel()
	network, hostOf, cutOff := netnstest.New(t, 3), []int{0, 1, 2, 1, 0}, []int{0, 4}
	s := newSoak(t, len(hostOf), func(rank int) []string { return network.Prefix(hostOf[rank]) },
		"TUTTI_JOB=", "TUTTI_MASTER="+network.Addr(0).String()+":29500", "TUTTI_SECRET=open sesame", "TUTTI_HEARTBEAT_TIMEOUT=3s")
	network.Cut(0)
	for _, rank := range cutOff {
		if !strings.Contains(s.awaitEnd(rank).output.String(), "cannot outvote") {
			t.Fatalf("rank %d did not end for the cut", rank)
		}
	}
	s.await("") // to the others, this is the same as a host that has lost power
	network.Heal()
	for _, rank := range cutOff {
		s.start(rank, "on")
	}
	s.finish()
}

func TestARankThatWasStoppedAndLeftBehindDoesNotGoOnAlone(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for a heartbeat's timeout")
	}
	t.Parallel()
	s := newSoak(t, 3, nil, "TUTTI_HOST_ID=%r", "TUTTI_HEARTBEAT_TIMEOUT=3s")
	stopped := s.ranks[0]
	must(0, stopped.Process.Signal(syscall.SIGSTOP))(t)
	defer stopped.Process.Signal(syscall.SIGCONT) //nolint:errcheck // it has ended, unless the test fails
	stopped.gone = true
	s.await("")
	must(0, stopped.Process.Signal(syscall.SIGCONT))(t)
	if !strings.Contains(s.awaitEnd(0).output.String(), "tutti: shrink: rank ") {
		t.Fatal("rank 0 did not fail to shrink")
	}
	s.start(0, "on")
	s.finish()
}

// BenchmarkRecovery times from a SIGKILL until the last survivor has a good result in the shrunken
// communicator. A second kill comes once a survivor has begun to shrink. The target is 200 ms.
func BenchmarkRecovery(b *testing.B) {
	for _, c := range []struct {
		size  int
		hosts string
	}{{4, ""}, {8, ""}, {16, ""}, {32, ""}, {8, "%r"}} {
		for deaths := 1; deaths <= 2; deaths++ {
			b.Run(fmt.Sprintf("ranks=%d/hosts=%d/deaths=%d", c.size, choose(c.hosts == "", 1, c.size), deaths), func(b *testing.B) {
				s := newSoak(b, c.size, nil, "TUTTI_HOST_ID="+c.hosts)
				var times []float64
				for round := 0; b.Loop(); round++ {
					victims, killed := []int{round % c.size, (round + 1) % c.size}[:deaths], time.Now().UnixNano()
					for i, victim := range victims {
						s.kill(victim)
						s.await(choose(i+1 < deaths, shrinking, ""))
					}
					var last int64
					for _, p := range s.ranks {
						last = max(last, p.latest.time)
					}
					times = append(times, float64(last-killed)/1e6)
					for _, victim := range victims {
						s.start(victim, "on")
					}
					s.await("")
				}
				s.finish()
				slices.Sort(times)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(times[len(times)/2], "median-ms")
				b.ReportMetric(times[len(times)-1], "worst-ms")
			})
		}
	}
}
