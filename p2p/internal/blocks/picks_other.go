//go:build !amd64

package blocks

func copyVectors(_, _ []int32) (count int, highest uint32) { return 0, 0 }
