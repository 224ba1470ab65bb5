package blocks

// copyVectors copies the picks that fill whole steps, and returns their count and their unsigned maximum.
func copyVectors(dst, picks []int32) (count int, highest uint32) {
	const step = 16
	if count = len(picks) / step * step; count > 0 {
		highest = copyHighestAVX2(&dst[0], &picks[0], count)
	}
	return count, highest
}

//go:noescape
func copyHighestAVX2(dst, src *int32, count int) uint32
