package routing

import (
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
)

// A Step is one rank's checked call. A buffer that it does not use is the zero Buffer.
type Step struct {
	Purpose call.Purpose
	Routing uint32 // the number of the group's routing that it follows
	Routes  bool   // it makes that routing
	Tokens  int    // this rank's
	Table   call.Buffer
	In      Inputs
	Out     Outputs
}

// Inputs are what a step reads. In a combine, Weights are gradients.
type Inputs struct{ Rows, Scales, Experts, Weights call.Buffer }

// Outputs are what a step writes.
type Outputs struct{ Rows, Scales, Weights, Experts, Counts, Sources, Offsets call.Buffer }

// Lists returns the step's inputs and outputs in the order of their fields.
func (s *Step) Lists() ([4]*call.Buffer, [7]*call.Buffer) {
	in, out := &s.In, &s.Out
	return [...]*call.Buffer{&in.Rows, &in.Scales, &in.Experts, &in.Weights},
		[...]*call.Buffer{&out.Rows, &out.Scales, &out.Weights, &out.Experts, &out.Counts, &out.Sources, &out.Offsets}
}

// Barrier returns a barrier that only the same step of the other ranks matches.
func (s *Step) Barrier() call.Call {
	return call.Call{Kind: call.Barrier, Purpose: s.Purpose, Routing: s.Routing}
}

// Combines reports whether calls with a purpose move rows back to their tokens.
func Combines(p call.Purpose) bool { return p == call.Combine || p == call.CombineGradients }

// Delivered returns the type of the rows that a dispatch with a purpose delivers.
func (g *Geometry) Delivered(p call.Purpose) dtype.Type {
	if p == call.Dispatch {
		return g.Wire
	}
	return g.Type
}
