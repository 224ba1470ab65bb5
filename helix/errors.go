package helix

import (
	"fmt"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix/internal/shard"
)

// A TableError reports that a rank cannot find a sequence's tokens: its length is negative, its row of the page
// table is too short, or an entry that it needs is no page of the cache. The group goes on working.
type TableError struct {
	Rank     int // global
	Sequence int
	Length   int // the sequence's, on all ranks together
	Entry    int // the first of its row that is bad or missing; -1 if the length is negative
	Page     int // the value of a bad entry, and otherwise 0

	needed int // the entries, if the row is too short
}

func (e *TableError) Error() string {
	where := fmt.Sprintf("sequence %d on rank %d", e.Sequence, e.Rank)
	switch {
	case e.Entry < 0:
		return fmt.Sprintf("tutti: page table: %s has the length %d; give 0 for a sequence with no tokens", where, e.Length)
	case e.needed > 0:
		return fmt.Sprintf("tutti: page table: %s needs %d pages for its length of %d, but the table's rows have %d entries; make them as long as Group.Held says",
			where, e.needed, e.Length, e.Entry)
	}
	return fmt.Sprintf("tutti: page table: entry %d of %s is %d, which is no page of that rank's cache; for the length %d, give a page to as many entries as Group.Held says",
		e.Entry, where, e.Page, e.Length)
}

// errorOf returns nil for no fault.
func (s *state) errorOf(f shard.Fault) error {
	if f.Kind == shard.NoFault {
		return nil
	}
	global := s.comm.GlobalRanks()
	e := &TableError{Rank: global[f.Rank], Sequence: int(f.Sequence), Length: int(f.Length)}
	switch f.Kind {
	case shard.NegativeLength:
		e.Entry = -1
	case shard.ShortTable:
		e.Entry, e.needed = int(f.Value), int(f.Index)
	case shard.BadPage:
		e.Entry, e.Page = int(f.Index), int(f.Value)
	default:
		return &tutti.MismatchError{
			Op: "attention", Field: fmt.Sprint("length of sequence ", f.Sequence), Odd: []int{min(global[0], e.Rank), max(global[0], e.Rank)},
			Sides: []tutti.Side{{Ranks: []int{global[0]}, Value: fmt.Sprint(f.Index)}, {Ranks: []int{e.Rank}, Value: fmt.Sprint(f.Length)}},
			Rule:  "lengths count a sequence's tokens on all ranks together",
		}
	}
	return e
}

// closedError is [tutti.ErrClosed] in other words, since the communicator may well be open.
type closedError struct{}

func (closedError) Error() string { return "tutti: the helix group is closed" }

func (closedError) Unwrap() error { return tutti.ErrClosed }
