package ep

import (
	"errors"
	"fmt"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep/internal/routing"
)

// A Shape is the type and the dimensions of a dense, row-major tensor. Dims is nil if a
// configuration has no such output.
type Shape struct {
	Type tutti.Type
	Dims []int
}

// Len returns the number of elements.
func (s Shape) Len() int {
	if s.Dims == nil {
		return 0
	}
	n := 1
	for _, dim := range s.Dims {
		n *= dim
	}
	return n
}

// Shapes has the shape of each of [Outputs]. No routing needs more, unless Capacity is set.
type Shapes struct {
	Rows                             int // of Tokens, in all zones together
	Tokens, Scales, Weights, Experts Shape
	Counts, Sources, Offsets         Shape
	Combined                         Shape
}

// Shapes returns the worst-case shapes for a group of the given number of ranks.
func (c Config) Shapes(ranks int) (Shapes, error) {
	g, err := c.geometry(ranks)
	if err != nil {
		return Shapes{}, err
	}
	return shapesOf(g), nil
}

func shapesOf(g *routing.Geometry) Shapes {
	rowsOf := func(t tutti.Type, width ...int) Shape {
		if g.Fixed {
			return Shape{t, append([]int{g.Zones(), g.Capacity}, width...)}
		}
		return Shape{t, append([]int{g.Capacity}, width...)}
	}
	s := Shapes{
		Rows: g.Rows(), Tokens: rowsOf(tutti.Type(g.Wire), g.Hidden), Weights: rowsOf(tutti.TypeFloat32),
		Counts: Shape{tutti.TypeInt32, []int{g.Local}}, Sources: Shape{tutti.TypeInt32, []int{g.Ranks}},
		Offsets: Shape{tutti.TypeInt32, []int{g.Zones() + 1}}, Combined: Shape{tutti.Type(g.Type), []int{g.MaxTokens, g.Hidden}},
	}
	if g.Wire != g.Type {
		s.Scales = rowsOf(tutti.TypeFloat32, g.Scales(g.Wire))
	}
	if !g.ByExpert {
		s.Weights, s.Experts = rowsOf(tutti.TypeFloat32, g.TopK), rowsOf(tutti.TypeInt64, g.TopK)
	}
	return s
}

// formula says where the number of rows comes from.
func formula(g *routing.Geometry) string {
	senders := fmt.Sprintf("%d ranks × %d tokens", g.Ranks, g.MaxTokens)
	choices := fmt.Sprintf("%s × min(top-%d, %d local experts)", senders, g.TopK, g.Local)
	switch chosen := g.Capacity != g.WorstCase(); {
	case chosen && g.Fixed:
		return fmt.Sprintf("%d zones × a Capacity of %d", g.Zones(), g.Capacity)
	case chosen:
		return "the Capacity"
	case !g.ByExpert:
		return senders
	case g.Fixed:
		return fmt.Sprintf("%d local experts × %s", g.Local, senders)
	case g.Alignment == 1:
		return choices
	}
	return fmt.Sprintf("%s, plus the most padding that an Alignment of %d can add", choices, g.Alignment)
}

// Received is where a dispatch puts its results. Only Tokens, and Scales with FP8, must be given.
//
// Rows lie in zones: one for each local expert in ExpertMajor, and otherwise one for each sender.
// A row that holds no token has weight 0 and expert -1. Its channels are zero if it is padding,
// and are otherwise left as they were.
type Received struct {
	Tokens tutti.Buffer
	Scales tutti.Buffer // float32
	// Weights, float32, has one for each row in ExpertMajor. Otherwise it has TopK, like Experts.
	Weights tutti.Buffer
	// Experts, int64, has the local experts of a row's token. In RankMajor they keep the sender's columns,
	// and in Flat they come first, ascending. The other columns hold -1. ExpertMajor has none.
	Experts tutti.Buffer

	Counts  tutti.Buffer // int32: the tokens for each local expert, without padding
	Sources tutti.Buffer // int32: the tokens from each rank
	Offsets tutti.Buffer // int32: the first row of each zone, and then the end of the last
}

// Outputs is a buffer for each result of a dispatch and a combine.
type Outputs struct {
	Received
	Combined tutti.Buffer
}

func (o *Outputs) buffers() []*tutti.Buffer {
	return []*tutti.Buffer{&o.Tokens, &o.Scales, &o.Weights, &o.Experts, &o.Counts, &o.Sources, &o.Offsets, &o.Combined}
}

// Shapes returns what [Config.Shapes] does for the group.
func (g *Group) Shapes() Shapes { return shapesOf(g.geometry) }

// Alloc returns uninitialised buffers of those shapes, which stay allocated until [Group.Free].
// On the host, [tutti.HostSlice] gives their elements.
func (g *Group) Alloc() (out Outputs, err error) {
	s, buffers := g.Shapes(), out.buffers()
	for i, shape := range []Shape{s.Tokens, s.Scales, s.Weights, s.Experts, s.Counts, s.Sources, s.Offsets, s.Combined} {
		if shape.Dims == nil {
			continue
		}
		if *buffers[i], err = g.alloc(shape.Type, shape.Len()); err != nil {
			return Outputs{}, errors.Join(err, g.Free(out))
		}
	}
	return out, nil
}

// Free frees what Alloc returned, also after the group is closed.
func (g *Group) Free(out Outputs) (err error) {
	for _, b := range out.buffers() {
		err = errors.Join(err, g.free(*b))
	}
	return err
}
