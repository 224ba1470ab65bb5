package call

import (
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/fault"
)

// The functions here are pure, so every rank that sees the same calls reaches the same verdict.
// global maps a communicator's ranks to the global ranks that errors carry.

type field struct {
	name  string
	value func(s Signature, global []int) string
}

// fields is in the order of blame: a different operation explains a different count.
var fields = []field{
	{"operation", describeOperation},
	{"routing", describeRouting},
	{"group", describeGroup},
	{"batch", describeBatch},
	{"memory", func(s Signature, _ []int) string {
		if s.Memory == Host {
			return "host memory"
		}
		return "GPU memory"
	}},
	{"capture", func(s Signature, _ []int) string {
		if s.Memory == Captured {
			return "a call captured in a graph"
		}
		return "a direct call"
	}},
	{"step", describeStep},
	{"type", func(s Signature, _ []int) string { return s.Type.String() }},
	{"count", func(s Signature, _ []int) string { return elements(s.Count) }},
	{"reduction", func(s Signature, _ []int) string { return s.Op.String() }},
	{"root", func(s Signature, global []int) string { return fmt.Sprintf("rank %d", global[s.Root]) }},
	{fault.PoolHistory, func(s Signature, _ []int) string {
		if s.Stamp == 0 {
			return "no lease"
		}
		return fmt.Sprintf("a lease after history %04x", s.Stamp)
	}},
}

func elements(count uint64) string {
	if count == 1 {
		return "1 element"
	}
	return fmt.Sprintf("%d elements", count)
}

// Compare returns an error if the ranks' signatures of collective number seq differ.
func Compare(seq uint64, signatures []Signature, global []int) error {
	if !slices.ContainsFunc(signatures, func(s Signature) bool { return s != signatures[0] }) {
		return nil
	}
	for _, f := range fields {
		err := Vote(f.name, global, func(rank int) string { return f.value(signatures[rank], global) })
		if err == nil {
			continue
		}
		err.Op = Label(signatures[0], seq, 0, global)
		if f.name == "operation" {
			err.Op = fmt.Sprintf("collective #%d", seq)
			if slices.ContainsFunc(signatures, func(s Signature) bool { return s.hasPurpose() && Purpose(s.Op) == GrowPool }) {
				err.Field = fault.PoolHistory // the others found a free window
			}
		}
		return err
	}
	panic("call: signatures differ in no field")
}

// CompareTransfer returns an error if a send and the receive that it matched differ.
func CompareTransfer(send, recv Signature, sender, receiver, tag int, global []int) error {
	send.Kind, send.Root = Recv, 0
	recv.Root = 0
	if send == recv {
		return nil
	}
	for _, f := range fields {
		if sent, wanted := f.value(send, global), f.value(recv, global); sent != wanted {
			err := pairMismatch(f.name, global[sender], global[receiver], sent, wanted)
			err.Op = fmt.Sprintf("transfer with tag %d", tag)
			return err
		}
	}
	panic("call: signatures differ in no field")
}

func pairMismatch(name string, sender, receiver int, sent, wanted string) *fault.MismatchError {
	return &fault.MismatchError{
		Field: name,
		Odd:   slices.Compact([]int{min(sender, receiver), max(sender, receiver)}),
		Sides: []fault.Side{
			{Ranks: []int{receiver}, Value: fmt.Sprintf("%s to receive from rank %d", wanted, sender)},
			{Ranks: []int{sender}, Value: fmt.Sprintf("%s to send to rank %d", sent, receiver)},
		},
	}
}

// Counts holds every rank's buffer lengths in a variable-count call.
type Counts interface {
	// Sends returns the elements that rank has for peer. Only an all-to-all is asked.
	Sends(rank, peer int) uint64
	// Expects returns the elements that rank has room for from peer.
	Expects(rank, peer int) uint64
}

// CompareCounts checks the lengths of a variable-count call and returns the longest.
func CompareCounts(s Signature, seq uint64, counts Counts, global []int) (longest uint64, _ error) {
	var err *fault.MismatchError
	for sender := range global {
		for receiver := range global {
			sent, wanted := counts.Expects(sender, sender), counts.Expects(receiver, sender)
			if s.Kind == AllToAllV {
				sent = counts.Sends(sender, receiver)
			}
			longest = max(longest, sent)
			if sent != wanted {
				err = addCountMismatch(err, s.Kind, counts, sender, receiver, global)
			}
		}
	}
	if err != nil {
		err.Op = Label(s, seq, 0, global)
		return 0, err
	}
	return longest, nil
}

// addCountMismatch describes the first pair that disagrees. Later pairs narrow the blame to the
// rank that they have in common with it.
func addCountMismatch(err *fault.MismatchError, kind Kind, counts Counts, sender, receiver int, global []int) *fault.MismatchError {
	switch {
	case err == nil && kind == AllGatherV:
		return Vote("count", global, func(rank int) string {
			return fmt.Sprintf("%s for rank %d's block", elements(counts.Expects(rank, sender)), global[sender])
		})
	case err == nil:
		return pairMismatch("count", global[sender], global[receiver],
			elements(counts.Sends(sender, receiver)), elements(counts.Expects(receiver, sender)))
	case kind == AllToAllV:
		inPair := func(rank int) bool { return rank == global[sender] || rank == global[receiver] }
		if slices.ContainsFunc(err.Odd, inPair) {
			err.Odd = slices.DeleteFunc(err.Odd, func(rank int) bool { return !inPair(rank) })
		}
	}
	return err
}

// Vote groups ranks by their value of a field, and blames those outside the largest group.
// It returns nil if all agree.
func Vote(name string, global []int, value func(rank int) string) *fault.MismatchError {
	var sides []fault.Side
	for rank, g := range global {
		v := value(rank)
		i := slices.IndexFunc(sides, func(side fault.Side) bool { return side.Value == v })
		if i < 0 {
			i, sides = len(sides), append(sides, fault.Side{Value: v})
		}
		sides[i].Ranks = append(sides[i].Ranks, g)
	}
	if len(sides) == 1 {
		return nil
	}
	slices.SortStableFunc(sides, func(a, b fault.Side) int { return len(b.Ranks) - len(a.Ranks) })
	err := &fault.MismatchError{Field: name, Sides: sides}
	for i, side := range sides {
		slices.Sort(side.Ranks)
		if i > 0 || len(sides[0].Ranks) == len(sides[1].Ranks) {
			err.Odd = append(err.Odd, side.Ranks...)
		}
	}
	slices.Sort(err.Odd)
	return err
}
