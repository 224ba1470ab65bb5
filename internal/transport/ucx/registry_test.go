package ucx

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/transporttest"
)

// The model is an arena of pages, any of which may be freed and reallocated while no holder or op has
// it. A registration is stale if a page has changed since it was made.
func TestRegistrationsAreNeverStale(t *testing.T) {
	const pages, pageBytes = 12, 64
	type registration struct {
		base, nbytes uint64
		generations  [pages]int
	}
	type claim struct {
		first, end int
		op         *use // nil for a holder
	}
	arena := make([]byte, pages*pageBytes)
	for seed := range uint64(20) {
		var mu sync.Mutex // the cache's sweeper unmaps too
		var generations [pages]int
		var last uintptr
		live := map[uintptr]registration{}
		r := newRegistry(func(base, nbytes uint64) (uintptr, error) {
			mu.Lock()
			defer mu.Unlock()
			last++
			live[last] = registration{base, nbytes, generations}
			return last, nil
		}, func(memory uintptr) {
			mu.Lock()
			defer mu.Unlock()
			if _, ok := live[memory]; !ok {
				t.Errorf("seed %d: unmapped twice", seed)
			}
			delete(live, memory)
		}, nil)
		bytesOf := func(c claim) []byte { return arena[c.first*pageBytes : c.end*pageBytes] }
		end := func(c claim) {
			if c.op != nil {
				r.release(*c.op)
			} else {
				r.retract(bytesOf(c))
			}
		}

		random := rand.New(rand.NewPCG(seed, 0))
		var claims []claim
		for range 500 {
			c := claim{first: random.IntN(pages)}
			c.end = c.first + 1 + random.IntN(pages-c.first)
			switch action := random.IntN(7); {
			case action == 0:
				r.promise(bytesOf(c))
				claims = append(claims, c)
			case action <= 2:
				c.op = new(r.acquire(bytesOf(c)))
				claims = append(claims, c)
			case len(claims) > 0:
				i := random.IntN(len(claims))
				end(claims[i])
				claims = slices.Delete(claims, i, i+1)
			}
			mu.Lock()
			for page := range generations {
				if !slices.ContainsFunc(claims, func(c claim) bool { return c.first <= page && page < c.end }) {
					generations[page]++
				}
			}
			for _, c := range claims {
				if c.op == nil {
					continue
				}
				made, base := live[c.op.memory()], uint64(addressOf(bytesOf(c)))
				if base < made.base || base+uint64(len(bytesOf(c))) > made.base+made.nbytes ||
					!slices.Equal(made.generations[c.first:c.end], generations[c.first:c.end]) {
					t.Fatalf("seed %d: pages %d to %d of %v use the registration %+v", seed, c.first, c.end, generations, made)
				}
			}
			mu.Unlock()
		}
		for _, c := range claims {
			end(c)
		}
		if stats := r.cache.Stats(); stats.Entries != 0 || stats.Hits == 0 || len(live) != 0 {
			t.Errorf("seed %d: %d registrations are left: %+v", seed, len(live), stats)
		}
		r.cache.Close()
	}
}

func TestRefusedRegistrationFallsBack(t *testing.T) {
	var log logBuffer
	ranks := transporttest.NewWorld(t, over(t, "sm", Config{Log: log.logger()}), 2)
	ranks[0].Network.(*Network).registry.mapMemory = func(uint64, uint64) (uintptr, error) { return 0, errors.New("no room") }
	pass(ranks, 1<<20)
	pass(ranks, 2<<20)
	if strings.Count(log.String(), `level=WARN msg="UCX cannot register`) != 1 || !strings.Contains(log.String(), "no room") {
		t.Errorf("the log is:\n%s", &log)
	}
}

// Two ranks gather in slices. Between calls the buffer is unmapped, and new pages take its address.
func TestAllGatherOfReallocatedMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves more than a gigabyte")
	}
	const total, half, sliceCount, calls = 213_942_272, 213_942_272 / 2, 8, 3
	each(t, func(t *testing.T, transports string) {
		transporttest.Each(transporttest.NewWorld(t, over(t, transports, Config{}), 2), func(rank int, r *transporttest.Rank) {
			const protection, flags = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
			buffer, err := unix.Mmap(-1, 0, total, protection, flags)
			if err != nil {
				t.Error(err)
				return
			}
			defer func() { r.Abandon(); _ = unix.Munmap(buffer) }()
			n, peer, want := r.Network.(*Network), 1-rank, make([]byte, half/sliceCount)
			slice := func(owner, i int) []byte { return buffer[owner*half+i*len(want):][:len(want)] }
			seed := func(call, owner, i int) int { return (call*2+owner)*sliceCount + i }

			for call := range calls {
				// One system call, so that no other mapping can take the address in between.
				if _, _, errno := unix.Syscall6(unix.SYS_MMAP, addressOf(buffer), total, protection, flags|unix.MAP_FIXED, ^uintptr(0), 0); errno != 0 {
					t.Error(errno)
					return
				}
				_ = unix.Madvise(buffer, unix.MADV_HUGEPAGE) // only for speed
				before, held := n.Stats(), call != 1
				if held {
					n.Hold(buffer)
				}
				var sends, receives [sliceCount]transport.Op
				for i := range sliceCount {
					transporttest.Fill(slice(rank, i), seed(call, rank, i))
					r.Send(peer, new(transport.Header), slice(rank, i), &sends[i])
				}
				for i := range sliceCount {
					r.Await("a slice", []int{peer}, false, func() bool { header, _ := r.Peek(peer); return header != nil })
					r.Receive(peer, slice(peer, i), &receives[i])
				}
				for i := range sliceCount {
					r.Finish(&sends[i], &receives[i])
					if transporttest.Fill(want, seed(call, peer, i)); !bytes.Equal(slice(peer, i), want) {
						t.Errorf("rank %d, call %d: slice %d is wrong", rank, call, i)
					}
				}
				after, wantMisses, wantBytes := n.Stats(), uint64(2*sliceCount), uint64(0)
				if held {
					wantMisses, wantBytes = 1, total
					n.Release(buffer)
				}
				if after.Misses-before.Misses != wantMisses || after.Hits-before.Hits != 2*sliceCount-wantMisses || after.Bytes != wantBytes || n.Stats().Entries != 0 {
					t.Errorf("rank %d, call %d: the cache went from %+v to %+v, and then to %+v", rank, call, before, after, n.Stats())
				}
			}
		})
	})
}
