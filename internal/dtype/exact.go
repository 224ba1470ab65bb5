package dtype

// ExactInput returns a float for element index of one of ranks inputs, such that their sum, average or
// product is the same in any order, also with scalars up to 2, or up to 3 if neighbours' differ. It is
// for validating reductions that round on the way. random picks among the candidates.
//
// The narrowest floats have three bits, so only three ranks count for each element, unless there is room.
func ExactInput(t Type, op Op, ranks, rank, index int, random uint8) uint64 {
	value, counts := float64(int(random&2)-1), (rank+index)%ranks < 3
	switch {
	case op == Prod && counts:
		value *= 2
	case op == Prod:
	case t.Size() >= 4:
		value = float64(random) - 128
	case !counts:
		value = 0
	}
	return t.FromFloat64(value)
}
