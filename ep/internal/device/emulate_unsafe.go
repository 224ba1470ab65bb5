package device

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/simd"
)

// Emulate does on the CPU what a launch of the named kernel does, and reports whether the name is one
// of this package's. It is the kernels' plain twin, for the fake driver.
func Emulate(name string, table []uint64, memory func(p cuda.Ptr, nbytes uint64, write bool) []byte) (known bool) {
	kernel := map[string]func(*twin){
		probeKernel: (*twin).probe, countKernel: (*twin).count, placeKernel: (*twin).place,
		dispatchKernel: (*twin).dispatch, combineKernel: (*twin).combine,
	}[name]
	if kernel == nil {
		return false
	}
	var head struct {
		Members, Here uint64
		Params        params
	}
	encoded, _ := binary.Append(nil, binary.LittleEndian, table)
	at, _ := binary.Decode(encoded, binary.LittleEndian, &head)
	members := make([]member, head.Members)
	_, _ = binary.Decode(encoded[at:], binary.LittleEndian, members)
	for i, own := range members {
		if head.Here>>i&1 != 0 {
			t := twin{p: head.Params, members: members, own: own, memory: memory}
			t.tokens, t.round, t.rank = int(own.Scalar&(1<<21-1)), int(own.Scalar>>21&(1<<21-1)), int(own.Scalar>>42)
			if name != probeKernel {
				t.readGeometry()
			}
			kernel(&t)
		}
	}
	return true
}

type span struct{ Address, Bytes uint64 }

// member is Member in call.cuh.
type member struct {
	Scalar                                                   uint64
	Table, State, Boxes                                      span
	Rows, Scales, Weights, Experts, Counts, Sources, Offsets span
	InRows, InScales, InExperts, InWeights                   span
}

// A twin is Rank in call.cuh.
type twin struct {
	routing.Geometry
	p       params
	layout  routing.Layout
	members []member
	own     member
	memory  func(p cuda.Ptr, nbytes uint64, write bool) []byte

	tokens, round, rank int
	lists               []int32
}

func view[T any](t *twin, s span) []T {
	if s.Bytes == 0 {
		return nil
	}
	memory := t.memory(cuda.Ptr(s.Address), s.Bytes, true)
	return unsafe.Slice((*T)(start(memory)), uintptr(len(memory))/unsafe.Sizeof(*new(T)))
}

func start[T any](elements []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(elements)) }

func rowIn[T any](t *twin, s span, row, width int) []T { return view[T](t, s)[row*width:][:width] }

func (t *twin) readGeometry() {
	p := &t.p
	t.Geometry = routing.Geometry{
		Ranks: int(p.Ranks), Experts: int(p.Experts), Local: int(p.Local), TopK: int(p.TopK), Hidden: int(p.Hidden),
		MaxTokens: int((p.OrdinalsAt - p.ExpertsAt) / p.TopK), ByExpert: p.ByExpert != 0, Fixed: p.Fixed != 0,
		Alignment: int(p.Alignment), Capacity: int(p.Capacity), Type: dtype.Type(p.Type), Wire: dtype.Type(p.Delivered),
		Islands: int(p.Islands), Chunk: int(p.Chunk),
	}
	t.layout, t.lists = t.Layout(), view[int32](t, t.own.State)[listsAt(t.Experts):]
}

func (t *twin) placeOf(rank int) int { return int(t.lists[rank]) }

func (t *twin) placement(m member) routing.Placement {
	return t.layout.Placement(view[int32](t, m.Table))
}

func (t *twin) sheet(sender int) routing.Sheet {
	if t.p.Gathered != 0 {
		return t.layout.Sheet(view[int32](t, t.own.Table)[t.layout.Sheets+sender*t.layout.SheetWords:])
	}
	return t.layout.Sheet(view[int32](t, t.members[sender].Table)[t.layout.Sheets:])
}

func (t *twin) probe() {
	if t.own.Table.Address != 0 {
		view[uint32](t, t.own.Table)[0] = bit(!slices.ContainsFunc(t.members, func(m member) bool { return m.Table.Address == 0 }))
	}
}

func (t *twin) count() {
	islandOf := make([]int, t.Ranks)
	for rank := range islandOf {
		islandOf[rank] = int(t.lists[t.Ranks+rank])
	}
	counter, sheet, weights := routing.NewCounter(&t.Geometry, islandOf), t.sheet(t.rank), view[float32](t, t.own.InWeights)
	if ids := t.own.InExperts; ids.Bytes > uint64(4*t.tokens*t.TopK) {
		routing.Count(counter, &sheet, t.rank, view[int64](t, ids), weights)
	} else {
		routing.Count(counter, &sheet, t.rank, view[int32](t, ids), weights)
	}
}

func (t *twin) place() {
	sheets, placement := make([]routing.Sheet, t.Ranks), t.placement(t.own)
	for sender := range sheets {
		sheets[sender] = t.sheet(sender)
	}
	load := view[int64](t, t.own.State)[routing.HeaderWords/2:]
	t.Place(&placement, t.rank, sheets, func(rank int) bool { return t.placeOf(rank) == nowhere }, load)
	unreported := (*routing.Header)(view[int32](t, t.own.State))
	if placement.Fault().Kind != routing.NoFault && unreported.Fault().Kind == routing.NoFault {
		*unreported = *placement.Header
	}
}

func quantize(channels []byte, scales []float32, token []byte, g *routing.Geometry, roundScales bool) {
	simd.Select("auto").Quantize(start(channels), start(scales), start(token), g.Wire, g.Type, g.Hidden, roundScales)
}
