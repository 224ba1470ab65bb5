//go:build !race

package plan

const mostRanksTested = MaxCheckedRanks
