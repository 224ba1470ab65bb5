package ep

import (
	"fmt"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep/internal/routing"
)

// An ExpertError reports an expert id that is out of range, or that a token has twice. Every rank
// gets the same one, nothing is dispatched, and the group goes on working.
type ExpertError struct {
	Rank          int // global
	Token, Choice int
	Expert        int64
	Repeated      bool

	experts int
}

func (e *ExpertError) Error() string {
	where := fmt.Sprintf("tutti: routing: choice %d of token %d on rank %d is expert %d", e.Choice, e.Token, e.Rank, e.Expert)
	if e.Repeated {
		return where + ", which that token has chosen already; give a token different experts, and -1 for none"
	}
	return fmt.Sprintf("%s, which does not exist; give ids from 0 to %d, and -1 for none", where, e.experts-1)
}

// A CapacityError reports a routing that needs more rows than [Config.Capacity]. Every rank gets
// the same one, nothing is dispatched, and the group goes on working.
type CapacityError struct {
	Rank     int // the global rank that would receive most
	Zone     int // for LowLatency, its local expert or the sender; otherwise -1
	Rows     int // padding included; this Capacity would do
	Capacity int
}

func (e *CapacityError) Error() string {
	where := ""
	if e.Zone >= 0 {
		where = fmt.Sprint(" in zone ", e.Zone)
	}
	return fmt.Sprintf("tutti: routing: rank %d would receive %d rows%s, but the capacity is %d; raise Capacity, or leave it 0 for the worst case",
		e.Rank, e.Rows, where, e.Capacity)
}

// errorOf returns nil for no fault.
func (g *Group) errorOf(f routing.Fault) error {
	switch shape := g.geometry; f.Kind {
	case routing.NoFault:
		return nil
	case routing.Overflow:
		if !shape.Fixed {
			f.Index = -1
		}
		return &CapacityError{g.global[f.Rank], f.Index, int(f.Value), shape.Capacity}
	case routing.Unrouted:
		return &tutti.ArgumentError{Op: "routing", Problem: "the handle's routing was captured in a graph that has not run", Remedy: "launch the graph first"}
	default:
		return &ExpertError{g.global[f.Rank], f.Index / shape.TopK, f.Index % shape.TopK, f.Value, f.Kind == routing.Repeated, shape.Experts}
	}
}
