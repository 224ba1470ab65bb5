package joblog

import (
	"bytes"
	"errors"
	"io"
	"sync"
)

const (
	blockBytes = 256 << 10 // a longer line is scanned in pieces
	reach      = 1200      // how far a record extends to either side of the phrase that marks it
)

var blocks = sync.Pool{New: func() any { return new([blockBytes]byte) }}

// A line is text between line ends, once cleaned. Pieces of a long line
// overlap, and each is to be searched for the phrases that start in text[from:to].
type line struct {
	text     []byte
	from, to int
	number   int
}

// lines cuts a log up. A carriage return ends a line too, since progress bars use it so, but counts
// as a new line only in a log that has no other kind.
type lines struct {
	number int
	onlyCR bool

	width   int    // at which a terminal broke the lines, or 0
	held    []byte // the start of a broken line
	heldAt  int
	cleaned []byte
}

func (s *lines) each(r io.Reader, visit func(line)) error {
	block := blocks.Get().(*[blockBytes]byte)
	defer blocks.Put(block)
	defer func() { s.release(visit); s.held, s.cleaned = nil, nil }()
	s.number = 1
	for kept, from, first := 0, 0, true; ; first = false {
		n, err := fill(r, block[kept:])
		data := block[:kept+n]
		if first {
			s.onlyCR, s.width = bytes.IndexByte(data, '\n') < 0, wrapWidth(data)
		}
		rest := s.split(data, from, visit)
		if len(rest) < len(data) {
			from = 0
		}
		switch {
		case err != nil:
			if len(rest) > 0 {
				s.pass(rest, from, true, visit)
			}
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		case len(rest) == blockBytes:
			s.release(visit)
			visit(line{rest, from, len(rest) - reach, s.number})
			rest, from = rest[len(rest)-2*reach:], reach
		}
		kept = copy(block[:], rest)
	}
}

// fill is io.ReadFull, but for passing on io.ErrUnexpectedEOF only if r itself returns it.
func fill(r io.Reader, block []byte) (n int, err error) {
	for n < len(block) && err == nil {
		var more int
		more, err = r.Read(block[n:])
		n += more
	}
	return n, err
}

// A seeker finds the next place of a byte, and searches each part of a block once.
type seeker struct {
	b  byte
	at int
}

func (k *seeker) next(data []byte, from int) int {
	if k.at < from {
		if i := bytes.IndexByte(data[from:], k.b); i >= 0 {
			k.at = from + i
		} else {
			k.at = len(data)
		}
	}
	return k.at
}

// split passes on the whole lines of data, of which the first has been searched up to from.
func (s *lines) split(data []byte, from int, visit func(line)) (rest []byte) {
	lf, cr, marks := seeker{'\n', -1}, seeker{'\r', -1}, newMarks()
	for start := 0; ; from = 0 {
		end := min(lf.next(data, start), cr.next(data, start))
		if end == len(data) {
			return data[start:]
		}
		if end > start {
			s.pass(data[start:end], from, marks.next(data, start) < end, visit)
		}
		if data[end] == '\n' || s.onlyCR {
			s.number++
		}
		start = end + 1
	}
}
