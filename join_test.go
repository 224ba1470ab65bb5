package tutti_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tutti/tutti"
)

func TestSplitOrdersByKeyAndKeepsGlobalRanks(t *testing.T) {
	each(t, hostWorlds, 6, func(r *rank) {
		members := func(c *tutti.Comm) []int32 {
			all := make([]int32, c.Size())
			r.ok(c.AllGather(r.ctx, tutti.Host(all), tutti.Host([]int32{int32(c.GlobalRank())})))
			equal(r, "the rank's place", all[c.Rank()], int32(r.index))
			return all
		}
		half := must(r.Split(r.ctx, r.index%2*1000, -(r.index / 4)))(r)
		defer half.Abort()
		equal(r, "the half", members(half), [][]int32{{4, 0, 2}, {5, 1, 3}}[r.index%2])
		part := must(half.Split(r.ctx, half.Rank()/2, 0))(r)
		defer part.Abort()
		r.ok(half.Close())
		equal(r, "the part", members(part), [][]int32{{4, 0}, {5, 1}, {2}, {3}, {4, 0}, {5, 1}}[r.index])
		r.ok(part.Close())
	})
}

// The log gives the time of a join without that of starting the processes.
func TestTheSameProcessesCanJoinAgain(t *testing.T) {
	each(t, []world{hostProcesses}, 8, func(r *rank) {
		var took []time.Duration
		for range 5 {
			r.ok(r.Barrier(r.ctx))
			start := time.Now()
			again := must(tutti.Join(r.ctx))(r)
			took = append(took, time.Since(start))
			sum := place(r, int32(again.Rank()))
			r.ok(errors.Join(again.AllReduce(r.ctx, sum, sum, tutti.Sum), again.Close()))
			holds[int32](r, sum, 28)
		}
		slices.Sort(took)
		r.Logf("measured: rank %d joined in %v (median)", r.index, took[len(took)/2])
	})
}

type memoryStore struct {
	mu     sync.Mutex
	values map[string][]byte
}

func (s *memoryStore) Set(_ context.Context, key string, value []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values[key] = value
	return nil
}

func (s *memoryStore) Get(ctx context.Context, key string) ([]byte, error) {
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		value, ok := s.values[key]
		s.mu.Unlock()
		if ok {
			return value, nil
		}
	}
	return nil, ctx.Err()
}

func TestJoinThroughAStore(t *testing.T) {
	store := &memoryStore{values: map[string][]byte{}}
	var ranks sync.WaitGroup
	for i := range 3 {
		ranks.Go(func() {
			comm := must(tutti.Join(t.Context(), tutti.WithStore(store, i, 3)))(t)
			defer comm.Abort()
			sum := []int32{int32(i)}
			must(0, errors.Join(comm.AllReduce(t.Context(), tutti.Host(sum), tutti.Host(sum), tutti.Sum), comm.Close()))(t)
			equal(t, "the sum", sum[0], 3)
		})
	}
	ranks.Wait()
}

func TestSpawnReturnsTheFirstErrorAndEndsTheOtherRanks(t *testing.T) {
	first := errors.New("the cause")
	err := tutti.Spawn(t.Context(), 4, func(ctx context.Context, comm *tutti.Comm) error {
		if comm.Rank() == 2 {
			return first
		}
		return comm.Barrier(ctx)
	})
	equal(t, "the error", err, first)
	failsWith[*tutti.ArgumentError](t, tutti.Spawn(t.Context(), 0, nil), "cannot have 0 ranks")
}

func TestSettingsAreChecked(t *testing.T) {
	for name, bad := range map[string]string{"TUTTI_TIMEOUT": "soon", "TUTTI_WARN_AFTER": "-1s", "TUTTI_SIMD": "neon", "TUTTI_CACHE_SIZE": "0"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, bad)
			_, err := tutti.Join(t.Context())
			failsWith[*tutti.ArgumentError](t, err, name, bad)
		})
	}
}

func TestBuffersAreChecked(t *testing.T) {
	_, err := tutti.HostBytes(make([]byte, 6), tutti.TypeFloat32)
	failsWith[*tutti.ArgumentError](t, err, "6 bytes", "multiple of 4")
	_, err = tutti.HostBytes(nil, 12)
	failsWith[*tutti.ArgumentError](t, err, "no element type")
	_, err = tutti.Host(make([]int8, 5)).Split(3, 3)
	failsWith[*tutti.ArgumentError](t, err, "part 1 needs 3 elements, but 2 of 5 are left")
}

func TestHostSliceSharesMemoryAndChecksItsType(t *testing.T) {
	values := []float32{1, 2, 3}
	part := tutti.HostSlice[float32](tutti.Host(values).Slice(1, 3))
	part[0] = 5
	equal(t, "both slices", [][]float32{values, part}, [][]float32{{1, 5, 3}, {5, 3}})
	equal(t, "the length for the zero Buffer", len(tutti.HostSlice[int64](tutti.Buffer{})), 0)
	defer func() {
		equal[any](t, "the panic", recover(), "tutti: HostSlice of a buffer that is not int32 on the host")
	}()
	tutti.HostSlice[int32](tutti.Host(values))
}
