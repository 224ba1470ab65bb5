// Package pickle reads Python pickles of plain data, in protocols 2 to 5. It knows no classes and
// calls nothing, so a pickle can do no more than a JSON file can. Its time and memory are linear in
// the input, and the tree that it returns is within the limits of package tree.
package pickle

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"regexp"

	"github.com/tutti/tutti/internal/doctor/tree"
)

// Protocols 0 and 1 have no header. These are their usual beginnings: a dictionary, or an import.
var headerless = regexp.MustCompile(`^(\(dp\d+\n|\}q\x00|c[\w.]+\n[\w.]+\n[(p])`)

// Recognize reports whether head begins a pickle of any protocol.
func Recognize(head []byte) bool {
	return len(head) >= 2 && head[0] == opProto && 2 <= head[1] && head[1] <= 5 || headerless.Match(head[:min(len(head), 200)])
}

// Check returns the reason, if there is one, why a pickle that begins with head would be refused.
func Check(head []byte) error {
	if err := new(Parser).Parse(new(tree.Tree), head); !errors.Is(err, tree.ErrCut) {
		return err
	}
	return nil
}

// A Parser parses pickles, reusing its memory. The zero value is ready.
type Parser struct {
	memo []tree.Value
}

// Parse fills t from data, which t then points into. After tree.ErrCut, t holds what came before the cut.
func (p *Parser) Parse(t *tree.Tree, data []byte) error {
	if len(data) > tree.MaxBytes {
		return tree.ErrLarge
	}
	data = bytes.TrimRight(data, "\x00") // a crash can leave zeros where data was never written
	t.Reset(data)
	p.memo = p.memo[:0]
	err := p.run(t, data)
	if errors.Is(err, tree.ErrCut) {
		t.Salvage()
	} else if err != nil {
		return err
	}
	if err := t.CheckShape(); err != nil {
		return err
	}
	return err
}

func (p *Parser) run(t *tree.Tree, data []byte) error {
	for next, checked := 0, 0; next < len(data); {
		if next-checked > 4096 {
			if err := t.CheckCount(); err != nil {
				return err
			}
			checked = next
		}
		// Half of a dump is short references to its keys and frames.
		if next+1 < len(data) && data[next] == opBinGet && int(data[next+1]) < len(p.memo) {
			t.Push(p.memo[data[next+1]])
			next += 2
			continue
		}
		at, opcode := next, data[next]
		width := int(argumentBytes[opcode])
		if next += 1 + width; next > len(data) {
			break
		}
		argument, ok := littleEndian(data[at+1:], width), true
		switch opcode {
		case opBinGet, opLongBinGet:
			if argument >= uint64(len(p.memo)) {
				return damaged(at, "it refers to a value that was never stored")
			}
			t.Push(p.memo[argument])
		case opBinPut, opLongBinPut:
			ok = p.store(t, argument)
		case opMemoize:
			ok = p.store(t, uint64(len(p.memo)))
		case opBinInt1, opBinInt2:
			t.Push(t.NewInt(int64(argument)))
		case opBinInt:
			t.Push(t.NewInt(int64(int32(argument))))
		case opNewFalse, opNewTrue:
			t.Push(t.NewInt(int64(opNewFalse - opcode)))
		case opNone:
			t.Push(0)
		case opBinFloat:
			t.Push(t.NewFloat(math.Float64frombits(bits.ReverseBytes64(argument))))
		case opLong1, opBinUnicode, opShortBinUnicode, opBinUnicode8, opBinBytes, opShortBinBytes:
			if argument > tree.MaxBytes {
				return damaged(at, fmt.Sprintf("it declares a string of %d bytes, past the limit of %d MiB", argument, tree.MaxBytes>>20))
			}
			start := next
			if next += int(argument); next > len(data) {
				return tree.ErrCut
			}
			if opcode == opLong1 {
				t.Push(long(t, data[start:next]))
			} else {
				t.Push(t.NewString(start, next-start))
			}
		case opEmptyList, opEmptyTuple:
			t.Push(t.NewContainer(tree.List))
		case opEmptyDict:
			t.Push(t.NewContainer(tree.Dict))
		case opMark:
			if err := t.Mark(); err != nil {
				return err
			}
		case opAppends:
			count, marked := t.Unmark()
			ok = marked && t.Fill(tree.List, count)
		case opSetItems:
			count, marked := t.Unmark()
			ok = marked && t.Fill(tree.Dict, count)
		case opTuple:
			count, marked := t.Unmark()
			ok = marked && t.Wrap(count)
		case opAppend:
			ok = t.Fill(tree.List, 1)
		case opSetItem:
			ok = t.Fill(tree.Dict, 2)
		case opTuple1, opTuple2, opTuple3:
			ok = t.Wrap(int(opcode-opTuple1) + 1)
		case opProto, opFrame:
		case opStop:
			return stop(t, at, data[next:])
		default:
			return refuse(opcode, at)
		}
		if !ok {
			return damaged(at, "the opcode does not fit what came before it")
		}
	}
	return tree.ErrCut
}

func littleEndian(data []byte, width int) uint64 {
	if len(data) >= 8 {
		return binary.LittleEndian.Uint64(data) & (1<<(8*uint(width)) - 1)
	}
	var padded [8]byte
	copy(padded[:width], data)
	return binary.LittleEndian.Uint64(padded[:])
}

// long decodes a two's complement number. No field of a dump exceeds 64 bits; one that does is null.
func long(t *tree.Tree, digits []byte) tree.Value {
	if len(digits) > 8 {
		return 0
	}
	spare := 64 - 8*len(digits)
	return t.NewInt(int64(littleEndian(digits, len(digits))) << spare >> spare)
}

// store memoizes the top of the stack. Picklers number their memos in order, from 0 or 1, so a wild
// index costs no memory.
func (p *Parser) store(t *tree.Tree, index uint64) (ok bool) {
	top, ok := t.Top()
	if !ok || index > uint64(len(p.memo))+1 || index > tree.MaxValues {
		return false
	}
	for uint64(len(p.memo)) <= index {
		p.memo = append(p.memo, 0)
	}
	p.memo[index] = top
	return true
}

func stop(t *tree.Tree, at int, rest []byte) error {
	if _, marked := t.Unmark(); marked || t.Loose() != 1 {
		return damaged(at, "it ends in the middle of a value")
	}
	if len(bytes.TrimSpace(rest)) > 0 {
		return errors.New("more follows the end of the pickle; give each dump as a file of its own")
	}
	t.Root, _ = t.Top()
	return nil
}
