package ep_test

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

// fromTheNetwork returns what all ranks' TCP sockets have received.
func fromTheNetwork(r *rank) int64 {
	r.OK(r.Barrier(r.Ctx))
	total := []int64{0}
	for _, entry := range must(os.ReadDir("/proc/self/fd"))(r) {
		if info, err := unix.GetsockoptTCPInfo(must(strconv.Atoi(entry.Name()))(r), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			total[0] += int64(info.Bytes_received)
		}
	}
	r.OK(r.AllReduce(r.Ctx, tutti.Host(total), tutti.Host(total), tutti.Sum))
	return total[0]
}

func TestATokenCrossesTheNetworkOnceForEachHost(t *testing.T) {
	pairs := []world{{Name: "span-pairs", Processes: true, Hosts: []int{0, 1}}, {Name: "card-pairs", Card: true, Processes: true, Hosts: []int{0, 1}}}
	worlds.Each(t, pairs, 4, func(r *rank) {
		const hidden, crossing = 8192, 20
		l := newLayer(r, ep.Config{Layout: ep.ExpertMajor, Experts: 8, TopK: 4, Hidden: hidden, MaxTokens: 2 * crossing, Type: tutti.TypeFloat32})
		defer l.close()
		var ids []int64 // every other token goes to all four experts of the other host
		for token := range 2 * crossing {
			first := int64(2 * ((r.Rank() + token) % 2))
			ids = append(ids, first, first+1, first+4, first+5)
		}
		b := ep.Batch{Tokens: place(r, make([]float32, 2*crossing*hidden)...), Experts: place(r, ids...)}
		for _, call := range []func() error{
			func() error { return l.Dispatch(r.Ctx, l.out.Received, b) },
			func() error { return l.Combine(r.Ctx, l.out.Combined, l.out.Tokens) },
		} {
			before := fromTheNetwork(r)
			r.OK(l.settle(call()))
			copies := float64(fromTheNetwork(r)-before) / (4 * crossing * 4 * hidden)
			equal(r, fmt.Sprint("whether ", copies, " copies are one"), copies >= 1 && copies < 1.05, true)
		}
	})
}

// memoryTaken returns all that the heap has given out, plus the size of the shared mappings.
func memoryTaken(r *rank) (nbytes int) {
	r.OK(r.Barrier(r.Ctx))
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	files := map[string]bool{} // ranks in one process map the same ones
	for line := range strings.Lines(string(must(os.ReadFile("/proc/self/maps"))(r))) {
		var from, to int
		if inode := strings.Fields(line)[4]; strings.Contains(line, "memfd:") && !files[inode] {
			must(fmt.Sscanf(line, "%x-%x", &from, &to))(r)
			files[inode], nbytes = true, nbytes+to-from
		}
	}
	r.OK(r.Barrier(r.Ctx))
	return nbytes + int(stats.TotalAlloc)
}

func TestWorkingMemoryStaysUnder64MiBARank(t *testing.T) {
	const ranks, limit = 8, 64 << 20
	cramped := fake(cudafake.Config{MemoryBytes: ranks * limit})
	worlds.Each(t, []world{host, span, {Name: "fake-cramped", Fake: cramped, Hosts: unevenHosts}}, ranks, func(r *rank) {
		before := memoryTaken(r)
		g := must(ep.NewGroup(r.Ctx, r.Comm, r.Device, ep.Config{
			Layout: ep.ExpertMajor, Experts: 256, TopK: 8, Hidden: 7168, MaxTokens: 4096, Type: tutti.TypeBFloat16,
		}))(r)
		must(g.NewHandle())(r)
		if each := (memoryTaken(r) - before) / ranks; r.Device == nil && each >= limit {
			r.Errorf("a rank takes %d bytes", each)
		}
		r.OK(g.Close())
	})
}
