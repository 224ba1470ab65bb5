package tutti_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/transport/ucx"
)

var algorithms = []string{"auto", "ring", "doubling", "halving", "tree", "bruck", "pairwise", "direct"}

func (w world) by(algorithm string) world {
	return w.with(algorithm, func(w *world) { w.algorithm = algorithm })
}

func TestCollectivesAcrossHostsMatchTheReference(t *testing.T) {
	body := func(r *rank) {
		runRounds(r, 30/slowdown, 8<<10)
		runRounds(r, 3, 3<<20/slowdown/r.Size())
	}
	for i, algorithm := range algorithms {
		each(t, []world{spanGoroutines.by(algorithm)}, 3+i%5, body)
		each(t, []world{spanUneven.by(algorithm)}, 7-i%4, body)
	}
	// Several slices of a plan, and several rounds through the staging memory.
	long := func(r *rank) { runRounds(r, 6/min(slowdown, 2), 5<<20) }
	each(t, []world{spanProcesses}, 2, long)
	each(t, []world{spanPairs}, 3, long)
}

func TestSumsAcrossHostsHaveTheSameBitsOnAllRanksAndInAllRuns(t *testing.T) {
	const size, count = 6, 70_001
	input := func(rank int) []float32 {
		rng, values := rand.New(rand.NewPCG(uint64(rank), 0)), make([]float32, count)
		for i := range values {
			values[i] = float32(rng.NormFloat64())
		}
		return values
	}
	for _, algorithm := range algorithms[:5] {
		each(t, []world{spanGoroutines.by(algorithm), spanUneven.by(algorithm)}, size, func(r *rank) {
			first, again, all := make([]float32, count), input(r.index), make([]float32, size*count)
			r.ok(r.AllReduce(r.ctx, tutti.Host(first), tutti.Host(input(r.index)), tutti.Sum))
			r.ok(r.AllReduce(r.ctx, tutti.Host(again), tutti.Host(again), tutti.Sum))
			r.ok(r.AllGather(r.ctx, tutti.Host(all), tutti.Host(again)))
			exact, magnitude := make([]float64, count), make([]float64, count)
			for rank := range size {
				for i, v := range input(rank) {
					if exact[i], magnitude[i] = exact[i]+float64(v), magnitude[i]+math.Abs(float64(v)); all[rank*count+i] != first[i] {
						stop(r, "element %d is %v here and %v on rank %d", i, first[i], all[rank*count+i], rank)
					}
				}
			}
			for i, v := range first {
				if math.Abs(float64(v)-exact[i]) > size*magnitude[i]/(1<<24) {
					stop(r, "element %d is %v, want about %v", i, v, exact[i])
				}
			}
		})
	}
}

func TestAnAverageAcrossHostsDoesNotOverflowANarrowType(t *testing.T) {
	const largest = tutti.Float16(0x7bff)
	each(t, []world{spanGoroutines, spanUneven}, 4, func(r *rank) {
		b := place(r, largest)
		r.ok(r.AllReduce(r.ctx, b, b, tutti.Avg))
		holds(r, b, largest)
	})
}

// The odd rank's count gives it another plan, so that no message need reach a rank that expects one.
func TestAMismatchOfPlansIsFound(t *testing.T) {
	each(t, []world{spanGoroutines, spanUneven}, 12, func(r *rank) {
		b := zeros[float32](r, choose(r.index == 5, 1<<20, 1))
		equal(r, "Odd", failure[*tutti.MismatchError](r, r.AllReduce(r.ctx, b, b, tutti.Sum), "1048576 elements").Odd, []int{5})
	})
}

func TestRanksMustAgreeOnTheAlgorithm(t *testing.T) {
	id, errs := tutti.NewID(), make(chan error)
	for rank, algorithm := range []string{"ring", "tree"} {
		go func() {
			_, err := tutti.Join(t.Context(), tutti.WithID(id, rank, 2), tutti.WithHostID("%r"), tutti.WithAlgorithm(algorithm))
			errs <- err
		}()
	}
	for range 2 {
		failsWith[*tutti.JoinError](t, <-errs, "TUTTI_ALGORITHM")
	}
}

func countSockets(t testing.TB) (count int) {
	for _, entry := range must(os.ReadDir("/proc/self/fd"))(t) {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); strings.HasPrefix(target, "socket:") {
			count++
		}
	}
	return count
}

func TestConnectionsGrowWithTheLogarithmOfTheRanks(t *testing.T) {
	const size, log = 64, 6
	before := countSockets(t)
	spanGoroutines.run(t, size, func(r *rank) {
		one, all := zeros[int32](r, 1), zeros[int32](r, size)
		for _, root := range []int{0, 17} {
			r.ok(r.Group().AllReduce(one, one, tutti.Sum).Run(r.ctx))
			r.ok(r.Broadcast(r.ctx, all, all, root))
			r.ok(r.Gather(r.ctx, all, one, root))
			r.ok(r.AllGather(r.ctx, all, one))
			r.ok(r.ReduceScatter(r.ctx, one, all, tutti.Sum))
		}
		// The gossip has twice the logarithm, and the plans together three times.
		if each := (countSockets(r) - before) / size; each > 5*log+3 {
			stop(r, "a rank has %d sockets", each)
		}
		r.ok(r.Barrier(r.ctx))
	})
}

// overUCX returns the option for it, or skips the test.
func overUCX(t *testing.T, transports string) tutti.Option {
	if err := ucx.Load(os.Getenv("TUTTI_UCX_LIBRARY")); err != nil && os.Getenv("REQUIRE_CLUSTER") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("needs UCX:", err)
	}
	t.Setenv("UCX_TLS", transports)
	t.Setenv("UCX_NET_DEVICES", "lo")
	return tutti.WithTransport("ucx")
}

func TestCollectivesOverUCX(t *testing.T) {
	for _, transports := range []string{"tcp", "sm"} {
		t.Run(transports, func(t *testing.T) {
			each(t, []world{spanProcesses, spanPairs}, 3, func(r *rank) {
				runRounds(r, 12, 8<<10)
				runRounds(r, 3, 2<<20)
				child := must(r.Split(r.ctx, 0, -r.index))(r)
				b := zeros[int8](r, 1<<20+r.index/2)
				failsWith[*tutti.MismatchError](r, child.AllReduce(r.ctx, b, b, tutti.Sum), "rank 2 gave")
				r.ok(child.Close())
			}, overUCX(t, transports))
		})
	}
}

// A registration that outlived its memory would send, or fill, the pages that an earlier call used.
func TestUCXGathersIntoMemoryThatIsFreedBetweenCalls(t *testing.T) {
	const nbytes = 213_942_272
	if testing.Short() || race {
		t.Skip("moves a gigabyte")
	}
	each(t, []world{spanProcesses}, 2, func(r *rank) {
		addresses := map[string]bool{}
		for call := range 3 {
			all := must(unix.Mmap(-1, 0, nbytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))(r)
			addresses[fmt.Sprintf("%p", all)] = true
			page := func(rank int) []byte { return bytes.Repeat([]byte{byte(1 + 2*call + rank)}, 4096) }
			mine := all[r.index*nbytes/2:][:nbytes/2]
			for at := 0; at < len(mine); at += copy(mine[at:], page(r.index)) { //nolint:revive // the copy is the work
			}
			r.ok(r.AllGather(r.ctx, tutti.Host(all), tutti.Host(mine)))
			for rank := range 2 {
				equal(r, "the right bytes", bytes.Count(all[rank*nbytes/2:][:nbytes/2], page(rank)[:1]), nbytes/2)
			}
			r.ok(unix.Munmap(all))
		}
		equal(r, "whether an address was reused", len(addresses) < 3, true)
	}, overUCX(t, "tcp"))
}

func TestShortSendsThatAreReceivedNeverWait(t *testing.T) {
	each(t, []world{spanGoroutines}, 2, func(r *rank) {
		for b, i := zeros[int8](r, 32<<10), 0; i < 40; i++ {
			if r.index == 0 {
				r.ok(r.Send(r.ctx, b, 1, 0))
			}
			if r.ok(r.Barrier(r.ctx)); r.index == 1 {
				r.ok(r.Recv(r.ctx, b, 0, 0))
			}
		}
	})
}

func TestAReceiveFromAnyRankGetsTheLastWordsOfAll(t *testing.T) {
	each(t, []world{spanGoroutines, spanUneven}, 6, func(r *rank) {
		b := zeros[int8](r, 1)
		if r.index > 0 {
			r.ok(r.Send(r.ctx, b, 0, 0))
			return
		}
		time.Sleep(200 * time.Millisecond)
		for range 5 {
			must(r.RecvAny(r.ctx, b, 0))(r)
		}
		_, err := r.RecvAny(r.ctx, b, 0)
		failsWith[*tutti.PeerError](r, err, "closed the communicator")
	})
}

// One goroutine drives all transfers, and must not sleep while another's has more to send.
func TestALongSendAdvancesWhileAnotherGoroutineWaits(t *testing.T) {
	each(t, []world{spanGoroutines}, 2, func(r *rank) {
		long, answer := zeros[int8](r, 128<<20/slowdown), zeros[int8](r, 1)
		if r.index == 1 {
			r.ok(r.Recv(r.ctx, long, 0, 0))
			r.ok(r.Send(r.ctx, answer, 0, 1))
			return
		}
		ctx, cancel := context.WithTimeout(r.ctx, 30*time.Second) // a nap for each piece would take longer
		defer cancel()
		waiting := r.Group().Recv(answer, 1, 1).Start(ctx)
		time.Sleep(600 * time.Millisecond)
		r.ok(r.Send(ctx, long, 1, 0))
		r.ok(waiting.Wait())
	})
}
