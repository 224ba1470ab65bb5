package shard

import (
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
)

// A Message is the layout of what one rank has for another, in 32-bit words: for the receiver's heads,
//
//   - from word 0, float32 [batch, heads, ValueSize]: the normalised attention over the sender's shard;
//   - from StatsAt, float32 [batch, heads, 2]: the scores' maximum and sum, as in MaxSum;
//   - from NotesAt, a Note for each sequence.
//
// An empty shard has zeros, -Inf and 0. A rank's messages lie side by side in the order of their receivers.
type Message struct{ StatsAt, NotesAt, Words int }

// Message returns the layout for a batch. All its figures are multiples of 4.
func (g *Geometry) Message(batch int) Message {
	rows := batch * g.OwnHeads()
	statsAt := rows * g.ValueSize
	notesAt := statsAt + (2*rows+3)&^3
	return Message{statsAt, notesAt, notesAt + batch*NoteWords}
}

// Part returns the message that starts a buffer of words as a part to merge.
func (m Message) Part(words call.Buffer) Part {
	notes := words.Slice(m.NotesAt, m.Words)
	notes.Type = dtype.Int32
	return Part{Output: words.Slice(0, m.StatsAt), Stats: words.Slice(m.StatsAt, m.NotesAt), Notes: notes}
}

// A Form is a way to give the softmax statistics of a row.
type Form uint8

// The forms. A row is empty, and its output is not read, if its first number is infinite or its sum is 0.
const (
	MaxSum    Form = iota // the greatest score m, and the sum of exp(score - m)
	LogSumExp             // the natural logarithm of the sum of exp(score)
	Log2SumExp
)

// A Part is attention over some of the tokens, for rows that are each one head of one sequence.
type Part struct {
	Output call.Buffer // [rows, size] of float32, float16 or bfloat16, already normalised
	Stats  call.Buffer // float32 [rows, 2] or [rows]
	Form   Form
	Notes  call.Buffer // only in a message
}

// A Result is where parts are merged to. With no tokens at all, a row's output is 0 and its logarithm -Inf.
type Result struct {
	Output    call.Buffer // [Rows, Size] of float32, float16 or bfloat16
	LogSumExp call.Buffer // float32 [Rows], or the zero Buffer

	Rows, Size int // Size is a multiple of 4
}
