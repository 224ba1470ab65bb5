// Package device does Helix's arithmetic on a GPU.
//
// Attention is three launches. The first lays the batch's tiles of 16 tokens end to end and cuts them into
// equal segments. In the second, a team of warps attends over one segment for some heads of one KV head, and
// leaves its result for each sequence in the slot segment+sequence. The third reduces the slots into messages.
// The host reads neither lengths nor tables, and no kernel waits for another.
//
// The kernels are CUDA C++ in src, compiled to PTX by go generate. Emulate is their twin for the fake driver.
package device

import (
	"errors"
	"sync"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/gpu/work"
)

// Kernels implements [shard.Kernels]. Its calls share scratch memory, so the GPU must run them one after another.
type Kernels struct {
	g        shard.Geometry
	device   *gpu.Device
	schedule schedule
	room     launchRoom

	plan, attend, reduce, append, pack, merge *kernel
	starts, notes, outputs, stats             call.Buffer

	exchange *work.Operation
	dsts     [exchangeDsts]call.Buffer
	srcs     [1]call.Buffer
	standIns [2]call.Buffer // see reachable

	mu     sync.Mutex // TakeFault may come from any goroutine
	fault  call.Buffer
	record [faultWords]int32
	// The arguments of copy, and a function of them that is bound once, so that it allocates nothing.
	from, to call.Buffer
	copier   func() error
}

var _ shard.Kernels = (*Kernels)(nil)

// New compiles the kernels that a geometry needs, and allocates their scratch memory.
func New(d *gpu.Device, g *shard.Geometry) (*Kernels, error) {
	return newTuned(d, g, d.Info(), defaultTuning)
}

func newTuned(d *gpu.Device, g *shard.Geometry, info cuda.DeviceInfo, t tuning) (*Kernels, error) {
	k := &Kernels{g: *g, device: d, exchange: defineExchange(g)}
	k.copier = func() error { return gpu.Copy(k.to, k.from) }
	var err error
	get := func(name string) (found *kernel) {
		if err == nil {
			found, err = load(d, name)
		}
		return found
	}
	alloc := func(t dtype.Type, count int) (b call.Buffer) {
		if err == nil {
			b, err = d.Alloc(t, count)
		}
		return b
	}
	k.pack, k.merge, k.fault = get(packKernel), get(messagesKernel), alloc(dtype.Int32, faultWords)
	if g.PageTokens > 0 {
		k.schedule = newSchedule(g, info, t)
		k.plan, k.attend, k.reduce, k.append = get(planKernel), get(k.schedule.kernel), get(reduceKernel), get(appendKernel)
		rows := (k.schedule.segments + g.MaxBatch - 1) * g.Heads
		k.starts, k.notes = alloc(dtype.Uint64, g.MaxBatch+2), alloc(dtype.Int32, g.MaxBatch*shard.NoteWords)
		k.outputs, k.stats = alloc(dtype.Float32, rows*g.ValueSize), alloc(dtype.Float32, rows*2)
	}
	if err == nil {
		err = k.copy(k.fault, call.HostBuffer(k.record[:], dtype.Int32))
	}
	if err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

// Append implements [shard.Kernels].
func (k *Kernels) Append(stream *gpu.Stream, cache *shard.Cache, keys, values call.Buffer, tokens int) error {
	p := appending{Pages: pagesOf(&k.g, cache), Keys: keys.Addr, Fault: k.fault.Addr, Tokens: uint64(tokens)}
	if !k.g.Latent {
		p.Values = values.Addr
	}
	return k.append.spread(stream, cache.Batch*tokens*k.g.KVHeads*p.Pages.rowBytes()/16, 1, k.room.hold(wordsOf(&p)))
}

// Attend implements [shard.Kernels].
func (k *Kernels) Attend(stream *gpu.Stream, messages call.Buffer, cache *shard.Cache, queries call.Buffer) error {
	if cache.Batch == 0 {
		return nil
	}
	g, s := &k.g, &k.schedule
	p := attention{
		Pages: pagesOf(g, cache), Layout: layoutOf(g, cache.Batch), Queries: queries.Addr, Messages: messages.Addr,
		Starts: k.starts.Addr, Notes: k.notes.Addr, Outputs: k.outputs.Addr, Stats: k.stats.Addr,
		Heads: uint32(g.Heads), TeamHeads: uint32(s.teamHeads), Segments: uint32(s.segments), LeastTiles: uint32(s.leastTiles), Scale: g.Scale,
	}
	quads := g.Ranks * p.Layout.quads()
	p.Ways = uint32(s.ways(quads))
	params := k.room.hold(wordsOf(&p))
	if err := k.plan.launch(stream, 1, blockThreads, params); err != nil {
		return err
	}
	if err := k.attend.launch(stream, s.blocks, s.threads, params); err != nil {
		return err
	}
	return k.reduce.spread(stream, quads*int(p.Ways), 0, params)
}

// Pack implements [shard.Kernels].
func (k *Kernels) Pack(stream *gpu.Stream, messages call.Buffer, part *shard.Part, batch int) error {
	p := packing{partOf(part), layoutOf(&k.g, batch), messages.Addr}
	return k.pack.spread(stream, k.g.Ranks*p.Layout.quads(), 0, k.room.hold(wordsOf(&p)))
}

// Merge implements [shard.Kernels].
func (k *Kernels) Merge(stream *gpu.Stream, result *shard.Result, messages call.Buffer, batch int) error {
	p := messageMerge{targetOf(result), layoutOf(&k.g, batch), messages.Addr, k.fault.Addr}
	return k.merge.spread(stream, p.Layout.quads(), 1, k.room.hold(wordsOf(&p)))
}

// Merge merges count users' parts, which are stacked along the first dimension of parts.Output and parts.Stats.
// Its first call on a device compiles the kernel.
func Merge(stream *gpu.Stream, result *shard.Result, parts *shard.Part, count int) error {
	merge, err := load(stream.Device(), stackKernel)
	if err != nil {
		return err
	}
	p := stackMerge{targetOf(result), partOf(parts), uint64(count)}
	room := rooms.Get().(*launchRoom)
	defer rooms.Put(room)
	return merge.spread(stream, result.Rows*result.Size/4, 0, room.hold(wordsOf(&p)))
}

var rooms = sync.Pool{New: func() any { return new(launchRoom) }}

// TakeFault implements [shard.Kernels]. It is safe from any goroutine, also during and after Close.
func (k *Kernels) TakeFault() (shard.Fault, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.fault.Given {
		return shard.Fault{}, nil
	}
	r, onHost := &k.record, call.HostBuffer(k.record[:], dtype.Int32)
	if err := k.copy(onHost, k.fault); err != nil || shard.FaultKind(r[1]) == shard.NoFault {
		return shard.Fault{}, err
	}
	first := shard.Fault{Note: shard.Note{Length: r[0], Kind: shard.FaultKind(r[1]), Index: r[2], Value: r[3]}, Rank: r[4], Sequence: r[5]}
	clear(r[:])
	return first, k.copy(k.fault, onHost)
}

func (k *Kernels) copy(dst, src call.Buffer) error {
	cur := k.device.Context().Enter()
	defer cur.Exit()
	k.to, k.from = dst, src
	return cur.Relaxed(k.copier) // another library may be capturing a graph
}

// Close frees the scratch memory, which waits for all work on the GPU. It may be called again.
func (k *Kernels) Close() (err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, b := range [...]*call.Buffer{&k.starts, &k.notes, &k.outputs, &k.stats, &k.fault, &k.standIns[0], &k.standIns[1]} {
		if b.Given {
			err = errors.Join(err, k.device.Free(*b))
		}
		*b = call.Buffer{}
	}
	return err
}
