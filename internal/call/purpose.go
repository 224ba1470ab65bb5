package call

import (
	"fmt"
	"strings"

	"github.com/tutti/tutti/internal/dtype"
)

// A Purpose says which larger call a Barrier, an AllToAll or a Custom call is a part of. Ranks must agree on
// it, and messages use its name. A Signature has it in place of a reduction, whose values are lower.
type Purpose uint8

// The purposes.
const (
	Route Purpose = 128 + iota
	Dispatch
	Combine
	DispatchGradients
	CombineGradients
	Attend // in these two, a call's Routing is from AttentionRouting
	MergeAttention
	AllocateWindow
	GrowPool
)

var purposeNames = [...]string{
	"route", "dispatch", "combine", "dispatch of gradients", "combine of gradients",
	"attention", "merge of attention", "window allocation", "pool allocation",
}

func (p Purpose) String() string {
	if p < Route || int(p-Route) >= len(purposeNames) {
		return fmt.Sprintf("purpose(%d)", uint8(p))
	}
	return purposeNames[p-Route]
}

// In such a call a Signature's Count is the operation's fingerprint times routings, plus the routing.
const (
	routings = 1 << 24
	// Fingerprints is the bound of an Operation's fingerprint.
	Fingerprints = 1 << 40
)

// sign completes the signature of a Barrier or a Custom call.
func (c *Call) sign() {
	c.Signature.Op, c.Signature.Count = dtype.Op(c.Purpose), uint64(c.Routing%routings)
	if c.Kind == Custom {
		c.Signature.Count += c.Operation.Fingerprint() * routings
	}
}

// Fingerprint returns that of a Custom call's operation.
func (s Signature) Fingerprint() uint64 { return s.Count / routings }

func (s Signature) hasPurpose() bool {
	return (s.Kind == Barrier || s.Kind == Custom || s.Kind == AllToAll) && Purpose(s.Op) >= Route
}

// Name returns what a user would call the operation.
func (s Signature) Name() string {
	if s.hasPurpose() {
		return Purpose(s.Op).String()
	}
	return s.Kind.String()
}

var identifiers = map[Kind]string{
	AllReduce: "all_reduce", Reduce: "reduce", Broadcast: "broadcast", AllGather: "all_gather",
	ReduceScatter: "reduce_scatter", Gather: "gather", Scatter: "scatter", AllToAll: "all_to_all",
	AllGatherV: "all_gather_v", AllToAllV: "all_to_all_v", Barrier: "barrier", Split: "split",
	Custom: "custom", Send: "send", Recv: "recv", PutSignal: "put", GetSignal: "wait_signal",
	Put: "put", Get: "get", Signal: "signal",
}

// Identifier is Name for programs. Dumps and the debug log use these for good, whatever becomes of the values.
func (s Signature) Identifier() string {
	if s.hasPurpose() && s.Kind != AllToAll {
		return strings.ReplaceAll(s.Name(), " ", "_")
	}
	return identifiers[s.Kind]
}

func describeOperation(s Signature, _ []int) string {
	if s.Kind == Custom && !s.hasPurpose() {
		return fmt.Sprintf("%v %010x", s.Kind, s.Fingerprint())
	}
	return s.Name()
}

func describeRouting(s Signature, _ []int) string {
	if !s.hasPurpose() || Purpose(s.Op) > CombineGradients {
		return ""
	}
	return fmt.Sprintf("the handle of the group's routing number %d", s.Count%routings)
}

// MaxBatch is the most sequences in a call of attention.
const MaxBatch = 4096

// AttentionRouting packs the size of a batch and a number for its group. An AllToAll has room only for that
// modulo stampRoutings, and so tells 15 groups apart.
func AttentionRouting(batch, group int) uint32 {
	return uint32(batch + group%(routings/batches)*batches)
}

const batches, stampRoutings = MaxBatch + 1, 15 * (MaxBatch + 1)

// attentionRouting returns false for a call that is not attention.
func (s Signature) attentionRouting() (routing uint64, ok bool) {
	if routing = s.Count % routings; s.Kind == AllToAll {
		routing = uint64(s.Stamp)
	}
	return routing, s.hasPurpose() && (Purpose(s.Op) == Attend || Purpose(s.Op) == MergeAttention)
}

func describeGroup(s Signature, _ []int) string {
	if routing, ok := s.attentionRouting(); ok {
		return fmt.Sprintf("helix group %d", routing/batches)
	}
	return ""
}

func describeBatch(s Signature, _ []int) string {
	if routing, ok := s.attentionRouting(); ok {
		return fmt.Sprintf("a batch of %d", routing%batches)
	}
	return ""
}

func describeStep(s Signature, _ []int) string {
	if !s.hasPurpose() {
		return ""
	}
	if s.Kind == AllToAll {
		return s.Kind.String()
	}
	return fmt.Sprintf("%v %010x", s.Kind, s.Fingerprint())
}
