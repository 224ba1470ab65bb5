package p2p_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/p2p"
)

func TestEachKindOfMemoryTakesItsPath(t *testing.T) {
	const fallback = "!"
	ipc := []p2p.PathKind{p2p.SharedMemory, p2p.KernelCopy, p2p.UnixSocket + fallback, p2p.CUDAIPC, p2p.CUDAIPC}
	for _, c := range []struct {
		world
		want   []p2p.PathKind // in the order of kinds
		reason string
	}{
		{together, []p2p.PathKind{p2p.SameProcess, p2p.SameProcess}, "in this process"},
		{apart, ipc[:2], "on this host"},
		{hostSocket, []p2p.PathKind{p2p.SharedMemory, p2p.UnixSocket}, "TUTTI_SINGLE_COPY"},
		{spanTCP, []p2p.PathKind{p2p.TCP, p2p.TCP}, "another host"},
		{spanUCX, []p2p.PathKind{p2p.UCX, p2p.UCX}, "another host"},
		{fakeIPC, ipc, "one GPU"},
		{fakeBothVisible, ipc, "peer access"},
		{fakePeers, append(ipc[:3:3], ipc[2], ipc[2]), "hides that GPU"},
		{fakeOneSided, append(ipc[:2:2], p2p.UnixSocket, p2p.UnixSocket, p2p.UnixSocket), "bound to none"},
	} {
		each(t, []world{c.world}, func(p *party) {
			warnings := map[string]bool{}
			for i, k := range p.kinds(0) {
				token := p.advertise(p.memory(0, k, 0, 100, 0).Region, p2p.ReadOnly)
				if p.owns {
					continue
				}
				path := must(p.conn.PathTo(p.Ctx, token))(p)
				if k == slice || k == legacy {
					equal(p, "the connection's path", p.conn.Path() == path, i+1 == len(c.want))
				}
				if path.Fallback {
					path.Kind, warnings[path.Reason] = path.Kind+fallback, true
				}
				equal(p, "the path to "+string(k), path.Kind, c.want[i])
			}
			if !p.owns {
				equal(p, "the warnings", strings.Count(p.log.String(), "falling back"), len(warnings))
				equal(p, "whether this says why: "+p.conn.Path().String(), strings.Contains(p.conn.Path().Reason, c.reason), true)
			}
		})
	}
}

func TestAFallbackFailsOnRequest(t *testing.T) {
	each(t, []world{apart, fakeIPC, cardIPC}, func(p *party) {
		p.OK(p.endpoint.Close(p.Ctx))
		p.endpoint = p.open(p2p.WithoutFallback())
		p.conn = p.connect(p.endpoint)
		slow, words := pooled, "cudaMallocAsync"
		if p.Device == nil {
			slow, words = slice, "operation not permitted"
			p.conn.DenyKernelCopy(syscall.EPERM)
		}
		remote, fast, local := p.memory(0, slow, 0, 100, 1), p.memory(0, shared, 0, 100, 2), p.memory(1, slice, 0, 100, 3)
		tokens := []*p2p.Token{p.advertise(remote.Region, p2p.ReadOnly), p.advertise(fast.Region, p2p.ReadOnly)}
		if copy(local.want[:9], fast.want); !p.owns {
			err := p.conn.Read(p.Ctx, local.Range(0, 100), tokens[0].Range(0, 100))
			equal(p, "the path", ranktest.Failure[*p2p.FallbackError](p, err, words).Path.Kind, p2p.UnixSocket)
			p.OK(p.conn.Read(p.Ctx, local.Range(0, 9), tokens[1].Range(0, 9)))
		}
		p.verify("the reads", local)
	})
}

func TestAMixtureOfHostMemoriesStaysOffTheSocket(t *testing.T) {
	each(t, []world{hostProcesses}, func(p *party) {
		const half = 1 << 16
		mapped, plain, local := p.memory(0, shared, 0, half, 1), p.memory(0, slice, 0, half, 2), p.memory(1, slice, 0, 2*half, 3)
		first, second := p.advertise(mapped.Region, p2p.ReadOnly), p.advertise(plain.Region, p2p.ReadOnly)
		if copyBlocks([][]byte{local.want}, [][]byte{mapped.want, plain.want}); !p.owns {
			p.OK(p.conn.Read(p.Ctx, local.Range(0, 2*half), p2p.Concat(first.Range(0, half), second.Range(0, half))))
			equal(p, "whether the socket carried it", p.conn.Moved() > half, p.conn.Path().Kind == p2p.UnixSocket)
		}
		p.verify("the mixture", local)
	})
}
