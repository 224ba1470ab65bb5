package plan

import "iter"

// reversed runs a pattern backwards in time. What spreads a chunk from one position to all then
// collects it there from all, so one pattern serves a collective and its mirror image.
type reversed struct{ Pattern }

func (r reversed) Sends(list []Transfer, step, position int) []Transfer {
	return r.Pattern.Receives(list, r.Steps()-1-step, position)
}

func (r reversed) Receives(list []Transfer, step, position int) []Transfer {
	return r.Pattern.Sends(list, r.Steps()-1-step, position)
}

func (r reversed) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		for edge := range r.Pattern.Edges() {
			if !yield(Edge{edge.To, edge.From, edge.Chunks}) {
				return
			}
		}
	}
}
