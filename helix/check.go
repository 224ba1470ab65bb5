package helix

import (
	"fmt"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// A checker validates the buffers of a call. It keeps the first error, after which its results mean nothing.
type checker struct {
	op       string
	owner    string          // what decides the device
	device   *gpu.Device     // nil for the host
	geometry *shard.Geometry // nil without a group
	on       *gpu.Stream     // nil without one
	err      error
}

const (
	anyFloat = dtype.Type(dtype.NumTypes) // stands for all the types that isFloat admits

	// Alignments on a GPU, in bytes.
	word, pair, wide = 4, 8, 16
)

func (c *checker) refuse(remedy, format string, args ...any) {
	if c.err == nil {
		c.err = &tutti.ArgumentError{Op: c.op, Problem: fmt.Sprintf(format, args...), Remedy: remedy}
	}
}

func (c *checker) stream(s *gpu.Stream) {
	switch {
	case s == nil || c.err != nil:
	case s.Device() != c.device:
		c.refuse("use another stream, or none on the host", "the stream is on GPU %d, but %s is on %s", s.Device().Ordinal(), c.owner, call.Place(c.device))
	default:
		c.on = s
		_, c.err = s.Capturing() // which refuses a closed stream
	}
}

// kind checks that a buffer is there, and has the right type, place and alignment. It reports whether all is well so far.
func (c *checker) kind(name string, b *call.Buffer, t dtype.Type, alignment uint64) bool {
	switch d, _ := b.Device.(*gpu.Device); {
	case c.err != nil:
	case !b.Given:
		c.refuse(fmt.Sprintf("pass a buffer of %s, even an empty one", typeName(t)), "%s is the zero Buffer", name)
	case b.Type != t && (t != anyFloat || !isFloat(b.Type)):
		c.refuse("pass a buffer of "+typeName(t), "%s holds %v", name, b.Type)
	case b.Count == 0: // which is at home anywhere
	case d != c.device:
		c.refuse("copy it first", "%s is on %s, but %s is on %s", name, call.Place(d), c.owner, call.Place(c.device))
	case d != nil && b.Addr%alignment != 0:
		c.refuse(fmt.Sprintf("on a GPU, start it at a multiple of %d bytes", alignment), "%s at %#x is not aligned", name, b.Addr)
	default:
		b.FindLoan()
		if c.err = b.Usable(c.op); c.err == nil && c.on != nil {
			c.err = c.on.Uses(b)
		}
		if c.err == nil && d != nil && !allocated(d, b) {
			c.refuse("pass GPU memory that is still allocated", "%s at %#x has been freed, or is longer than its allocation", name, b.Addr)
		}
	}
	return c.err == nil
}

func typeName(t dtype.Type) string {
	if t == anyFloat {
		return floats
	}
	return t.String()
}

// allocated looks at both ends only, since a cache may be mapped from thousands of allocations.
func allocated(d *gpu.Device, b *call.Buffer) bool {
	end := b.Addr + uint64(b.Bytes())
	first, ok := d.SegmentAt(b.Addr)
	if ok && first.Base+first.Size < end {
		_, ok = d.SegmentAt(end - 1)
	}
	return ok
}

// exactly checks a buffer that is [outer, middle, inner].
func (c *checker) exactly(name string, b *call.Buffer, t dtype.Type, alignment uint64, outer, middle, inner int) {
	if need := outer * middle * inner; c.kind(name, b, t, alignment) && b.Count != need {
		c.refuse(fmt.Sprintf("pass %d", need), "%s has %d elements, but must be [%d, %d, %d]", name, b.Count, outer, middle, inner)
	}
}

// units checks a buffer that is a whole number of equal pieces, and returns that number.
func (c *checker) units(name string, b *call.Buffer, t dtype.Type, alignment uint64, each int, piece string) int {
	switch {
	case !c.kind(name, b, t, alignment) || b.Count == 0:
	case each == 0 || b.Count%each != 0:
		c.refuse(fmt.Sprintf("pass a multiple of %d", each), "%s has %d elements, but %s takes %d", name, b.Count, piece, each)
	default:
		return b.Count / each
	}
	return 0
}

type named struct {
	name   string
	buffer *call.Buffer
}

func (c *checker) separate(output named, others ...named) {
	for _, other := range others {
		if c.err == nil && output.buffer.Count > 0 && other.buffer.Count > 0 && call.Overlap(output.buffer, other.buffer) {
			c.refuse("use separate buffers", "%s", output.name+" overlaps "+other.name) // a copy, or the buffers would escape with their names
		}
	}
}
