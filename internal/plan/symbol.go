package plan

import "fmt"

// A symbol stands for the sum of one chunk of the inputs of some ranks. The zero symbol is garbage.
type symbol struct {
	ranks uint64 // a bit for each
	chunk int32
	form  form
}

func inputOf(rank, chunk int) symbol { return symbol{1 << rank, int32(chunk), form(rank)} }

func (s symbol) String() string {
	if s.ranks == 0 {
		return "garbage"
	}
	return fmt.Sprintf("chunk %d of ranks %#b", s.chunk, s.ranks)
}

// A form names an expression: a rank, or a pair of forms. Two sums of the same inputs are sure to have
// the same bits only if they have the same form.
type form int32

// An algebra adds symbols. It numbers each pair of forms once, so equal forms are equal expressions.
type algebra map[[2]form]form

func (a algebra) add(first, second symbol) (symbol, error) {
	if first.ranks == 0 || second.ranks == 0 || first.chunk != second.chunk {
		return symbol{}, fmt.Errorf("adds %v to %v", second, first)
	}
	if twice := first.ranks & second.ranks; twice != 0 {
		return symbol{}, fmt.Errorf("counts chunk %d of ranks %#b twice", first.chunk, twice)
	}
	pair := [2]form{first.form, second.form}
	sum, seen := a[pair]
	if !seen {
		sum = form(MaxCheckedRanks + len(a))
		a[pair] = sum
	}
	return symbol{first.ranks | second.ranks, first.chunk, sum}, nil
}

// promised returns what a chunk of a rank's result must hold, in any form.
func promised(p Plan, rank, chunk int) symbol {
	switch p.Collective {
	case AllGather, Gather:
		return inputOf(chunk, chunk)
	case AllToAll:
		return inputOf(chunk, rank)
	case Broadcast, Scatter:
		return inputOf(p.Root, chunk)
	default:
		return symbol{ranks: everyone(p.Ranks), chunk: int32(chunk)}
	}
}

func everyone(ranks int) uint64 { return ^uint64(0) >> (MaxCheckedRanks - ranks) }
