package plan

import (
	"iter"
	"math/bits"
)

// DoubleTreeAllReduce reduces half of the data up each of two binary trees and broadcasts it down
// again, as the given number of chunks. An inner rank of one tree is a leaf of the other, so no rank
// sends or receives more than twice the data, whatever their number.
func DoubleTreeAllReduce(ranks, chunks int) Plan {
	up := tree{ranks, chunks}
	phases := []Phase{{Pattern: up, Combine: true}, {Pattern: reversed{up}}}
	// Leaves are the even positions, so a shift by one swaps the roles.
	return Plan{Collective: AllReduce, Ranks: ranks, Channels: []Channel{
		{rotation(ranks, 0), chunks, phases},
		{rotation(ranks, 1), chunks, phases},
	}}
}

// A tree is binary, with its nodes numbered in order from 1: node p+1 is at position p, and its height
// is the number of its trailing zeros. A node sends chunk k to its parent in step height+k.
type tree struct{ positions, chunks int }

func (t tree) Depth() int { return floorLog(t.positions) }

func (t tree) Steps() int {
	if t.positions == 1 {
		return 0
	}
	return t.Depth() + t.chunks - 1
}

func height(node int) int { return bits.TrailingZeros(uint(node)) }

func (t tree) isRoot(node int) bool { return height(node) == t.Depth() }

// parent returns the nearest ancestor that exists: the tree is a complete one cut off on the right.
func (t tree) parent(node int) int {
	for {
		low := node & -node
		if node = (node - low) | low<<1; node <= t.positions {
			return node
		}
	}
}

// transfer appends what a node sends up in a step, if anything, as a transfer with the given node.
func (t tree) transfer(list []Transfer, step, sender, peer int) []Transfer {
	if chunk := step - height(sender); chunk >= 0 && chunk < t.chunks {
		return append(list, Transfer{Peer: peer - 1, Chunk: chunk})
	}
	return list
}

func (t tree) Sends(list []Transfer, step, position int) []Transfer {
	node := position + 1
	if t.isRoot(node) {
		return list
	}
	return t.transfer(list, step, node, t.parent(node))
}

func (t tree) Receives(list []Transfer, step, position int) []Transfer {
	node := position + 1
	reach := node & -node / 2
	if reach > 0 {
		list = t.transfer(list, step, node-reach, node-reach)
	}
	for node+reach > t.positions {
		reach /= 2
	}
	if reach > 0 {
		list = t.transfer(list, step, node+reach, node+reach)
	}
	return list
}

func (t tree) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		for node := 1; node <= t.positions; node++ {
			if !t.isRoot(node) && !yield(Edge{node - 1, t.parent(node) - 1, t.chunks}) {
				return
			}
		}
	}
}
