package ep

import (
	"cmp"
	"fmt"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// A checker validates a step, and cuts each of its buffers to the part that is used. It keeps the first error.
type checker struct {
	*routing.Geometry
	step    *routing.Step
	device  *gpu.Device
	exact   int  // the rows that Route returned, if they count; or -1
	inGraph bool // so they cannot
	err     error
}

// check completes a step, or refuses it. It reports whether the step is being captured in a graph.
func (h *Handle) check(s *routing.Step) (capturing bool, err error) {
	g, t := h.group, h.table
	if g.closed {
		return false, tutti.ErrClosed
	}
	c := checker{Geometry: g.geometry, step: s, device: (*gpu.Device)(g.device), exact: -1}
	if h.stream != nil {
		if capturing, err = h.stream.Capturing(); err != nil {
			return false, err
		}
	}
	c.inGraph = capturing || t.inGraph
	switch s.Routes = s.Purpose == call.Route || s.In.Experts.Given; {
	case !g.tables[t]:
		c.refuse("use an open one", "the handle is closed")
	case t.pending:
		c.refuse("call Complete first", "the handle has a staged call under way")
	case h.stream != nil && h.stream.Device() != c.device:
		c.refuse("give NewGroup that GPU, or use another stream", "the stream is on GPU %d, but the group is on %s", h.stream.Device().Ordinal(), call.Place(c.device))
	case capturing && (g.masking != nil || s.Purpose == call.Route):
		c.refuse("capture a Dispatch with Batch.Experts, in a group without Masking", "a call that waits for its end cannot be captured in a graph")
	case s.Routes:
		if c.checkRouting(); t.captured && s.Tokens != t.tokens {
			c.refuse("use a handle for each number of tokens", "there are %d tokens, but a graph has calls of this handle for %d", s.Tokens, t.tokens)
		}
	case t.routing == 0:
		c.refuse("call Route, or Dispatch with Batch.Experts", "the handle has no routing")
	case s.Purpose == call.Dispatch && s.In.Weights.Given:
		c.refuse("pass Experts too, or neither", "there are weights but no expert ids")
	default:
		if s.Tokens = t.tokens; !c.inGraph {
			c.exact = t.rows
		}
	}
	if routing.Combines(s.Purpose) {
		c.checkCombine()
	} else if s.Purpose != call.Route {
		c.checkDispatch()
	}
	c.checkOverlap()
	return capturing, c.err
}

func (c *checker) refuse(remedy, format string, args ...any) {
	if c.err == nil {
		c.err = &tutti.ArgumentError{Op: c.step.Purpose.String(), Problem: fmt.Sprintf(format, args...), Remedy: remedy}
	}
}

// kind checks that a buffer is there, and has the right type and place.
func (c *checker) kind(name string, b *call.Buffer, t dtype.Type) bool {
	b.FindLoan()
	switch d, _ := b.Device.(*gpu.Device); {
	case c.err != nil:
	case b.Loan != nil && !b.Current():
		c.err = b.Usable(c.step.Purpose.String())
	case !b.Given:
		c.refuse(fmt.Sprintf("pass a buffer of %v, even an empty one", t), "%s is the zero Buffer", name)
	case b.Type != t:
		c.refuse(fmt.Sprint("pass a buffer of ", t), "%s holds %v", name, b.Type)
	case d != c.device && b.Count > 0:
		c.refuse("copy it first", "%s is on %s, but the group is on %s", name, call.Place(d), call.Place(c.device))
	}
	return c.err == nil
}

func (c *checker) absent(name string, b *call.Buffer, reason string) {
	if b.Given {
		c.refuse("leave it out", "%s is given, but %s", name, reason)
	}
}

// perToken checks a buffer that has width elements for each of this rank's tokens, or more if it is an output.
func (c *checker) perToken(name string, b *call.Buffer, t dtype.Type, width int, output bool) {
	need := c.step.Tokens * width
	if c.kind(name, b, t) && (b.Count < need || (b.Count > need && !output)) {
		c.refuse(fmt.Sprintf("pass %d elements", need), "%s has %d elements, but the routing is for %d tokens of %d", name, b.Count, c.step.Tokens, width)
	}
	c.cut(b, need)
}

// perRow checks a buffer that has width elements for each received row.
func (c *checker) perRow(name string, b *call.Buffer, t dtype.Type, width int) {
	need := c.Rows()
	if c.exact >= 0 {
		need = c.exact
	}
	switch {
	case !c.kind(name, b, t) || b.Count >= need*width:
	case c.exact >= 0:
		c.refuse("pass a longer one", "%s has %d rows of %d, but %d are needed, as Route returned", name, b.Count/width, width, need)
	default:
		remedy := "take the size from Shapes or the buffer from Alloc, ask Route for the exact size, or set a Capacity"
		if c.inGraph {
			remedy = "take the size from Shapes or set a Capacity: a size from Route does not hold in a graph, or for a handle that one routes"
		}
		c.refuse(remedy, "%s has %d rows of %d, but %d are needed: %s", name, b.Count/width, width, need, formula(c.Geometry))
	}
	c.cut(b, c.Rows()*width)
}

func (c *checker) list(name string, b *call.Buffer, need int, each string) {
	if b.Given && c.kind(name, b, dtype.Int32) && b.Count < need {
		c.refuse("take the size from Shapes", "%s has %d elements, but needs %d: one for each %s", name, b.Count, need, each)
	}
	c.cut(b, need)
}

// cut also makes an empty buffer the zero Buffer, which is at home anywhere.
func (c *checker) cut(b *call.Buffer, count int) {
	if count = min(count, b.Count); count == 0 {
		*b = call.Buffer{}
	} else {
		*b = b.Slice(0, count)
	}
}

func (c *checker) checkRouting() {
	in, ids := &c.step.In, dtype.Int64
	if in.Experts.Type == dtype.Int32 {
		ids = dtype.Int32
	}
	switch c.step.Tokens = in.Experts.Count / c.TopK; {
	case !c.kind("Batch.Experts", &in.Experts, ids):
	case in.Experts.Count%c.TopK != 0:
		c.refuse("pass TopK for each token", "%d expert ids are no multiple of top-%d", in.Experts.Count, c.TopK)
	case c.step.Tokens > c.MaxTokens:
		c.refuse("send fewer in a call, or raise MaxTokens", "there are %d tokens, but MaxTokens is %d", c.step.Tokens, c.MaxTokens)
	case c.Weighted && !in.Weights.Given:
		c.refuse("pass a float32 for each expert id", "Batch.Weights is missing, but this group's Combine multiplies each row by its weight")
	case in.Weights.Given:
		c.perToken("Batch.Weights", &in.Weights, dtype.Float32, c.TopK, false)
	}
	c.cut(&in.Experts, in.Experts.Count)
}

func (c *checker) checkDispatch() {
	in, out, delivered := &c.step.In, &c.step.Out, c.Delivered(c.step.Purpose)
	if c.step.Purpose == call.DispatchGradients {
		c.perToken("src", &in.Rows, c.Type, c.Hidden, false)
		c.perRow("dst", &out.Rows, c.Type, c.Hidden)
		return
	}
	if scales := c.Scales(delivered); scales > 0 && in.Rows.Type == delivered {
		c.perToken("Batch.Tokens", &in.Rows, delivered, c.Hidden, false)
		c.perToken("Batch.Scales", &in.Scales, dtype.Float32, scales, false)
	} else {
		c.perToken("Batch.Tokens", &in.Rows, c.Type, c.Hidden, false)
		c.absent("Batch.Scales", &in.Scales, "the tokens are not in FP8")
	}
	if c.perRow("Received.Tokens", &out.Rows, delivered, c.Hidden); delivered != c.Type {
		c.perRow("Received.Scales", &out.Scales, dtype.Float32, c.Scales(delivered))
	} else {
		c.absent("Received.Scales", &out.Scales, "the group has no FP8")
	}
	if out.Weights.Given {
		c.perRow("Received.Weights", &out.Weights, dtype.Float32, c.Columns())
	}
	if c.ByExpert {
		c.absent("Received.Experts", &out.Experts, "a row's zone tells its expert in expert-major")
	} else if out.Experts.Given {
		c.perRow("Received.Experts", &out.Experts, dtype.Int64, c.TopK)
	}
	c.list("Received.Counts", &out.Counts, c.Local, "local expert")
	c.list("Received.Sources", &out.Sources, c.Ranks, "rank")
	c.list("Received.Offsets", &out.Offsets, c.Zones()+1, "zone, and one more")
}

func (c *checker) checkCombine() {
	in, out := &c.step.In, &c.step.Out
	c.perRow("src", &in.Rows, c.Type, c.Hidden)
	c.perToken("dst", &out.Rows, c.Type, c.Hidden, true)
	if c.step.Purpose == call.CombineGradients {
		c.perRow("srcWeights", &in.Weights, dtype.Float32, c.Columns())
		c.perToken("dstWeights", &out.Weights, dtype.Float32, c.TopK, true)
	}
}

func (c *checker) checkOverlap() {
	inputs, outputs := c.step.Lists()
	overlaps := func(b *call.Buffer, others []*call.Buffer) (found bool) {
		for _, other := range others {
			found = cmp.Or(found, b.Count > 0 && other.Count > 0 && call.Overlap(b, other))
		}
		return found
	}
	for i, b := range outputs {
		if overlaps(b, inputs[:]) || overlaps(b, outputs[:i]) {
			c.refuse("use separate buffers", "an output overlaps another buffer of the call")
		}
	}
}
