//go:build race

package plan

// The race detector makes the proofs five times slower, and they share no memory.
const mostRanksTested = 20
