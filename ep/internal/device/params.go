package device

import (
	_ "embed"
	"encoding/binary"

	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu/work"
)

//go:generate go run ../../../internal/gpu/kernels/gen src/ep.cu ep.ptx

//go:embed ep.ptx
var ptx string

// The kernels.
const (
	probeKernel    = "tutti_ep_probe"
	countKernel    = "tutti_ep_count"
	placeKernel    = "tutti_ep_place"
	dispatchKernel = "tutti_ep_dispatch"
	combineKernel  = "tutti_ep_combine"
)

// These repeat the constants of the kernels' source.
const (
	maxIsland   = 16
	blockKeys   = 128
	batchTokens = 1024
	choiceBytes = 24 // of shared memory
	nowhere     = -1
	firstBox    = -2

	// A call's destinations are the table, the state, the boxes and then the step's outputs.
	ownBuffers, outputs, inputs = 3, 7, 4
)

// params is Params in call.cuh. It is the same on all ranks.
type params struct {
	Ranks, Experts, Local, TopK, Hidden, ByExpert, Fixed, Alignment, Capacity, Islands, Chunk uint32
	Type, Delivered, RoundScales, Weighted, Gradients                                         uint32
	Gathered                                                                                  uint32 // each table has all sheets
	Relaying                                                                                  uint32 // the launch is for the relayed tokens
	CountsAt, SourcesAt, OffsetsAt, BasesAt, SheetsAt                                         uint32
	LengthsAt, ExpertsAt, OrdinalsAt, WeightsAt, SlotsAt, SheetWords                          uint32
	ValuesAt, ParcelBytes, BoxBytes                                                           uint32
}

func bit(on bool) uint32 {
	if on {
		return 1
	}
	return 0
}

func parcelOf(g *routing.Geometry, purpose call.Purpose) routing.Parcel {
	if routing.Combines(purpose) {
		return g.Inbound()
	}
	return g.Outbound(g.Delivered(purpose))
}

func paramsOf(g *routing.Geometry, purpose call.Purpose, gathered, relaying bool) params {
	l, parcel := g.Layout(), parcelOf(g, purpose)
	p := params{
		Ranks: uint32(g.Ranks), Experts: uint32(g.Experts), Local: uint32(g.Local), TopK: uint32(g.TopK), Hidden: uint32(g.Hidden),
		ByExpert: bit(g.ByExpert), Fixed: bit(g.Fixed), Alignment: uint32(g.Alignment), Capacity: uint32(g.Capacity),
		Islands: uint32(g.Islands), Chunk: uint32(g.Chunk), Type: uint32(g.Type), Delivered: uint32(g.Delivered(purpose)),
		RoundScales: bit(g.RoundScales), Weighted: bit(g.Weighted && purpose == call.Combine), Gradients: bit(purpose == call.CombineGradients),
		Gathered: bit(gathered), Relaying: bit(relaying),
		CountsAt: uint32(l.Counts), SourcesAt: uint32(l.Sources), OffsetsAt: uint32(l.Offsets), BasesAt: uint32(l.Bases), SheetsAt: uint32(l.Sheets),
		LengthsAt: uint32(l.Lengths), ExpertsAt: uint32(l.Experts), OrdinalsAt: uint32(l.Ordinals), WeightsAt: uint32(l.Weights),
		SlotsAt: uint32(l.Slots), SheetWords: uint32(l.SheetWords), ValuesAt: uint32(parcel.ValuesAt), ParcelBytes: uint32(parcel.Bytes),
	}
	if g.Islands > 1 {
		p.BoxBytes = uint32(g.BoxBytes())
	}
	return p
}

func define(p params, probe bool, kernels ...work.Kernel) *work.Operation {
	encoded, _ := binary.Append(nil, binary.LittleEndian, p)
	args := make([]uint64, len(encoded)/8)
	_, _ = binary.Decode(encoded, binary.LittleEndian, args)
	return work.Define(work.Operation{PTX: ptx, Kernels: kernels, Args: args, Dsts: ownBuffers + outputs, Srcs: inputs, Probe: probe})
}

// scalarOf packs what differs between ranks or rounds.
func scalarOf(tokens, round, rank int) uint64 {
	return uint64(tokens) | uint64(round)<<21 | uint64(rank)<<42
}

func divideUp(n, unit int) int { return (n + unit - 1) / unit }

// threadsFor returns whole warps that are enough for n, within bounds.
func threadsFor(n, least, most int) uint32 { return uint32(min(max(divideUp(n, 32)*32, least), most)) }

// counting has a block that validates, and blocks for the experts, the ranks and the islands.
func counting(g *routing.Geometry) work.Kernel {
	blocks := 1 + divideUp(g.Experts, blockKeys) + divideUp(g.Ranks, blockKeys)
	if g.Islands > 1 {
		blocks += divideUp(g.Islands, blockKeys)
	}
	return work.Kernel{Entry: countKernel, Blocks: uint32(blocks), Threads: threadsFor(g.MaxTokens*g.TopK, blockKeys, 1024)}
}

var placing = work.Kernel{Entry: placeKernel, Blocks: 1, Threads: 256}

// moving has a block for each token of a chunk. The bytes of a row for each thread are the fastest on an H100.
func moving(g *routing.Geometry, purpose call.Purpose, relaying bool) work.Kernel {
	rowBytes := g.Hidden * g.Type.Size()
	k := work.Kernel{Entry: combineKernel, Blocks: uint32(g.Chunk), SharedBytes: uint32(g.TopK * choiceBytes), Threads: threadsFor(rowBytes/112, 64, 512)}
	if !routing.Combines(purpose) {
		if k.Entry, k.Threads = dispatchKernel, threadsFor(rowBytes/64, 64, 512); !relaying {
			k.Blocks += uint32(g.Zones())
		}
	}
	return k
}
