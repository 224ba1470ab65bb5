package call

import (
	"fmt"
	"math"

	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
)

// Refuse returns the error for a call that must not start.
func (c *Call) Refuse(remedy, format string, args ...any) error {
	op := Signature{Kind: c.Kind, Op: dtype.Op(c.Purpose)}.Name()
	return &fault.ArgumentError{Op: op, Problem: fmt.Sprintf(format, args...), Remedy: remedy}
}

// Check validates the call as made by one of size ranks, clears the buffers that this rank does
// not use, and sets the signature.
func (c *Call) Check(rank, size int) error {
	c.Signature = Signature{Kind: c.Kind, Stamp: c.Stamp}
	if err := c.checkPeer(size); err != nil {
		return err
	}
	var err error
	switch c.Kind {
	case Barrier:
		c.sign()
		return nil
	case AllGatherV, AllToAllV, Custom:
		return c.checkLists(rank, size)
	case Send, PutSignal, Put, Signal:
		err = c.checkOnly(&c.Src, "source")
	case Recv, GetSignal, Get:
		err = c.checkOnly(&c.Dst, "destination")
	default:
		err = c.checkCollective(rank, size)
	}
	if err == nil && c.Kind.Reduces() {
		return c.checkReduction()
	}
	return err
}

func (c *Call) checkPeer(size int) error {
	role := "root"
	switch {
	case c.Kind.IsTransfer():
		role = "peer"
		if c.Tag < 0 || c.Tag > math.MaxInt32 {
			return c.Refuse("use a tag from 0 to 2147483647", "tag %d is out of range", c.Tag)
		}
	case !c.Kind.Rooted():
		return nil
	}
	if fromAny := c.Kind == Recv && c.From != nil; !fromAny && (c.Peer < 0 || c.Peer >= size) {
		return c.Refuse(fmt.Sprintf("use a rank from 0 to %d", size-1), "%s %d is not a rank of this communicator", role, c.Peer)
	}
	c.Signature.Root = int16(c.Peer)
	return nil
}

// checkOnly takes the type, memory and count from b.
func (c *Call) checkOnly(b *Buffer, role string) error {
	if !b.Given {
		return c.Refuse("pass one made by Host or by a Device", "the %s is the zero Buffer", role)
	}
	c.Signature.Type, c.Signature.Count = b.Type, uint64(b.Count)
	if b.Device != nil {
		c.Signature.Memory = GPU
	}
	return nil
}

func (c *Call) checkCollective(rank, size int) error {
	if c.Kind.Rooted() && rank != c.Peer {
		if c.Kind == Reduce || c.Kind == Gather {
			c.Dst = Buffer{}
			return c.checkOnly(&c.Src, "source")
		}
		c.Src = Buffer{}
		return c.checkOnly(&c.Dst, "destination")
	}
	// whole holds the given number of blocks, each as long as part.
	whole, part, wholeRole, partRole, blocks := &c.Dst, &c.Src, "destination", "source", 1
	switch c.Kind {
	case AllGather, Gather, Split:
		blocks = size
	case ReduceScatter, Scatter:
		whole, part, wholeRole, partRole, blocks = part, whole, partRole, wholeRole, size
	}
	if err := c.checkOnly(whole, wholeRole); err != nil {
		return err
	}
	if err := c.checkOnly(part, partRole); err != nil {
		return err
	}
	if err := c.checkAlike(&c.Dst, &c.Src); err != nil {
		return err
	}
	if want := blocks * part.Count; whole.Count != want {
		need := fmt.Sprintf("the %s has %d", partRole, want)
		if blocks > 1 {
			need = fmt.Sprintf("%d ranks times the %s's %d make %d", blocks, partRole, part.Count, want)
		}
		return c.Refuse(fmt.Sprintf("pass a %s of exactly %d elements", wholeRole, want),
			"the %s has %d elements, but %s", wholeRole, whole.Count, need)
	}
	if c.Kind == AllToAll {
		if part.Count%size != 0 {
			return c.Refuse("pad the buffers, or use AllToAllV", "%d elements do not divide among %d ranks", part.Count, size)
		}
		if c.Signature.Count /= uint64(size); c.Purpose != 0 {
			c.Signature.Op, c.Signature.Stamp = dtype.Op(c.Purpose), uint16(c.Routing%stampRoutings)
		}
	}
	inPlace := whole.Start()
	if blocks > 1 {
		inPlace += uint64(rank * part.Bytes())
	}
	if part.Start() != inPlace && Overlap(whole, part) {
		if blocks > 1 {
			return c.refuseOverlap(fmt.Sprintf("make the %s block %d of the %s", partRole, rank, wholeRole))
		}
		return c.refuseOverlap("pass the same buffer twice")
	}
	return nil
}

func (c *Call) refuseOverlap(inPlace string) error {
	return c.Refuse("use separate buffers or, to work in place, "+inPlace, "a destination overlaps another buffer of the call")
}

func (c *Call) checkAlike(a, b *Buffer) error {
	if !b.Given {
		return nil
	}
	if a.Type != b.Type && c.Kind != Custom {
		return c.Refuse("use one element type in a call", "one buffer holds %v and another %v", a.Type, b.Type)
	}
	if a.Device != b.Device {
		return c.Refuse("copy one of them first", "one buffer is on %s and another on %s", Place(a.Device), Place(b.Device))
	}
	return nil
}

// Place names a GPU for an error, or the host if it is nil. It is generic so that a nil pointer counts as nil.
func Place[D interface {
	comparable
	Device
}](d D) string {
	var host D
	if d == host {
		return "the host"
	}
	return fmt.Sprintf("GPU %d", d.Ordinal())
}

func (c *Call) checkReduction() error {
	switch t := c.Signature.Type; {
	case !c.Op.Supports(t):
		return c.Refuse("use an integer type for bitwise reductions", "%v is not defined on %v", c.Op, t)
	case c.Op == dtype.PreMulSum && c.ScalarType != t:
		return c.Refuse("give PreMulSum a scalar of the element type", "the scalar is %v but the elements are %v", c.ScalarType, t)
	}
	for _, b := range [...]*Buffer{&c.Dst, &c.Src} {
		if b.Count > 0 && b.Addr%uint64(b.Type.Size()) != 0 {
			return c.Refuse(fmt.Sprintf("pass a multiple of %d", b.Type.Size()), "address %#x is not aligned for %v", b.Addr, b.Type)
		}
	}
	c.Signature.Op = c.Op
	return nil
}

// checkLists validates the calls that take lists of buffers, in which a zero Buffer is an empty one.
func (c *Call) checkLists(rank, size int) error {
	if c.Kind != Custom && len(c.Dsts) != size {
		return c.Refuse("pass one for each rank", "there are %d destinations for %d ranks", len(c.Dsts), size)
	}
	if c.Kind == AllToAllV && len(c.Srcs) != size {
		return c.Refuse("pass one for each rank", "there are %d sources for %d ranks", len(c.Srcs), size)
	}
	first := c.AnyBuffer()
	if first == nil {
		return c.Refuse("pass at least one typed buffer, even an empty one", "every buffer is the zero Buffer")
	}
	for _, list := range [...][]Buffer{c.Dsts, c.Srcs, {c.Src}} {
		for i := range list {
			if err := c.checkAlike(first, &list[i]); err != nil {
				return err
			}
		}
	}
	if first.Device != nil {
		c.Signature.Memory = GPU
	}
	if c.Kind == Custom {
		if first.Device == nil {
			return c.Refuse("pass GPU buffers", "the buffers are on the host")
		}
		c.sign()
		return nil
	}
	c.Signature.Type = first.Type
	if c.Kind == AllGatherV && c.Dsts[rank].Count != c.Src.Count {
		return c.Refuse("make them equally long", "the source has %d elements, but this rank's destination %d has %d",
			c.Src.Count, rank, c.Dsts[rank].Count)
	}
	return c.checkListOverlap(rank)
}

// AnyBuffer returns a buffer that the call uses, or nil.
func (c *Call) AnyBuffer() *Buffer {
	for _, list := range [...][]Buffer{c.Dsts, c.Srcs} {
		for i := range list {
			if list[i].Given {
				return &list[i]
			}
		}
	}
	switch {
	case c.Dst.Given:
		return &c.Dst
	case c.Src.Given:
		return &c.Src
	}
	return nil
}
