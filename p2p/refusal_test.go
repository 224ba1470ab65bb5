package p2p_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/p2p"
	"github.com/tutti/tutti/p2p/internal/blocks"
	"github.com/tutti/tutti/p2p/internal/device"
	"github.com/tutti/tutti/p2p/internal/wire"
)

func TestBadRangesAreRefusedAndChangeNoByte(t *testing.T) {
	each(t, usualWorlds, func(p *party) {
		remote, local, token := p.pair(1000, p2p.ReadWrite)
		readOnly := p.advertise(remote.Region, p2p.ReadOnly)
		if p.owns {
			_, err := remote.Advertise(900, 101, p2p.ReadOnly)
			failsWith[*tutti.ArgumentError](p, err, "101 bytes at offset 900 are out of bounds: the region has 1000 bytes")
		} else {
			good := token.Range(0, 50)
			for words, second := range map[string]p2p.Remote{
				"50 bytes at offset 951 are out of bounds: the advertised range has 1000": token.Range(951, 50),
				"5 blocks of 10 bytes at offset 0 with a stride of 248 are out of bounds": token.Strided(0, 10, 248, 5),
				"stride of 4611686018427387904 are out of bounds":                         token.Strided(0, 10, 1<<62, 5),
				"offset 9223372036854775807 are out of bounds":                            token.Range(math.MaxInt, 50),
				"is negative":                            token.Range(-1, 50),
				"overlap":                                token.Strided(0, 10, 9, 5),
				"has 100 bytes, but the remote side 101": token.Range(0, 51),
				"read-only":                              readOnly.Range(100, 50),
			} {
				failsWith[*tutti.ArgumentError](p, p.conn.Write(p.Ctx, p2p.Concat(good, second), local.Range(0, 100)), words)
			}
			failsWith[*tutti.ArgumentError](p, p.conn.StartRead(p.Ctx, local.Range(951, 50), good).Wait(), "the region has 1000 bytes")
			p.OK(p.conn.Read(p.Ctx, p2p.Local{}, token.Range(1000, 0)))

			_, err := p.conn.Prepare(p.Ctx, local.Strided(0, 10, 10, 9), token.Strided(0, 20, 20, 9))
			failsWith[*tutti.ArgumentError](p, err, "blocks of 10 bytes and of 20")
			pools := must(p.conn.Prepare(p.Ctx, local.Strided(0, 10, 10, 20), token.Strided(0, 10, 10, 30)))(p)
			numbers := []int32{0, 1, 2, 3, 4, 5, 6, 7, 8}
			failsWith[*tutti.ArgumentError](p, pools.Write(p.Ctx, append(numbers[:8:8], 30), numbers), "remote block 30, at position 8", "0 to 29")
			failsWith[*tutti.ArgumentError](p, pools.Read(p.Ctx, append([]int32{-1}, numbers[1:]...), numbers), "local block -1")
			failsWith[*tutti.ArgumentError](p, pools.Read(p.Ctx, numbers[1:], numbers), "8 local blocks, but 9")
			for _, count := range []int{64, device.MostPicks(10) + 1} { // for one launch, and for two
				good := make([]int32, count)
				bad := append(good[1:count:count], 20)
				failsWith[*tutti.ArgumentError](p, pools.Write(p.Ctx, good, bad), fmt.Sprint("local block 20, at position ", count-1))
			}
			p.OK(pools.Close())
			equal(p, "whether it is closed", errors.Is(pools.Read(p.Ctx, numbers, numbers), p2p.ErrClosed), true)
		}
		p.verify("the refusals", remote, local)
	})
}

func TestForgedTokensAreRefused(t *testing.T) {
	each(t, usualWorlds, func(p *party) {
		remote, local, token := p.pair(1000, p2p.ReadOnly)
		for _, change := range []func(*wire.Token){
			func(t *wire.Token) { t.Writable = true },
			func(t *wire.Token) { t.Bytes++ },
			func(t *wire.Token) { t.Secret[15] ^= 1 },
			func(t *wire.Token) { t.Grant++ },
			func(t *wire.Token) { t.OnGPU = !t.OnGPU },
		} {
			if forged := token.Altered(change); p.owns {
				failsWith[*tutti.ArgumentError](p, p.endpoint.Revoke(p.Ctx, forged), "not one that was advertised")
			} else {
				must(p.conn.PathTo(p.Ctx, token))(p) // the true one is in use
				failsWith[*p2p.TokenError](p, p.transfer(forged.Writable(), false, local.Range(0, 1000), forged.Range(0, 1000)), `"owner"`, "not one that was advertised")
			}
		}
		p.verify("the forgeries", remote, local)
	})
}

func TestTheOwnerChecksEveryFrame(t *testing.T) {
	each(t, []world{spanTCP, fakeTCP}, func(p *party) {
		remote, local, token := p.pair(1000, p2p.ReadWrite)
		readOnly, unopened := p.advertise(remote.Region, p2p.ReadOnly), p.advertise(remote.Region, p2p.ReadWrite)
		if first := (blocks.Piece{Bytes: 10}); !p.owns {
			must(p.conn.PathTo(p.Ctx, token))(p)
			must(p.conn.PathTo(p.Ctx, readOnly))(p)
			for _, second := range []blocks.Piece{{Offset: 991, Bytes: 10}, {Offset: math.MaxUint64 - 4, Bytes: 10}, {Memory: 1, Bytes: 10}} {
				failsWith[*p2p.PeerError](p, p.conn.WriteUnchecked(token, 20, first, second), "out of bounds")
			}
			failsWith[*p2p.PeerError](p, p.conn.WriteUnchecked(token, 11, first), "do not make a frame")
			failsWith[*p2p.PeerError](p, p.conn.WriteUnchecked(readOnly, 10, first), "read-only")
			failsWith[*p2p.TokenError](p, p.conn.WriteUnchecked(unopened, 10, first), "not one that was advertised")
			p.OK(p.conn.WriteUnchecked(token, 10, blocks.Piece{Offset: 990, Bytes: 10}))
			failsWith[*p2p.PeerError](p, p.conn.SendBytes(p.Ctx, slices.Repeat([]byte{0xff}, 64)), "impossible frame")
		}
		clear(remote.want[990:])
		p.verify("the frames", remote, local)
	})
}

func TestARevokedTokenChangesNoByte(t *testing.T) {
	each(t, append([]world{hostSocket}, usualWorlds...), func(p *party) {
		for _, k := range p.kinds(0) {
			remote, local := p.memory(0, k, 8, 1000, 1), p.memory(1, p.usualKind(), 8, 1000, 2)
			kept, used, unused := p.advertise(remote.Region, p2p.ReadWrite), p.advertise(remote.Region, p2p.ReadWrite), p.advertise(remote.Region, p2p.ReadWrite)
			var pools *p2p.Prepared
			if !p.owns {
				pools = must(p.conn.Prepare(p.Ctx, local.Range(0, 10), used.Range(0, 10)))(p)
			}
			if p.meet(); p.owns {
				p.OK(errors.Join(p.endpoint.Revoke(p.Ctx, used), p.endpoint.Revoke(p.Ctx, unused), p.endpoint.Revoke(p.Ctx, used)))
			}
			if p.meet(); !p.owns {
				for _, token := range []*p2p.Token{used, unused} {
					failsWith[*p2p.TokenError](p, p.conn.Write(p.Ctx, p2p.Concat(kept.Range(0, 500), token.Range(500, 500)), local.Range(0, 1000)), "revoked")
				}
				failsWith[*p2p.TokenError](p, pools.Write(p.Ctx, []int32{0}, []int32{0}), "revoked")
				p.OK(errors.Join(pools.Close(), p.conn.Read(p.Ctx, local.Range(0, 7), kept.Range(0, 7))))
			}
			copy(local.want[:7], remote.want)
			if p.verify(string(k), remote, local); p.owns {
				p.OK(remote.Close(p.Ctx))
				_, err := remote.Advertise(0, 1, p2p.ReadOnly)
				equal(p, "whether it is closed", errors.Is(err, p2p.ErrClosed), true)
			}
			if p.meet(); !p.owns {
				failsWith[*p2p.TokenError](p, p.conn.Read(p.Ctx, local.Range(0, 7), kept.Range(0, 7)), "revoked")
				p.OK(local.Close(p.Ctx))
			}
		}
	})
}

func TestNothingIsWrittenOnceRevokeHasReturned(t *testing.T) {
	each(t, append([]world{hostSocket}, usualWorlds...), func(p *party) {
		const nbytes = 3 << 20
		remote, local, _ := p.pair(nbytes, p2p.ReadOnly)
		for round := range 4 {
			token := p.advertise(remote.Region, p2p.ReadWrite)
			if p.owns {
				must(p.endpoint.Notification(p.Ctx))(p)
				time.Sleep(time.Duration(round) * 300 * time.Microsecond)
				p.OK(p.endpoint.Revoke(p.Ctx, token))
				p.OK(tutti.Copy(remote.whole, tutti.Host(remote.guarded)))
			} else {
				err := p.conn.Write(p.Ctx, token.Range(0, 1), local.Range(0, 1), p2p.ThenNotify(nil))
				for err == nil {
					err = p.conn.Write(p.Ctx, token.Range(0, nbytes), local.Range(0, nbytes))
				}
				failsWith[*p2p.TokenError](p, err, "revoked")
			}
			p.verify(fmt.Sprint("round ", round), remote)
		}
	})
}

func TestARestartedPeerRefusesItsOldTokensAndMetadata(t *testing.T) {
	each(t, usualWorlds, func(p *party) {
		remote, local, old := p.pair(1000, p2p.ReadWrite)
		metadata := p.fromOwner(p.endpoint.Metadata())
		if p.owns {
			p.OK(p.endpoint.Close(p.Ctx))
			p.endpoint = p.open()
			remote.Region = must(p.endpoint.Register(remote.Buffer()))(p) // the same address, and the same number for its grant
		}
		fresh := p.advertise(remote.Region, p2p.ReadWrite)
		if !p.owns {
			<-p.conn.Done()
			failsWith[*p2p.PeerError](p, p.conn.Write(p.Ctx, old.Range(0, 9), local.Range(0, 9)), `"owner"`, "closed the connection")
			_, err := p.endpoint.Connect(p.Ctx, metadata)
			failsWith[*p2p.PeerError](p, err, "restarted")
		}
		if p.conn = p.connect(p.endpoint); !p.owns {
			failsWith[*p2p.TokenError](p, p.conn.Write(p.Ctx, old.Range(0, 9), local.Range(0, 9)), "before a restart")
			p.OK(p.conn.Write(p.Ctx, fresh.Range(9, 9), local.Range(0, 9)))
		}
		copy(remote.want[9:18], local.want)
		p.verify("after the restart", remote, local)
	})
}

func TestABufferOnAnotherGPUIsRefusedNamingBoth(t *testing.T) {
	each(t, []world{fakeTogether}, func(p *party) {
		own, other := p.endpoint.Self().Device, p.conn.Peer().Device
		buffers.Store(p.Index(), p.allocate(legacy, 8))
		p.meet()
		theirs, _ := buffers.Load(1 - p.Index())
		_, err := p.endpoint.Register(theirs.(tutti.Buffer))
		failsWith[*tutti.ArgumentError](p, err, "the buffer is on "+other.String(), "bound to "+own.String())
		failsWith[*tutti.ArgumentError](p, p.conn.Send(p.Ctx, theirs.(tutti.Buffer)), other.PCI.String(), own.PCI.String())

		p.Device = nil
		onHost := p.open()
		_, err = onHost.Register(theirs.(tutti.Buffer))
		failsWith[*tutti.ArgumentError](p, err, other.String(), "bound to host memory")
		region := must(onHost.Register(tutti.Host([]byte{1})))(p)
		failsWith[*tutti.ArgumentError](p, p.conn.Read(p.Ctx, region.Range(0, 0), p2p.Remote{}), "belongs to the endpoint")
		p.OK(onHost.Close(p.Ctx))
		p.frees = nil
	})
}

func TestMemoryThatIsFreedWhileRegisteredIsNotTouched(t *testing.T) {
	each(t, []world{fakeIPC, fakeTCP, cardIPC}, func(p *party) {
		remote, local, token := p.pair(4<<20, p2p.ReadWrite)
		spare := p.memory(1, slice, 0, 8, 3)
		if !p.owns {
			p.OK(p.conn.Read(p.Ctx, spare.Range(0, 8), token.Range(0, 8)))
		}
		p.meet()
		p.frees[0]()
		p.frees = nil
		successor := p.memory(p.Index(), legacy, 48, 4<<20, 4) // very likely at the same address
		if p.owns {
			ranktest.Eventually(p, "the sweep", func() bool { _, err := remote.Advertise(0, 1, p2p.ReadOnly); return err != nil })
			p.OK(remote.Close(p.Ctx))
		}
		if p.meet(); !p.owns {
			failsWith[*p2p.TokenError](p, p.conn.Write(p.Ctx, token.Range(0, 8), spare.Range(0, 8)), "revoked")
		}
		if fresh := p.advertise(successor.Region, p2p.ReadOnly); !p.owns {
			failsWith[*tutti.ArgumentError](p, p.conn.Read(p.Ctx, local.Range(0, 8), fresh.Range(0, 8)), "freed while it was registered")
		}
		p.verify("the new allocation", successor)
	})
}

func TestClosingARegionUnmapsItInThePeer(t *testing.T) {
	each(t, []world{fakeIPC}, func(p *party) {
		free := func() (nbytes uint64) {
			p.cuda(func(cur cuda.Current) (err error) { nbytes, _, err = cur.MemoryInfo(); return err })
			return nbytes
		}
		local, before := p.memory(1, slice, 0, 8, 1), free()
		for _, k := range []kind{legacy, virtual} {
			p.meet()
			remote := p.memory(0, k, 0, 4<<20, 2)
			if token := p.advertise(remote.Region, p2p.ReadOnly); !p.owns {
				p.OK(p.conn.Read(p.Ctx, local.Range(0, 8), token.Range(0, 8)))
			}
			if p.meet(); p.owns {
				p.OK(remote.Close(p.Ctx))
				p.frees[0]()
				p.frees = nil
				equal(p, "the free memory", free(), before)
			}
		}
	})
}

func TestDamagedMetadataAndTokensAreRefused(t *testing.T) {
	each(t, []world{together}, func(p *party) {
		_, _, token := p.pair(1, p2p.ReadOnly)
		metadata := p.endpoint.Metadata()
		newer, flipped := slices.Clone(metadata), slices.Clone(metadata)
		newer[7], flipped[20] = 2, ^flipped[20]
		for words, data := range map[string][]byte{"0 bytes": nil, "it is a token": token.Bytes(), "version 2": newer, "checksum": flipped, "instead of": metadata[:50]} {
			_, err := p.endpoint.Connect(p.Ctx, data)
			failsWith[*tutti.ArgumentError](p, err, words)
		}
		_, err := p2p.ParseToken(metadata)
		failsWith[*tutti.ArgumentError](p, err, "it is an endpoint's metadata")
		_, err = p.endpoint.AllocHost(1 << 47)
		failsWith[*tutti.ArgumentError](p, err, "cannot provide")
		ended, cancel := context.WithCancel(p.Ctx)
		cancel()
		_, err = p.endpoint.Accept(ended)
		equal(p, "Accept's error", err, context.Canceled)
		_, err = p.endpoint.Connect(ended, metadata)
		equal(p, "Connect's error", fmt.Sprint(err), "tutti: p2p: gave up connecting: context canceled")
	})
}

func TestNilAndZeroMemoryIsRefused(t *testing.T) {
	each(t, []world{together}, func(p *party) {
		_, local, token := p.pair(8, p2p.ReadWrite)
		if p.owns {
			return
		}
		for _, none := range []*p2p.Region{nil, {}} {
			failsWith[*tutti.ArgumentError](p, p.conn.Read(p.Ctx, none.Range(0, 0), token.Range(0, 0)), "the region is nil")
			_, err := none.Advertise(0, 0, p2p.ReadOnly)
			failsWith[*tutti.ArgumentError](p, err, "the region is nil")
			p.OK(none.Close(p.Ctx))
		}
		for _, none := range []*p2p.Token{nil, {}} {
			failsWith[*tutti.ArgumentError](p, p.conn.Write(p.Ctx, none.Range(0, 8), local.Range(0, 8)), "the token is nil")
		}
	})
}

func TestARevocationInMidTransferIsNotCalledARefusal(t *testing.T) {
	each(t, []world{spanTCP}, func(p *party) {
		const block = 1 << 20
		remote, local, token := p.pair(block, p2p.ReadWrite)
		if numbers := make([]int32, 1<<20); !p.owns {
			pools := must(p.conn.Prepare(p.Ctx, local.Range(0, block), token.Range(0, block)))(p)
			failsWith[*p2p.TokenError](p, pools.Write(p.Ctx, numbers, numbers), "revoked", "part of")
			return
		}
		ranktest.Eventually(p, "the first frame", func() bool { return p.conn.Moved() > 4*block })
		p.OK(remote.Close(p.Ctx))
	})
}
