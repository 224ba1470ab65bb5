package device

import (
	"encoding/binary"
	"strings"

	"github.com/tutti/tutti/helix/internal/cpu"
	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/simd"
)

// Emulate does on the CPU what a launch of the named kernel does, and reports whether the name is one of this
// package's. It is the kernels' twin for the fake driver, and has package cpu do the arithmetic. Of attention's
// three launches the first two only ask for their scratch memory, and the last does all the work.
func Emulate(name string, params []uint64, memory func(p cuda.Ptr, nbytes uint64, write bool) []byte) (known bool) {
	t := twin(memory)
	switch {
	case name == planKernel || strings.HasPrefix(name, attendKernels):
		t.touchScratch(decode[attention](params))
	case name == reduceKernel:
		t.attend(decode[attention](params))
	case name == appendKernel:
		t.append(decode[appending](params))
	case name == packKernel:
		t.pack(decode[packing](params))
	case name == stackKernel:
		t.mergeStack(decode[stackMerge](params))
	case name == messagesKernel:
		p := decode[messageMerge](params)
		t.mergeMessages(p, func(rank, nbytes uint64) uint64 { return p.Messages + rank*nbytes })
	case name == exchangeKernel || name == probeKernel:
		t.exchange(params, name == probeKernel)
	default:
		return false
	}
	return true
}

func decode[T any](params []uint64) *T {
	value := new(T)
	copy(wordsOf(value), params)
	return value
}

type twin func(p cuda.Ptr, nbytes uint64, write bool) []byte

func (t twin) buffer(address uint64, typ dtype.Type, count int, write bool) call.Buffer {
	b := call.HostBuffer(t(cuda.Ptr(address), uint64(count*typ.Size()), write), typ)
	b.Count = count
	return b
}

func (l layout) geometry() *shard.Geometry {
	return &shard.Geometry{Ranks: int(l.Ranks), Heads: int(l.Ranks * l.OwnHeads), ValueSize: int(l.Size)}
}

func (t twin) messages(address uint64, l layout) call.Buffer {
	return t.buffer(address, dtype.Float32, int(l.Ranks)*l.geometry().Message(int(l.Batch)).Words, true)
}

func (t twin) cache(p *pages, g *shard.Geometry, write bool) *shard.Cache {
	g.Rank, g.Ranks, g.KVHeads, g.KeySize, g.Type = int(p.Rank), int(p.Ranks), int(p.KVHeads), int(p.KeySize), dtype.Type(p.Type)
	g.PageTokens, g.MaxBatch, g.HeadMajor = int(p.PageTokens), int(p.Batch), p.TokenBytes == uint64(p.rowBytes())
	elements := int(p.Count) * g.PageElements()
	return &shard.Cache{
		Keys: t.buffer(p.Keys, g.Type, elements, write), Values: t.buffer(p.Values, g.Type, elements, write),
		Table: t.buffer(p.Table, dtype.Int32, int(p.Batch)*int(p.Width), false), Lengths: t.buffer(p.Lengths, dtype.Int32, int(p.Batch), false),
		Pages: int(p.Count), Batch: int(p.Batch), Width: int(p.Width),
	}
}

func (t twin) part(p part, first, rows, size int) shard.Part {
	typ, stats := dtype.Type(p.Type), 1
	if shard.Form(p.Form) == shard.MaxSum {
		stats = 2
	}
	return shard.Part{
		Output: t.buffer(p.Output+uint64(first*size*typ.Size()), typ, rows*size, false),
		Stats:  t.buffer(p.Stats+uint64(first*stats*4), dtype.Float32, rows*stats, false), Form: shard.Form(p.Form),
	}
}

func (t twin) result(p target) *shard.Result {
	r := &shard.Result{Output: t.buffer(p.Output, dtype.Type(p.Type), int(p.Rows)*int(p.Size), true), Rows: int(p.Rows), Size: int(p.Size)}
	if p.LogSumExp != 0 {
		r.LogSumExp = t.buffer(p.LogSumExp, dtype.Float32, r.Rows, true)
	}
	return r
}

// run keeps the fault that f meets in the record, if there is one and it is empty. The host's kernels never fail.
func (t twin) run(g *shard.Geometry, record uint64, f func(k *cpu.Kernels)) {
	k := cpu.New(g, simd.Select("auto"), 1)
	f(k)
	if first, _ := k.TakeFault(); first.Kind != shard.NoFault && record != 0 {
		if words := t(cuda.Ptr(record), 4*faultWords, true); binary.LittleEndian.Uint32(words[4:]) == 0 {
			_, _ = binary.Encode(words, binary.LittleEndian, first)
		}
	}
	_ = k.Close()
}

func (t twin) touchScratch(p *attention) {
	batch := int(p.Pages.Batch)
	rows := (int(p.Segments) + batch - 1) * int(p.Heads)
	t.buffer(p.Starts, dtype.Uint64, batch+2, true)
	t.buffer(p.Notes, dtype.Int32, batch*shard.NoteWords, true)
	t.buffer(p.Outputs, dtype.Float32, rows*int(p.Layout.Size), true)
	t.buffer(p.Stats, dtype.Float32, rows*2, true)
}

func (t twin) attend(p *attention) {
	g := p.Layout.geometry()
	cache := t.cache(&p.Pages, g, false)
	g.Scale, g.Latent = p.Scale, g.KeySize != g.ValueSize
	messages, queries := t.messages(p.Messages, p.Layout), t.buffer(p.Queries, g.Type, cache.Batch*g.Heads*g.KeySize, false)
	t.run(g, 0, func(k *cpu.Kernels) { _ = k.Attend(nil, messages, cache, queries) })
}

func (t twin) append(p *appending) {
	g := &shard.Geometry{Heads: int(p.Pages.KVHeads), ValueSize: int(p.Pages.KeySize), Latent: p.Values == 0}
	cache := t.cache(&p.Pages, g, true)
	count := cache.Batch * int(p.Tokens) * g.KVHeads * g.KeySize
	keys, values := t.buffer(p.Keys, g.Type, count, false), call.Buffer{}
	if !g.Latent {
		values = t.buffer(p.Values, g.Type, count, false)
	}
	t.run(g, p.Fault, func(k *cpu.Kernels) { _ = k.Append(nil, cache, keys, values, int(p.Tokens)) })
}

func (t twin) pack(p *packing) {
	g, batch := p.Layout.geometry(), int(p.Layout.Batch)
	messages, part := t.messages(p.Messages, p.Layout), t.part(p.Part, 0, batch*g.Heads, g.ValueSize)
	t.run(g, 0, func(k *cpu.Kernels) { _ = k.Pack(nil, messages, &part, batch) })
}

func (t twin) mergeStack(p *stackMerge) {
	result, parts := t.result(p.Target), make([]shard.Part, p.Count)
	for i := range parts {
		parts[i] = t.part(p.First, i*result.Rows, result.Rows, result.Size)
	}
	cpu.Merge(simd.Select("auto"), result, parts)
}

func (t twin) mergeMessages(p *messageMerge, addressOf func(rank, nbytes uint64) uint64) {
	g, batch, result := p.Layout.geometry(), int(p.Layout.Batch), t.result(p.Target)
	words, messages := g.Message(batch).Words, make([]call.Buffer, g.Ranks)
	for rank := range messages {
		messages[rank] = t.buffer(addressOf(uint64(rank), uint64(4*words)), dtype.Float32, words, false)
	}
	t.run(g, p.Fault, func(k *cpu.Kernels) { k.MergeMessages(result, messages, batch) })
}

// A member is a rank's place in the table of an exchange.
type member struct {
	Batch, Type                        uint32
	Output, LogSumExp, Fault, Messages struct{ Address, Bytes uint64 }
}

func (t twin) exchange(table []uint64, probe bool) {
	members, here, ownHeads, size := make([]member, table[0]), table[1], table[2], table[3]
	reaches, rest := uint32(1), table[4:]
	for i := range members {
		if rest = rest[copy(wordsOf(&members[i]), rest):]; members[i].Messages.Address == 0 {
			reaches = 0
		}
	}
	for receiver, m := range members {
		switch {
		case here>>receiver&1 == 0:
		case !probe:
			t.mergeMessages(&messageMerge{
				Target: target{m.Output.Address, m.LogSumExp.Address, uint64(m.Batch) * ownHeads, uint32(size), m.Type},
				Layout: layout{uint32(len(members)), uint32(ownHeads), uint32(size), m.Batch}, Fault: m.Fault.Address,
			}, func(rank, nbytes uint64) uint64 { return members[rank].Messages.Address + uint64(receiver)*nbytes })
		case m.Output.Address != 0:
			binary.LittleEndian.PutUint32(t(cuda.Ptr(m.Output.Address), 4, true), reaches)
		}
	}
}
