package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/transport/shm"
)

// The root package's tests cover results and failures. These cover what they cannot steer: the
// choices between ways of copying, which depend on the machine.

func engines(t *testing.T, size int, crowded bool, singleCopy func(rank int) bool) []Engine {
	mem, err := unix.Mmap(-1, 0, roster.Bytes(size, size)+Bytes(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { shm.Unmap(mem) })
	Prepare(mem[roster.Bytes(size, size):], size)
	global, all := make([]int, size), make([]Engine, size)
	for rank := range size {
		global[rank] = rank
	}
	for rank := range size {
		r := roster.New(mem, roster.Config{
			Rank: rank, Global: global, Local: global, Timeout: 30 * time.Second, Log: slog.Default(),
			Crowding: roster.Crowding{Cores: crowded, Goroutines: true, Alone: true},
		})
		all[rank] = New(mem[roster.Bytes(size, size):], r, simd.Select("auto"), singleCopy(rank), nil)
	}
	return all
}

func (c *copier) pretend(far bool) {
	if c.gauge.unseen, c.gauge.score = math.MinInt, 0; far {
		c.gauge.score = 1
	}
}

func blockFrom(from, to, nbytes int) []byte {
	b := make([]byte, nbytes)
	_, _ = rand.NewChaCha8([32]byte{byte(from), byte(to), byte(nbytes)}).Read(b)
	return b
}

// copying returns a rank's call, rooted at rank 1, and what its destination must hold afterwards.
func copying(kind call.Kind, rank, size, nbytes int, inPlace bool) (k *call.Call, dst, want []byte) {
	var src []byte
	personal := kind == call.AllToAll || kind == call.Scatter
	for peer := range size {
		if personal || peer == 0 {
			src = append(src, blockFrom(rank, peer, nbytes)...)
		}
		if peer == 1 || (kind != call.Broadcast && kind != call.Scatter) {
			want = append(want, blockFrom(peer, map[bool]int{true: rank}[personal], nbytes)...)
		}
	}
	if dst = make([]byte, len(want)); inPlace && len(src) == len(dst) {
		dst = src
	}
	if kind == call.Gather && rank != 1 {
		dst, want = nil, nil
	}
	return &call.Call{Kind: kind, Peer: 1, Dst: call.HostBuffer(dst, dtype.Uint8), Src: call.HostBuffer(src, dtype.Uint8)}, dst, want
}

func TestRanksMayEachChooseTheirOwnWayOfCopying(t *testing.T) {
	kinds := []call.Kind{call.AllToAll, call.AllGather, call.Broadcast, call.Scatter, call.Gather}
	for _, size := range []int{2, 3} {
		for _, setting := range []string{"plain", "crowded", "one rank forbids pulls"} {
			t.Run(fmt.Sprint(size, " ranks, ", setting), func(t *testing.T) {
				allowedOn := func(rank int) bool { return rank > 0 || setting != "one rank forbids pulls" }
				var ranks sync.WaitGroup
				for rank, e := range engines(t, size, setting == "crowded", allowedOn) {
					ranks.Go(func() {
						choice, offered := rand.New(rand.NewPCG(uint64(rank), 0)), false
						for seq := range 60 {
							nbytes := []int{bypassFrom, pullFrom, 128<<10 + 1, 300_001}[seq%4]
							k, dst, want := copying(kinds[seq%len(kinds)], rank, size, nbytes, choice.IntN(2) == 0)
							k.Seq = uint64(seq + 1)
							e.Collectives.copier.pretend(choice.IntN(3) > 0)
							if err := errors.Join(k.Check(rank, size), e.Collectives.Run(context.Background(), k)); err != nil {
								t.Error(err)
								return
							}
							if offered = offered || e.Collectives.word != 0; !bytes.Equal(dst, want) {
								t.Errorf("rank %d: wrong result of %v #%d", rank, k.Kind, k.Seq)
							}
						}
						if want := setting == "plain" && e.Collectives.copier.cards[rank].Readable(); offered != want {
							t.Errorf("rank %d offered its source: %v, want %v", rank, offered, want)
						}
					})
				}
				ranks.Wait()
			})
		}
	}
}

func transferOf(t *testing.T, kind call.Kind, peer int, data []byte) *Batch {
	k := &call.Call{Kind: kind, Peer: peer}
	if kind == call.Send {
		k.Src = call.HostBuffer(data, dtype.Uint8)
	} else {
		k.Dst = call.HostBuffer(data, dtype.Uint8)
	}
	if err := k.Check(1-peer, 2); err != nil {
		t.Fatal(err)
	}
	b := new(Batch)
	b.Add(k)
	return b
}

func finish(e Engine, b *Batch) error {
	if e.Transfers.Post(b) {
		return nil
	}
	return e.Transfers.Wait(context.Background(), b)
}

func TestLongTransfersWithAndWithoutPulls(t *testing.T) {
	for _, pulls := range []bool{false, true} {
		e := engines(t, 2, false, func(int) bool { return pulls })
		e[1].Transfers.pretend(true)
		for i, nbytes := range []int{bypassFrom, pieceBytes, pieceBytes + 1, 1_000_003, pullBelow, streamFrom + 5} {
			e[0].Transfers.pretend(i%2 == 0)
			sent, got, done := blockFrom(0, i, nbytes), make([]byte, nbytes), make(chan error)
			go func() { done <- finish(e[0], transferOf(t, call.Send, 1, sent)) }()
			if err := errors.Join(finish(e[1], transferOf(t, call.Recv, 0, got)), <-done); err != nil || !slices.Equal(got, sent) {
				t.Errorf("%d bytes, pulls %v: error %v, or wrong data", nbytes, pulls, err)
			}
		}
	}
}

// The sender's buffer is its own again once it has aborted, so what is read there is no message.
func TestAPullFromASenderThatHasLeftFails(t *testing.T) {
	e := engines(t, 2, false, func(int) bool { return true })
	e[1].Transfers.pretend(true)
	e[0].Transfers.Post(transferOf(t, call.Send, 1, make([]byte, 2*pieceBytes)))
	e[0].Transfers.roster.Leave(roster.Aborted, fault.ErrAborted)
	err := finish(e[1], transferOf(t, call.Recv, 0, make([]byte, 2*pieceBytes)))
	if peer, ok := errors.AsType[*fault.PeerError](err); !ok || peer.Peer != 0 {
		t.Errorf("got %v, want an error that names rank 0", err)
	}
}

func TestSpareBuffersAreBounded(t *testing.T) {
	for nbytes, want := range map[int]int{16: maxSpares, 512 << 10: maxSpareBytes / (512 << 10)} {
		var transfers Transfers
		for range 100 {
			transfers.recycle(make([]byte, nbytes))
		}
		if len(transfers.spare) != want {
			t.Errorf("kept %d buffers of %d bytes, want %d", len(transfers.spare), nbytes, want)
		}
	}
}

func TestStagingStaysWithin16MiBARank(t *testing.T) {
	for size := 1; size <= 1024; size++ {
		early, spare := size*ringBytes(size), min(maxSpareBytes, maxSpares*ringBytes(size)/2)
		if staging := Bytes(size)/size + early + spare; staging > 16<<20+size*256 {
			t.Errorf("%d ranks: %d bytes each", size, staging)
		}
	}
}
