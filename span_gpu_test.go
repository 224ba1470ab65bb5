package tutti_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/unwrap"
)

// In these worlds ranks 0, 2 and 3 share a host, and rank 1 has another.
var (
	fakeSpanProcesses  = fakeProcesses.with("span", onTwoHosts)
	fakeSpanGoroutines = fakeGoroutines.with("span", onTwoHosts)
	cardSpanProcesses  = cardProcesses.with("span", onTwoHosts)
	cardSpanGoroutines = cardGoroutines.with("span", onTwoHosts)

	spanEngineWorlds = []world{fakeSpanProcesses, cardSpanProcesses}
	spanGPUWorlds    = []world{fakeSpanProcesses, fakeSpanGoroutines, cardSpanProcesses, cardSpanGoroutines}
)

func onTwoHosts(w *world) { w.hosts = []int{0, 1, 0, 0, 1} }

func onPools(w *world) { w.memory = []memoryKind{pooled, virtual} }

func shuffling(cfg cudafake.Config) func(*world) {
	return func(w *world) { cfg.Shuffle = 1; *w.fake = cfg }
}

func TestGPUCollectivesAcrossHostsMatchTheReference(t *testing.T) {
	body := func(r *rank) {
		if r.world.card {
			runRounds(r, 12, 16<<10)
			runRounds(r, 3, 7<<20)
			runStreamRounds(r, 12, 256<<10)
			return
		}
		runRounds(r, 3, 32<<10)
		runStreamRounds(r, 6, 32<<10)
	}
	kinds := func(w *world) { w.memory = []memoryKind{virtual, pooled, legacy, sealed} }
	each(t, append(slices.Clone(spanGPUWorlds),
		fakeMixed.with("span", onTwoHosts),
		fakeSpanProcesses.with("alone", func(w *world) { w.hosts = eachAlone }),
		fakeSpanProcesses.with("2gpus", shuffling(cudafake.Config{GPUs: 2, PeerAccess: true})).with("kinds", kinds),
		fakeSpanProcesses.with("3gpus-nopeer", shuffling(cudafake.Config{GPUs: 3})),
		cardSpanGoroutines.with("peer", func(w *world) { w.layout = "peer" }),
		cardSpanGoroutines.with("nopeer", func(w *world) { w.layout = "host" }),
		cardSpanProcesses.with("kinds", kinds),
	), 5, body)
}

// Buffers take more rounds than the staging memory has parts, and more pieces than a pad has halves.
func TestLongGPUBuffersAcrossHosts(t *testing.T) {
	each(t, append(slices.Clone(spanEngineWorlds), fakeSpanProcesses.with("staged", onPools)), 3, func(r *rank) {
		c, outcome := r.view()
		values := letter{count: 9<<20/4 + 5, first: r.index}.values()
		mine, passed := place(r, values...), zeros[int32](r, len(values))
		r.ok(c.Group().Send(mine, (r.index+1)%3, 0).Recv(passed, (r.index+2)%3, 0).Run(r.ctx))
		r.ok(outcome(c.AllReduce(r.ctx, mine, mine, tutti.Sum)))
		gotPassed, gotSum := contents[int32](r, passed), contents[int32](r, mine)
		for i := range values {
			if gotPassed[i] != int32(i+(r.index+2)%3) || gotSum[i] != int32(3*i+3) {
				stop(r, "element %d was passed as %d and summed to %d", i, gotPassed[i], gotSum[i])
			}
		}
	})
}

// A host's ranks have more blocks than one packet to the engine has room for.
func TestManyGPUBlocksAcrossHosts(t *testing.T) {
	const size = 64
	fakeSpanGoroutines.run(t, size, func(r *rank) {
		ones, want := slices.Repeat([]int{1}, size), make([]int32, size)
		src, dst := place(r, letter{count: size, first: size * r.index}.values()...), zeros[int32](r, size)
		r.ok(r.AllToAllV(r.ctx, must(dst.Split(ones...))(r), must(src.Split(ones...))(r)))
		for from := range want {
			want[from] = int32(size*from + r.index)
		}
		holds(r, dst, want...)
	})
}

// The graph's two calls are on branches that each rank reaches in an order of its own.
func TestGraphsReplayAcrossHosts(t *testing.T) {
	each(t, []world{fakeSpanProcesses.with("shuffled", shuffling(cudafake.Config{})), cardSpanProcesses}, 3, func(r *rank) {
		s, branch, from := r.stream(), r.stream(), int32((r.index+2)%3)
		input, passed := zeros[int32](r, 1), zeros[int32](r, 1)
		sum, most := zeros[int32](r, 1), zeros[int32](r, 1)
		r.lateCopyKernel()
		graph := must(s.Capture(func() error {
			r.ok(branch.After(s))
			r.lateCopy(s, sum, input, time.Duration(r.index)*3*time.Millisecond)
			r.lateCopy(branch, most, input, time.Duration(2-r.index)*3*time.Millisecond)
			r.ok(r.On(s).AllReduce(r.ctx, sum, sum, tutti.Sum))
			r.ok(r.On(branch).AllReduce(r.ctx, most, most, tutti.Max))
			r.ok(s.After(branch))
			return r.On(s).Group().Send(input, (r.index+1)%3, 0).Recv(passed, int(from), 0).Run(r.ctx)
		}))(r)
		for step := range int32(4) {
			r.ok(s.Copy(input, tutti.Host([]int32{10*step + int32(r.index)})))
			r.ok(errors.Join(graph.Launch(r.ctx, s), graph.Launch(r.ctx, s)))
			r.ok(r.settle(s, r.On(s).AllReduce(r.ctx, sum, sum, tutti.Sum)))
			holds(r, sum, 3*(30*step+3))
			holds(r, most, 10*step+2)
			holds(r, passed, 10*step+from)
		}
		r.ok(graph.Close())
	})
}

// Each rank has both calls on their way at once, and its streams reach them in an order of its own.
func TestCallsOnTwoStreamsKeepOneOrderAcrossHosts(t *testing.T) {
	each(t, []world{fakeSpanProcesses.with("shuffled", shuffling(cudafake.Config{}))}, 3, func(r *rank) {
		r.lateCopyKernel()
		streams, one := []*tutti.Stream{r.stream(), r.stream()}, place[int32](r, 1)
		sums := []tutti.Buffer{zeros[int32](r, 1), zeros[int32](r, 1)}
		for i, s := range streams {
			r.lateCopy(s, sums[i], one, time.Duration((r.index+i)%2)*20*time.Millisecond)
			r.ok(r.On(s).AllReduce(r.ctx, sums[i], sums[i], tutti.PreMulSum(int32(i+1))))
		}
		r.ok(errors.Join(streams[0].Sync(r.ctx), streams[1].Sync(r.ctx)))
		holds[int32](r, sums[0], 3)
		holds[int32](r, sums[1], 6)

		var workers sync.WaitGroup // their calls pair up by number, whichever is posted first
		for range 4 {
			workers.Go(func() {
				sum := zeros[int32](r, 1)
				for range 10 {
					r.ok(r.AllReduce(r.ctx, sum, one, tutti.Sum))
				}
				holds[int32](r, sum, 3)
			})
		}
		workers.Wait()
	})
}

func TestAScalarOnTheGPUIsReadInStreamOrderAcrossHosts(t *testing.T) {
	each(t, spanGPUWorlds, 3, func(r *rank) {
		s, b, scalar, later := r.stream(), place[float32](r, 1, 2), zeros[float32](r, 1), place(r, float32(r.index+1))
		comm, stream := core.Unwrap(r.On(s))
		r.lateCopy(s, scalar, later, 10*time.Millisecond)
		r.ok(r.settle(s, comm.Do(r.ctx, stream, &call.Call{
			Kind: call.AllReduce, Op: dtype.PreMulSum, ScalarType: dtype.Float32, ScalarAt: uint64(scalar.Pointer()),
			Dst: unwrap.Buffer(b), Src: unwrap.Buffer(b),
		})))
		holds[float32](r, b, 6, 12)
	})
}

// Ranks 1 and 4 are on another host than the receiver, and race ranks 2 and 3. Every other receive names
// its sender, whose notice an earlier receive from any rank may have heard.
func TestReceiveFromAnyRankIntoGPUMemoryAcrossHosts(t *testing.T) {
	const letters = 6
	each(t, spanGPUWorlds, 5, func(r *rank) {
		c, outcome := r.view()
		for _, count := range []int{0, 3, 300_000} {
			b, next := zeros[int32](r, count), make([]int, r.Size())
			for i := range choose(r.index == 0, 4*letters, letters) {
				if r.index != 0 {
					r.ok(outcome(c.Send(r.ctx, place(r, letter{count: count, first: 100*r.index + i}.values()...), 0, count)))
					continue
				}
				var err error
				from := 1
				if i%2 == 1 && next[from] < letters {
					err = c.Recv(r.ctx, b, from, count)
				} else {
					from, err = choose(i%4 == 0, c, r.Comm).RecvAny(r.ctx, b, count)
				}
				r.ok(outcome(err))
				equal(r, "whether it is the sender's next", slices.Equal(contents[int32](r, b), letter{count: count, first: 100*from + next[from]}.values()), true)
				next[from]++
			}
		}
	})
}

// The receiver takes the transfers last first, so all are under way at once, with more pads than are kept.
func TestGPUTransfersAcrossHostsNeverWaitForEachOther(t *testing.T) {
	each(t, spanEngineWorlds, 2, func(r *rank) {
		const tags, count = 20, 300_000
		c, outcome := r.view()
		group, b := c.Group(), zeros[int32](r, count)
		for tag := range tags {
			if r.index == 0 {
				group.Send(place(r, letter{count: count, first: tag}.values()...), 1, tag)
				continue
			}
			r.ok(outcome(c.Recv(r.ctx, b, 0, tags-1-tag)))
			equal(r, "whether it arrived", slices.Equal(contents[int32](r, b), letter{count: count, first: tags - 1 - tag}.values()), true)
		}
		r.ok(outcome(group.Run(r.ctx)))
	})
}

// The engine then has a waiting operation with more posts than its host has ranks.
func TestALateSendToItselfOfARankThatIsAloneOnItsHost(t *testing.T) {
	each(t, spanEngineWorlds, 2, func(r *rank) {
		s, src, dst := r.stream(), zeros[int32](r, 1), zeros[int32](r, 1)
		r.warmUp()
		r.lateCopy(s, src, place[int32](r, 7), 50*time.Millisecond)
		r.ok(r.settle(s, r.On(s).Group().Send(src, r.index, 0).Recv(dst, r.index, 0).Run(r.ctx)))
		holds[int32](r, dst, 7)
	})
}

func TestAGPUSendAndItsReceiveMustAgreeAcrossHosts(t *testing.T) {
	each(t, spanGPUWorlds, 2, func(r *rank) {
		c, outcome := r.view()
		var err error
		if r.index == 1 {
			dst := place[int32](r, 7, 7)
			err = outcome(c.Recv(r.ctx, dst, 0, 5))
			holds[int32](r, dst, 7, 7)
		} else if err = outcome(c.Send(r.ctx, zeros[float32](r, 2), 1, 5)); err == nil {
			err = r.stayAway()
		}
		failsWith[*tutti.MismatchError](r, err, "float32 to send", "int32 to receive", "tag 5")
	})
}

func TestWhatCannotCrossHostsIsRefused(t *testing.T) {
	fakeSpanProcesses.run(t, 3, func(r *rank) {
		s, b := r.stream(), zeros[uint8](r, 1)
		comm, stream := core.Unwrap(r.On(s))
		signal := func(kind call.Kind, peer int) error {
			none := unwrap.Buffer(b.Slice(0, 0))
			return comm.Do(r.ctx, stream, &call.Call{Kind: kind, Peer: peer, Src: none, Dst: none, Scalar: choose[uint64](kind == call.PutSignal, 0, 1)})
		}
		if r.index != 1 {
			failsWith[*tutti.ArgumentError](r, signal(call.PutSignal, 1), "rank 1 is on another host")
			r.ok(signal(choose(r.index == 0, call.PutSignal, call.GetSignal), 2-r.index))
		}
		r.ok(r.settle(s, r.On(s).Barrier(r.ctx)))
	})
}

// Freeing waits for the held stream with the context locked, so nothing that the calls need may use it.
func TestACallAcrossHostsFinishesWhileItsRanksAreBlockedInAFree(t *testing.T) {
	each(t, append(slices.Clone(spanEngineWorlds), fakeSpanProcesses.with("staged", onPools)), 3, func(r *rank) {
		s, b, got := r.stream(), place(r, int32(r.index)), zeros[int32](r, 1)
		_, free := r.foreign(legacy, 1<<20)
		time.Sleep(time.Duration(r.index) * 30 * time.Millisecond)
		r.ok(r.On(s).AllReduce(r.ctx, b, b, tutti.Sum))
		r.ok(r.On(s).Group().Send(b, (r.index+1)%3, 0).Recv(got, (r.index+2)%3, 0).Run(r.ctx))
		free()
		r.ok(s.Sync(r.ctx))
		holds[int32](r, got, 3)
	})
}

func TestMemoryUsedAcrossHostsReturnsToTheCard(t *testing.T) {
	fakeSpanProcesses.run(t, 3, func(r *rank) {
		free := func() (nbytes uint64) {
			r.cuda(func(cur cuda.Current) (err error) { nbytes, _, err = cur.MemoryInfo(); return err })
			return nbytes
		}
		before := free()
		r.ok(r.Barrier(r.ctx))
		a := r.arena(1 << 20)
		r.ok(r.Broadcast(r.ctx, a.bytes(0, 100), a.bytes(0, 100), 1))
		a.free()
		eventually(r, "the memory's return", func() bool { return free() == before })
		r.ok(r.Barrier(r.ctx))
	})
}

// Rank 2's buffers are moved at rank 0's request, which must stop once rank 2 has its stream back.
func TestNothingTouchesTheBuffersOfARankThatAborted(t *testing.T) {
	for victim := range 3 {
		t.Run(fmt.Sprint(victim), func(t *testing.T) {
			each(t, []world{fakeSpanProcesses, fakeSpanProcesses.with("staged", onPools), cardSpanProcesses}, 3, func(r *rank) {
				s, watch := r.stream(), must(r.Split(r.ctx, 0, 0))(r)
				defer watch.Abort()
				src, dst := zeros[uint8](r, 9<<20), zeros[uint8](r, 9<<20)
				r.warmUp()
				if r.index == victim {
					time.AfterFunc(20*time.Millisecond, r.Abort)
				}
				var err error
				for err == nil {
					err = r.settle(s, r.On(s).Broadcast(r.ctx, dst, src, 1))
				}
				r.ok(s.Fill(dst, 0xee))
				r.ok(watch.Barrier(r.ctx))
				_ = s.Sync(r.ctx) // which may repeat the failure
				equal(r, "whether a byte was written late", slices.Contains(contents[uint8](r, dst), 0), false)
				if r.index != victim {
					equal(r, "Peer", failure[*tutti.PeerError](r, err, "aborted").Peer, victim)
				}
				r.ok(watch.Barrier(r.ctx))
			})
		})
	}
}

func TestAKillAcrossHostsFreesTheStreams(t *testing.T) {
	cardSpanProcesses.run(t, 3, func(r *rank) {
		s, b := r.stream(), zeros[int32](r, 1<<20)
		r.warmUp()
		if r.index == 2 {
			time.AfterFunc(20*time.Millisecond, r.die)
		}
		var err error
		for err == nil {
			err = r.settle(s, r.On(s).AllReduce(r.ctx, b, b, tutti.Sum))
		}
		equal(r, "Peer", failure[*tutti.PeerError](r, err, "died").Peer, 2)
	})
}

func TestAFaultOfOneHostsEngineFailsAllHosts(t *testing.T) {
	fakeSpanProcesses.run(t, 3, func(r *rank) {
		s, b := r.stream(), zeros[int32](r, 1)
		r.warmUp()
		r.ok(r.Barrier(r.ctx))
		r.engine().Kill()
		err := r.settle(s, r.On(s).AllReduce(r.ctx, b, b, tutti.Sum))
		if err == nil { // the fault met only this call's last copy, on the other host
			err = r.stayAway()
		}
		failsWith[*tutti.DeviceError](r, err, "GPU engine")
	})
}

func TestSyncNamesARankOfAnotherHost(t *testing.T) {
	fakeSpanProcesses.run(t, 2, func(r *rank) {
		s, watch := r.stream(), must(r.Split(r.ctx, 0, 0))(r)
		defer watch.Abort()
		r.warmUp()
		if r.index == 0 {
			r.ok(r.On(s).Barrier(r.ctx))
			ctx, cancel := context.WithTimeout(r.ctx, 300*time.Millisecond)
			defer cancel()
			equal(r, "Awaited", failure[*tutti.TimeoutError](r, s.Sync(ctx), "deadline").Awaited, []int{1})
			r.Abort()
			equal(r, "the stream's error", s.Sync(r.ctx), tutti.ErrAborted)
		}
		r.ok(watch.Barrier(r.ctx))
	})
}

func TestAFailureAcrossHostsCanHoldTheStreams(t *testing.T) {
	id := bootstrap.NewID()
	fakeSpanProcesses.run(t, 2, func(r *rank) {
		s, faults := r.stream(), make(chan error, 1)
		cfg := core.Config{Settings: must(settings.FromEnvironment())(r), Log: r.log.Logger(), ProcessOf: func(rank int) int { return rank }}
		cfg.HostID, cfg.HoldStreams, cfg.OnFault = fmt.Sprint(r.index), true, func(err error) { faults <- err }
		comm := must(core.Join(r.ctx, bootstrap.FromID(id, r.index, 2), cfg))(r)
		defer comm.Abort()
		if r.index == 1 {
			r.ok(r.Barrier(r.ctx))
			return
		}
		_, stream := core.Unwrap(r.On(s))
		r.ok(comm.Do(r.ctx, stream, &call.Call{Kind: call.Barrier}))
		r.ok(r.Barrier(r.ctx))
		failsWith[*tutti.PeerError](r, <-faults, "rank 1 aborted")
		time.Sleep(20 * time.Millisecond)
		r.cuda(func(cur cuda.Current) error {
			idle, err := cur.StreamIdle(cuda.Stream(s.Handle()))
			equal(r, "whether the stream went on", idle, false)
			return err
		})
		comm.Abort()
		failsWith[*tutti.PeerError](r, s.Sync(r.ctx), "rank 1 aborted")
	})
}
