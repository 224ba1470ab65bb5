package p2p_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/goleak"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/ranktest/worlds"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transcript"
	"github.com/tutti/tutti/internal/transport/ucx"
	"github.com/tutti/tutti/p2p"
	"github.com/tutti/tutti/p2p/internal/device"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("TUTTI_INTERFACE", "lo") // for the example, which takes no settings
	goleak.VerifyTestMain(m)
}

// A world has an owner, rank 0, and a client. Their communicator only hands over metadata and tokens.
type world struct {
	worlds.World
	together  bool // the endpoints know that they share a process
	noCopy    bool
	transport string // if they are on different hosts
	hostOnly  int    // 1 + the rank whose endpoint is bound to no GPU
}

func fake(name string, cfg cudafake.Config) worlds.World {
	cfg.Kernel, cfg.Shuffle = device.Emulate, 1
	return worlds.World{Name: name, Processes: true, Fake: &cfg}
}

func seeingAll(w worlds.World) worlds.World {
	w.SeeAll = true
	return w
}

var (
	together      = world{World: worlds.World{Name: "host-together"}, together: true}
	apart         = world{World: worlds.World{Name: "host-apart"}}
	hostProcesses = world{World: worlds.World{Name: "host-processes", Processes: true}}
	hostSocket    = world{World: worlds.World{Name: "host-socket", Processes: true}, noCopy: true}
	spanTCP       = world{World: worlds.World{Name: "span-tcp"}, transport: "tcp"}
	spanProcesses = world{World: worlds.World{Name: "span-processes", Processes: true}, transport: "tcp"}
	spanUCX       = world{World: worlds.World{Name: "span-ucx", Processes: true}, transport: "ucx"}

	fakeIPC         = world{World: fake("fake-ipc", cudafake.Config{})}
	fakePeers       = world{World: fake("fake-peers", cudafake.Config{GPUs: 2, PeerAccess: true})}
	fakeBothVisible = world{World: seeingAll(fake("fake-visible", cudafake.Config{GPUs: 2, PeerAccess: true}))}
	fakeTCP         = world{World: fake("fake-tcp", cudafake.Config{}), transport: "tcp"}
	fakeOneSided    = world{World: fake("fake-hostclient", cudafake.Config{}), hostOnly: 2}
	fakeTogether    = world{World: worlds.World{Name: "fake-together", Fake: fake("", cudafake.Config{GPUs: 2, PeerAccess: true}).Fake}, together: true}
	cardIPC         = world{World: worlds.World{Name: "card-ipc", Card: true, Processes: true}}
	cardTogether    = world{World: worlds.World{Name: "card-together", Card: true}, together: true}
	cardTCP         = world{World: worlds.World{Name: "card-tcp", Card: true}, transport: "tcp"}

	usualWorlds = []world{together, apart, spanTCP, fakeIPC, fakeTCP, cardIPC}
)

// A party is a rank with an endpoint that is connected to the other's.
type party struct {
	*worlds.Rank
	world    world
	owns     bool
	endpoint *p2p.Endpoint
	conn     *p2p.Conn
	log      *transcript.Buffer
	frees    []func()
	scratch  []byte // verify's
}

func each(t *testing.T, in []world, body func(p *party)) {
	t.Helper()
	for _, w := range in {
		if w.transport == "ucx" && os.Getenv("REQUIRE_CLUSTER") != "1" {
			if err := ucx.Load(os.Getenv("TUTTI_UCX_LIBRARY")); err != nil {
				t.Run(w.Name, func(t *testing.T) { t.Skip("needs UCX:", err) })
				continue
			}
		}
		worlds.Each(t, []worlds.World{w.World}, 2, func(r *worlds.Rank) {
			p := &party{Rank: r, world: w, owns: r.Rank() == 0, log: new(transcript.Buffer)}
			if w.hostOnly == r.Rank()+1 {
				r.Device = nil
			}
			p.endpoint = p.open()
			defer p.endpoint.Close(r.Ctx) //nolint:errcheck // only after a failure does it do anything
			p.conn = p.connect(p.endpoint)
			body(p)
			p.meet()
			r.OK(p.endpoint.Close(r.Ctx))
			for _, free := range p.frees {
				free()
			}
		})
	}
}

func (p *party) open(opts ...p2p.Option) *p2p.Endpoint {
	p.Helper()
	opts = append([]p2p.Option{
		p2p.WithName([]string{"owner", "client"}[p.Index()]), p2p.WithTimeout(30 * time.Second), p2p.WithLogger(p.log.Logger()),
		p2p.WithSettings(func(s *settings.Settings) {
			if s.Interface, s.SingleCopy = "lo", !p.world.noCopy; p.world.transport != "" {
				s.HostID, s.Transport = fmt.Sprint(p.Index()), p.world.transport
			}
		}),
	}, opts...)
	if !p.world.together {
		opts = append(opts, p2p.Apart())
	}
	return must(p2p.Open(p.Device, opts...))(p)
}

func (p *party) connect(e *p2p.Endpoint) *p2p.Conn {
	p.Helper()
	if metadata := p.fromOwner(e.Metadata()); !p.owns {
		return must(e.Connect(p.Ctx, metadata))(p)
	}
	return must(e.Accept(p.Ctx))(p)
}

func (p *party) meet() {
	p.Helper()
	p.conn.Synchronise()
	p.OK(p.Barrier(p.Ctx))
	p.conn.Synchronise()
}

func (p *party) fromOwner(data []byte) []byte {
	p.Helper()
	size := []int64{int64(len(data))}
	p.OK(p.Broadcast(p.Ctx, tutti.Host(size), tutti.Host(size), 0))
	if !p.owns {
		data = make([]byte, size[0])
	}
	p.OK(p.Broadcast(p.Ctx, tutti.Host(data), tutti.Host(data), 0))
	return data
}

// advertise gives both parties a token for all of the owner's region.
func (p *party) advertise(r *p2p.Region, access p2p.Access) *p2p.Token {
	p.Helper()
	var data []byte
	if p.owns {
		data = must(r.Advertise(0, r.Len(), access))(p).Bytes()
	}
	return must(p2p.ParseToken(p.fromOwner(data)))(p)
}

// A kind is a way in which memory comes to be.
type kind string

const (
	slice   kind = "a slice"
	shared  kind = "AllocHost"
	legacy  kind = "cudaMalloc"
	virtual kind = "expandable segments"
	pooled  kind = "cudaMallocAsync"
)

// kinds returns those that a rank can have, with the usual one last.
func (p *party) kinds(rank int) []kind {
	if (p.world.Fake == nil && !p.world.Card) || p.world.hostOnly == rank+1 {
		return []kind{shared, slice}
	}
	return []kind{shared, slice, pooled, virtual, legacy}
}

func (p *party) usualKind() kind {
	kinds := p.kinds(p.Index())
	return kinds[len(kinds)-1]
}

func (p *party) cuda(f func(cuda.Current) error) {
	p.Helper()
	cur := (*gpu.Device)(p.Device).Context().Enter()
	defer cur.Exit()
	p.OK(f(cur))
}

func (p *party) allocate(k kind, nbytes int) tutti.Buffer {
	p.Helper()
	if k == slice {
		return tutti.Host(make([]byte, nbytes))
	}
	const pieceBytes = 2 << 20
	var ptr cuda.Ptr
	var free func(cuda.Current) error
	p.cuda(func(cur cuda.Current) (err error) {
		switch k {
		case virtual:
			ptr, err = cur.AllocVirtual((nbytes+pieceBytes-1)/pieceBytes, pieceBytes, true)
			free = func(cur cuda.Current) error { return cur.FreeVirtual(ptr) }
		case pooled:
			if ptr, err = cur.AllocPooled(0, uint64(nbytes)); err == nil {
				err = cur.SyncStream(0)
			}
			free = func(cur cuda.Current) error { return cur.FreePooled(0, ptr) }
		default:
			ptr, err = cur.Alloc(uint64(nbytes))
			free = func(cur cuda.Current) error { return cur.Free(ptr) }
		}
		return err
	})
	p.frees = append(p.frees, func() { p.cuda(free) })
	return must(p.Device.Wrap(uintptr(ptr), tutti.TypeUint8, nbytes))(p)
}

// A memory is a region of one rank, with what both ranks expect it to hold.
type memory struct {
	*p2p.Region              // nil on the other rank
	whole       tutti.Buffer // with the guards around the region
	guarded     []byte
	want        []byte // the region's part of guarded
}

// memory fills a region and its guards with noise that both ranks draw alike. It starts at offset in its allocation.
func (p *party) memory(rank int, k kind, offset, nbytes int, seed uint64) *memory {
	p.Helper()
	guard := 64
	if k == shared {
		offset, guard = 0, 0
	}
	m := &memory{guarded: noise(seed, offset+nbytes+guard)}
	if m.want = m.guarded[offset:][:nbytes]; rank != p.Index() {
		return m
	}
	if k == shared {
		m.Region = must(p.endpoint.AllocHost(nbytes))(p)
		m.whole = m.Buffer()
	} else {
		m.whole = p.allocate(k, len(m.guarded))
		m.Region = must(p.endpoint.Register(m.whole.Slice(offset, offset+nbytes)))(p)
	}
	p.OK(tutti.Copy(m.whole, tutti.Host(m.guarded)))
	return m
}

func noise(seed uint64, nbytes int) []byte {
	data := make([]byte, nbytes+7)
	for rng, at := rand.NewPCG(seed, 0), 0; at < nbytes; at += 8 {
		binary.LittleEndian.PutUint64(data[at:], rng.Uint64())
	}
	return data[:nbytes:nbytes]
}

// pair returns memory of the usual kind on each rank, and a token for the owner's.
func (p *party) pair(nbytes int, access p2p.Access) (remote, local *memory, t *p2p.Token) {
	p.Helper()
	remote, local = p.memory(0, p.usualKind(), 48, nbytes, 1), p.memory(1, p.usualKind(), 16, nbytes, 2)
	return remote, local, p.advertise(remote.Region, access)
}

// verify has the ranks meet, and compares every byte.
func (p *party) verify(what string, memories ...*memory) {
	p.Helper()
	p.meet()
	for i, m := range memories {
		if m.Region == nil {
			continue
		}
		p.scratch = slices.Grow(p.scratch[:0], len(m.guarded))[:len(m.guarded)]
		p.OK(tutti.Copy(tutti.Host(p.scratch), m.whole))
		if got := p.scratch; !bytes.Equal(got, m.guarded) {
			at := 0
			for got[at] == m.guarded[at] {
				at++
			}
			ranktest.Stop(p, "%s: byte %d of memory %d is %#x, want %#x", what, at, i, got[at], m.guarded[at])
		}
	}
	p.meet()
}

func must[T any](value T, err error) func(testing.TB) T { return ranktest.Must(value, err) }

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	ranktest.Equal(t, what, got, want)
}

func failsWith[E error](t testing.TB, err error, words ...string) {
	t.Helper()
	_ = ranktest.Failure[E](t, err, words...)
}

const reversedVariable = "TUTTI_TEST_REVERSED"

func reversed() bool { return os.Getenv(reversedVariable) != "" }

// reverseVisibility has the test's child processes see the first two GPUs in the other order.
func reverseVisibility(t *testing.T) {
	if !reversed() {
		gpus := must(p2p.GPUs())(t)
		name := func(i int) string { return regexp.MustCompile(`GPU-[0-9a-f-]+`).FindString(gpus[i].String()) }
		t.Setenv("CUDA_VISIBLE_DEVICES", name(1)+","+name(0))
		t.Setenv(reversedVariable, "1")
	}
}

// buffers lets ranks that share a process pass each other theirs.
var buffers sync.Map

func firstByte(b tutti.Buffer) unsafe.Pointer { return unsafe.Pointer(&tutti.HostSlice[byte](b)[0]) }

// raise sets a word that a stream waits for.
func raise(b tutti.Buffer) { (*atomic.Uint64)(firstByte(b)).Store(1) }
