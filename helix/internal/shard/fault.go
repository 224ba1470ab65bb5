package shard

// A FaultKind is something wrong in a page table or in lengths, which only the kernels read.
type FaultKind int32

// The faults, and the meaning of their two figures.
const (
	NoFault        FaultKind = iota
	NegativeLength           // Index and Value are 0
	ShortTable               // Index pages are needed, and the table's rows have Value
	BadPage                  // entry Index of the sequence's row, the first that is needed and bad, is Value
	OtherLength              // rank 0 has the length Index; only merging finds this
)

// A Note goes with a sequence's partial results, so that all ranks find the same faults.
type Note struct {
	Length       int32 // on all ranks together; 0 with a user's own partial results
	Kind         FaultKind
	Index, Value int32
}

// NoteWords is the length of a Note.
const NoteWords = 4

// A Fault is a Note and where it came from. The merged rows of its sequence are NaN on every rank.
// Of several, the first is that of the lowest sequence, and then of the lowest rank.
type Fault struct {
	Note
	Rank, Sequence int32
}
