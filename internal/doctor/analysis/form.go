package analysis

import (
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A form is the part of a call's shape that must be the same on all its ranks. Fields that are
// unknown, or free to differ, are empty or Unknown. Equal forms are one pointer.
type form struct {
	op        string
	count     int64
	dtype     string
	reduction string
	root      int
}

func (v *view) formOf(s *evidence.Shape, origin evidence.Origin) *form {
	f := form{op: s.Op, count: evidence.Unknown, dtype: s.Type, reduction: s.Reduction, root: evidence.Unknown}
	in, out := elements(s.Inputs), elements(s.Outputs)
	fromTorch := origin != evidence.TuttiDump && origin != evidence.CallLog
	switch s.Op {
	case "all_reduce", "broadcast", "reduce", "send", "recv":
		f.count = max(in, out)
	case "all_gather":
		f.count = in
	case "reduce_scatter":
		f.count = out
	case "gather", "scatter": // only the root has the large buffer, and the others may have a dummy
		if f.count = min(in, out); f.count <= 0 {
			f.count = max(in, out)
		}
		if strings.Contains(f.dtype, ",") {
			f.dtype = ""
		}
	case "all_to_all":
		if !fromTorch { // which does not record whether the parts were even
			f.count = in
		}
	case "barrier":
		f.dtype, f.reduction = "", ""
		if origin == evidence.NCCLDump || origin == evidence.ErrorLog { // as NCCL and the watchdog see it
			f.op, f.count = "all_reduce", 1
		}
	case "coalesced":
		f.op, f.dtype = "", ""
	}
	if s.Uneven {
		f.count = evidence.Unknown
	}
	if f.rooted() {
		f.root = s.Peer
	}
	if v.forms[f] == nil {
		v.forms[f] = &f
	}
	return v.forms[f]
}

// elements returns the total size of tensors, or Unknown if there are none.
func elements(tensors [][]int64) int64 {
	if len(tensors) == 0 {
		return evidence.Unknown
	}
	var total int64
	for _, dims := range tensors {
		n := int64(1)
		for _, d := range dims {
			n *= d
		}
		total += n
	}
	return max(total, evidence.Unknown)
}

func (f *form) rooted() bool {
	return f.op == "broadcast" || f.op == "reduce" || f.op == "gather" || f.op == "scatter"
}

// needsAll reports whether the call can end on a rank only after all members have made it.
func (f *form) needsAll() bool {
	switch f.op {
	case "all_reduce", "all_gather", "reduce_scatter":
		return f.count != 0
	}
	return f.op == "barrier"
}

// An aspect is a field of a form.
type aspect uint8

// The aspects, in the order in which a difference is reported.
const (
	operation aspect = iota
	count
	dataType
	root
	reduction
	aspects
)

func (a aspect) String() string {
	return [...]string{"operation", "size", "type", "root", "reduction"}[a]
}

// only returns the form with all other aspects zero, and whether this one is known.
func (f *form) only(a aspect) (part form, known bool) {
	switch a {
	case operation:
		return form{op: f.op}, f.op != ""
	case count:
		return form{count: f.count}, f.count >= 0
	case dataType:
		return form{dtype: f.dtype}, f.dtype != ""
	case root:
		return form{root: f.root}, f.root >= 0
	default:
		return form{reduction: f.reduction}, f.reduction != ""
	}
}

// conflict returns the first aspect, from the given one on, in which two forms are known to differ.
func (f *form) conflict(other *form, from aspect) (aspect, bool) {
	for a := from; a < aspects && f != other; a++ {
		mine, known := f.only(a)
		if theirs, alsoKnown := other.only(a); known && alsoKnown && mine != theirs {
			return a, true
		}
	}
	return 0, false
}
