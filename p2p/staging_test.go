package p2p_test

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/tutti/tutti/p2p"
)

func TestALongTransferBetweenGPUAndHostIsStagedInParts(t *testing.T) {
	if testing.Short() {
		t.Skip("moves tens of MiB")
	}
	each(t, []world{fakeIPC, cardIPC}, func(p *party) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
		const block, count = 100_003, 130 // three parts, which end within blocks
		for _, kinds := range [][2]kind{{legacy, slice}, {slice, legacy}} {
			remote, local := p.memory(0, kinds[0], 16, block*count, 1), p.memory(1, kinds[1], 5, block*count, 2)
			token, rng := p.advertise(remote.Region, p2p.ReadWrite), rand.New(rand.NewPCG(1, 2))
			for _, writes := range []bool{false, true} {
				var here, there []int32
				for i, j := range rng.Perm(count) {
					here, there = append(here, int32(i)), append(there, int32(j))
					if mine, theirs := local.want[i*block:][:block], remote.want[j*block:][:block]; writes {
						copy(theirs, mine)
					} else {
						copy(mine, theirs)
					}
				}
				if !p.owns {
					pools := must(p.conn.Prepare(p.Ctx, local.Strided(0, block, block, count), token.Strided(0, block, block, count)))(p)
					p.OK(p.post(pools, writes, false, here, there))
					p.OK(pools.Close())
					equal(p, "the places for launches that are still taken", p.endpoint.Launches(), 0)
				}
				p.verify(string(kinds[0]), remote, local)
			}
		}
	})
}
