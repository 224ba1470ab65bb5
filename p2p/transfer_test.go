package p2p_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/p2p"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// A part is blocks of one of a side's memories.
type part struct{ memory, offset, nbytes, stride, count int }

// A side is some memories of one rank, and their tokens if that is the owner.
type side struct {
	memories []*memory
	tokens   []*p2p.Token
}

func (s *side) local(parts []part) p2p.Local {
	var all []p2p.Local
	for _, p := range parts {
		all = append(all, s.memories[p.memory].Strided(p.offset, p.nbytes, p.stride, p.count))
	}
	return join(all)
}

func (s *side) remote(parts []part) p2p.Remote {
	var all []p2p.Remote
	for _, p := range parts {
		all = append(all, s.tokens[p.memory].Strided(p.offset, p.nbytes, p.stride, p.count))
	}
	return join(all)
}

func join[T p2p.Local | p2p.Remote](parts []T) T {
	if len(parts) == 1 {
		return parts[0]
	}
	if n := len(parts); n%3 == 0 {
		return p2p.Concat(p2p.Concat(parts[:n/2]...), p2p.Concat(parts[n/2:]...))
	}
	return p2p.Concat(parts...)
}

// blocks returns the expected contents of each block.
func (s *side) blocks(parts []part) (all [][]byte) {
	for _, p := range parts {
		for i := range p.count {
			all = append(all, s.memories[p.memory].want[p.offset+i*p.stride:][:p.nbytes])
		}
	}
	return all
}

func copyBlocks(dst, src [][]byte) {
	stream := slices.Concat(src...)
	for _, block := range dst {
		stream = stream[copy(block, stream):]
	}
}

func pick[T any](rng *rand.Rand, options ...T) T { return options[rng.IntN(len(options))] }

// scatter lays count blocks out in up to most parts, none of which overlap, in two memories.
func scatter(rng *rand.Rand, nbytes, count, most int) (parts []part) {
	unit := pick(rng, 1, 4, 16, 16)
	ends := [2]int{unit * rng.IntN(9), unit * rng.IntN(9)}
	for count > 0 {
		p := part{memory: rng.IntN(2), nbytes: nbytes, stride: nbytes + unit*rng.IntN(2), count: count}
		if len(parts)+1 < most {
			p.count = 1 + rng.IntN(min(count, 2*count/(most-len(parts))+1))
		}
		p.offset = ends[p.memory]
		ends[p.memory] += p.count*p.stride + unit*rng.IntN(2)
		parts, count = append(parts, p), count-p.count
	}
	rng.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
	return parts
}

// paged is scatter as a cache does it: single blocks, on a grid in each memory but for an odd one now and then.
func paged(rng *rand.Rand, nbytes, count int) (parts []part) {
	ends := [2]int{rng.IntN(99), 16 * rng.IntN(9)}
	for i := range count {
		memory := rng.IntN(2)
		if i == count-1 && rng.IntN(4) == 0 {
			ends[memory]++
		}
		parts = append(parts, part{memory, ends[memory], nbytes, 0, 1})
		ends[memory] += nbytes
	}
	rng.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
	return parts
}

func pickBlocks(rng *rand.Rand, all [][]byte, count int) (numbers []int32, picked [][]byte) {
	for _, i := range rng.Perm(len(all))[:count] {
		numbers, picked = append(numbers, int32(i)), append(picked, all[i])
	}
	return numbers, picked
}

// randomTransfer makes one of at most about nbytes, and expects what it should do.
func (p *party) randomTransfer(rng *rand.Rand, remote, local *side, nbytes int) (what string) {
	size := min(pick(rng, 1, 7, 64, 1000, 4096, 33_333, 200_000, nbytes), nbytes)
	count := max(min(nbytes/(size+32), pick(rng, 1, 3, 70, 5000)), 1)
	writes, async, prepared := rng.IntN(2) == 0, rng.IntN(2) == 0, rng.IntN(3) == 0
	there, here := scatter(rng, size, count, pick(rng, 1, 2, 100)), scatter(rng, size, count, pick(rng, 1, 2, 100))
	for _, parts := range []*[]part{&there, &here} {
		if rng.IntN(3) == 0 {
			*parts = paged(rng, size, count)
		}
	}
	if !prepared && rng.IntN(3) == 0 { // the sides may be cut differently
		cut := rng.IntN(size*count + 1)
		here = []part{{1, 3, cut, cut, 1}, {0, 16, size*count - cut, 0, 1}}
	}
	dst, src := local.blocks(here), remote.blocks(there)
	var hereNumbers, thereNumbers []int32
	if n := rng.IntN(count + 1); prepared {
		hereNumbers, dst = pickBlocks(rng, dst, n)
		thereNumbers, src = pickBlocks(rng, src, n)
	}
	if writes {
		dst, src = src, dst
	}
	copyBlocks(dst, src)
	what = fmt.Sprintf("writes %v, async %v, prepared %v, %d blocks of %d", writes, async, prepared, count, size)
	switch {
	case p.owns:
	case prepared:
		pools := must(p.conn.Prepare(p.Ctx, local.local(here), remote.remote(there)))(p)
		p.OK(p.post(pools, writes, async, hereNumbers, thereNumbers))
		p.OK(pools.Close())
	default:
		p.OK(p.transfer(writes, async, local.local(here), remote.remote(there)))
	}
	return what
}

func (p *party) transfer(writes, async bool, local p2p.Local, remote p2p.Remote) error {
	switch {
	case writes && async:
		return p.conn.StartWrite(p.Ctx, remote, local).Wait()
	case writes:
		return p.conn.Write(p.Ctx, remote, local)
	case async:
		return p.conn.StartRead(p.Ctx, local, remote).Wait()
	}
	return p.conn.Read(p.Ctx, local, remote)
}

func (p *party) post(pools *p2p.Prepared, writes, async bool, local, remote []int32) error {
	switch {
	case writes && async:
		return pools.StartWrite(p.Ctx, remote, local).Wait()
	case writes:
		return pools.Write(p.Ctx, remote, local)
	case async:
		return pools.StartRead(p.Ctx, local, remote).Wait()
	}
	return pools.Read(p.Ctx, local, remote)
}

func (p *party) side(rank int, k kind, offset, nbytes int, rng *rand.Rand) *side {
	s := new(side)
	for i := range 2 {
		m := p.memory(rank, k, offset+i, nbytes, rng.Uint64())
		if s.memories = append(s.memories, m); rank == 0 {
			s.tokens = append(s.tokens, p.advertise(m.Region, p2p.ReadWrite))
		}
	}
	return s
}

// sweep tries every pairing of the kinds of memory.
func (p *party) sweep(transfers, offset, nbytes int, only ...kind) {
	rng := rand.New(rand.NewPCG(uint64(len(p.world.Name)), uint64(nbytes)))
	sides := [2]map[kind]*side{{}, {}}
	var kinds [2][]kind
	for rank := range sides {
		kinds[rank] = slices.DeleteFunc(p.kinds(rank), func(k kind) bool { return only != nil && !slices.Contains(only, k) })
		for _, k := range kinds[rank] {
			sides[rank][k] = p.side(rank, k, offset, nbytes+8<<10, rng)
		}
	}
	for _, there := range kinds[0] {
		for _, here := range kinds[1] {
			remote, local := sides[0][there], sides[1][here]
			for range transfers {
				what := p.randomTransfer(rng, remote, local, nbytes)
				p.verify(fmt.Sprintf("%s here and %s there, %s", here, there, what), slices.Concat(remote.memories, local.memories)...)
			}
		}
	}
}

func TestTransfersMoveExactlyTheirBytes(t *testing.T) {
	t.Parallel()
	each(t, slices.Concat(usualWorlds, []world{hostProcesses, hostSocket, spanUCX, fakePeers, fakeBothVisible, fakeOneSided, fakeTogether, cardTogether, cardTCP}), func(p *party) {
		switch {
		case raceDetector:
			p.sweep(2, 32, 10_000)
		case p.world.Fake != nil:
			p.sweep(4, 32, 100_000)
		default:
			p.sweep(25, 32, 300_000)
		}
	})
}

// These take several frames, chunks and threads, and lie deep in their allocations, across pieces.
func TestLongTransfersAtDeepOffsets(t *testing.T) {
	if testing.Short() {
		t.Skip("moves hundreds of MiB")
	}
	t.Parallel()
	each(t, []world{apart, spanTCP, spanUCX, fakeIPC, fakeTCP, cardIPC, cardTCP}, func(p *party) {
		p.sweep(3, 3<<20+16, 5<<20, slice, virtual)
		remote, local, token := p.pair(17<<20+3, p2p.ReadWrite)
		if copy(local.want, remote.want); !p.owns {
			p.OK(p.conn.Read(p.Ctx, local.Range(0, local.Len()), token.Range(0, token.Len())))
		}
		p.verify("one long block", remote, local)
	})
}

// UCCL's one-sided IPC test has 8 operations on 4 KiB buffers, from GPU memory and from pinned host memory.
func TestTheSixteenOneSidedIPCCases(t *testing.T) {
	cases := func(p *party) {
		if self, peer := p.endpoint.Self().Device, p.conn.Peer().Device; (p.world.Card && must(tutti.DeviceCount())(p) > 1) || (!p.world.Card && p.world.Fake.GPUs > 1) {
			equal(p, "whether the GPUs are the same", self.Same(peer), false)
		} else if equal(p, "whether the GPUs are the same", self.Same(peer), true); p.owns {
			p.Log("measured: these cases stayed on one GPU,", self)
		}
		for i := range 16 {
			writes, async, buffers, here := i&1 != 0, i&2 != 0, 1+3*(i>>2&1), []kind{legacy, shared}[i>>3]
			var memories []*memory
			var locals []p2p.Local
			var remotes []p2p.Remote
			for b := range buffers {
				remote, local := p.memory(0, legacy, 0, 4096, uint64(8*i+b)), p.memory(1, here, 0, 4096, uint64(8*i+b+4))
				token := p.advertise(remote.Region, p2p.ReadWrite)
				if memories = append(memories, remote, local); writes {
					copy(remote.want, local.want)
				} else {
					copy(local.want, remote.want)
				}
				if !p.owns {
					equal(p, "the path", must(p.conn.PathTo(p.Ctx, token))(p).Kind, p2p.CUDAIPC)
					locals, remotes = append(locals, local.Range(0, 4096)), append(remotes, token.Range(0, 4096))
				}
			}
			if !p.owns {
				p.OK(p.transfer(writes, async, join(locals), join(remotes)))
			}
			p.verify(fmt.Sprint("case ", i), memories...)
		}
	}
	each(t, []world{fakeIPC, fakeBothVisible, cardIPC}, cases)
	t.Run("reversed", func(t *testing.T) {
		if n, _ := tutti.DeviceCount(); n < 2 && !reversed() {
			t.Skip("needs two GPUs")
		}
		reverseVisibility(t)
		each(t, []world{cardIPC}, cases)
	})
}

// Reading the same few bytes again and again keeps the memory small, except on a card, where offsets pass 4 GiB too.
func TestATransferOfMoreThan4GiB(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("moves 4 GiB")
	}
	each(t, []world{apart, spanTCP, cardIPC}, func(p *party) {
		const block, blocks = 1 << 20, 4097
		if !p.world.Card {
			remote, local, token := p.pair(2*block, p2p.ReadOnly)
			if copy(local.want, remote.want); !p.owns {
				numbers := append(make([]int32, blocks-1), 1)
				transfer := must(p.conn.Prepare(p.Ctx, local.Strided(0, block, block, 2), token.Strided(0, block, block, 2)))(p).StartRead(p.Ctx, numbers, numbers)
				p.OK(transfer.Wait())
				equal(p, "its length", transfer.Len(), blocks*block)
			}
			p.verify("the last block", remote, local)
			return
		}
		const nbytes = blocks*block + 5
		whole := p.allocate(legacy, nbytes+1)
		region := must(p.endpoint.Register(whole.Slice(0, nbytes)))(p)
		marks := []int{0, 1<<31 - 8, 1<<32 - 8, nbytes - 15}
		for _, at := range marks {
			p.OK(tutti.Copy(whole.Slice(at, at+16), tutti.Host(noise(uint64(at%251+p.Index()), 16))))
		}
		if token := p.advertise(region, p2p.ReadOnly); !p.owns {
			p.OK(p.conn.Read(p.Ctx, region.Range(0, nbytes), token.Range(0, nbytes)))
			for _, at := range marks {
				want := noise(uint64(at%251), 16)
				if at+16 > nbytes {
					want[15] = noise(uint64(at%251+1), 16)[15]
				}
				equal(p, fmt.Sprint("the bytes at ", at), p.Bytes(whole.Slice(at, at+16)), want)
			}
		}
	})
}

func TestManyGoroutinesTransferInBothDirections(t *testing.T) {
	t.Parallel()
	each(t, append([]world{hostSocket, spanUCX}, usualWorlds...), func(p *party) {
		const goroutines = 40 // more than a window
		each := 100_001
		if raceDetector {
			each = 5001
		}
		var remotes, locals [2]*memory
		for rank := range 2 {
			remotes[rank], locals[1-rank] = p.memory(rank, p.usualKind(), 1, goroutines*each, uint64(rank)), p.memory(1-rank, p.usualKind(), 2, goroutines*each, uint64(2+rank))
		}
		p.OK(p.conn.Notify(p.Ctx, must(remotes[p.Index()].Advertise(0, goroutines*each, p2p.ReadWrite))(p).Bytes()))
		token, local := must(p2p.ParseToken(must(p.endpoint.Notification(p.Ctx))(p).Message))(p), locals[p.Index()]
		var all sync.WaitGroup
		for i := range goroutines {
			for rank := range 2 {
				dst, src := locals[1-rank].want[i*each:][:each], remotes[rank].want[i*each:][:each]
				if i%2 == 0 {
					dst, src = src, dst
				}
				copy(dst, src)
			}
			all.Go(func() {
				for range 3 {
					p.OK(p.transfer(i%2 == 0, i%4 < 2, local.Range(i*each, each), token.Range(i*each, each)))
				}
			})
		}
		all.Wait()
		p.verify("all goroutines", remotes[0], remotes[1], locals[0], locals[1])
	})
}

func TestADirectTransferAllocatesNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector empties pools")
	}
	each(t, []world{hostProcesses, cardIPC}, func(p *party) {
		for _, k := range []kind{shared, p.usualKind()} {
			remote, local := p.memory(0, k, 0, 8192, 1), p.memory(1, p.usualKind(), 0, 8192, 2)
			if token := p.advertise(remote.Region, p2p.ReadWrite); !p.owns {
				pools, numbers := must(p.conn.Prepare(p.Ctx, local.Strided(0, 64, 64, 128), token.Strided(0, 64, 128, 64)))(p), []int32{5, 3, 9}
				equal(p, "the allocations", testing.AllocsPerRun(200, func() {
					if p.conn.Write(p.Ctx, token.Range(0, 4096), local.Strided(0, 1024, 2048, 4)) != nil || pools.Read(p.Ctx, numbers, numbers) != nil {
						p.Error("a transfer failed")
					}
				}), 0)
				p.OK(pools.Close())
			}
		}
	})
}

func TestAFrameCostsNoMoreForTheTransfersOtherTokens(t *testing.T) {
	each(t, []world{spanTCP}, func(p *party) {
		const tokens, blocks = 1000, 40 // of one byte, so a frame is full by its pieces
		remote, local, _ := p.pair(2*tokens*blocks, p2p.ReadOnly)
		var data []byte
		for i := 0; p.owns && i < tokens; i++ {
			data = append(data, must(remote.Advertise(2*i*blocks, 2*blocks, p2p.ReadWrite))(p).Bytes()...)
		}
		var parts []p2p.Remote
		var last *p2p.Token
		data = p.fromOwner(data)
		for encoded := range slices.Chunk(data, len(data)/tokens) {
			last = must(p2p.ParseToken(encoded))(p)
			parts = append(parts, last.Strided(0, 1, 2, blocks))
		}
		if !p.owns {
			p.OK(p.conn.Write(p.Ctx, p2p.Concat(parts...), local.Range(1, tokens*blocks)))
			before := p.conn.Moved()
			p.OK(p.conn.Write(p.Ctx, p2p.Concat(parts...), local.Range(0, tokens*blocks)))
			lists := int(p.conn.Moved()-before) - tokens*blocks*(1+wire.PieceBytes)
			equal(p, "whether the tokens were listed about twice", lists < 3*tokens*wire.GrantBytes, true)
		}
		for i := range tokens * blocks {
			remote.want[2*i] = local.want[i]
		}
		if p.verify("all tokens", remote); p.owns {
			p.OK(p.endpoint.Revoke(p.Ctx, last))
		}
		if p.meet(); !p.owns {
			failsWith[*p2p.TokenError](p, p.conn.Write(p.Ctx, p2p.Concat(parts...), local.Range(1, tokens*blocks)), "has been revoked")
		}
		p.verify("the refusal", remote)
	})
}
