// Package tree holds plain data, as JSON and harmless pickles describe it: numbers, strings, lists
// and dictionaries. A dump has millions of values, so they lie in a few arrays that are reused from
// one file to the next, and that the garbage collector need not scan.
package tree

import (
	"errors"
	"math"
)

// Kind is the type of a value.
type Kind uint8

// The kinds of value. Booleans are the integers 0 and 1, and tuples are lists.
const (
	Null Kind = iota
	Int
	wideInt // an Int that does not fit in a Value
	Float
	String
	List
	Dict
)

// A Value is a kind in the low bits, under a payload: a small integer, the place of a string in the
// text, or an index into the tree's numbers or containers. The zero Value is null.
type Value uint64

const (
	kindBits   = 3
	lengthBits = 30
)

// ErrCut reports an input that ends early. The tree then holds what came before.
var ErrCut = errors.New("the file is cut short")

// A Tree is one document. Its methods return zero values when asked about a value of another kind.
type Tree struct {
	Root Value
	Text []byte // what strings point into

	numbers    []uint64
	containers []container
	items      []Value
	stack      []Value // values that are in no container yet
	marks      []int   // where in the stack each unfinished container's items begin
	extents    []extent
}

// A container owns items[start:start+room], of which it uses count.
type container struct {
	start, count, room uint32
	open               bool
}

func pack(kind Kind, payload uint64) Value { return Value(payload<<kindBits) | Value(kind) }

func (v Value) tag() Kind { return Kind(v & (1<<kindBits - 1)) }

// Kind returns the type of v.
func (v Value) Kind() Kind {
	if v.tag() == wideInt {
		return Int
	}
	return v.tag()
}

// Index tells the lists and dictionaries of a tree apart. It is below the tree's Containers.
func (v Value) Index() int { return int(v >> kindBits) }

// Containers returns the number of lists and dictionaries.
func (t *Tree) Containers() int { return len(t.containers) }

// Int returns a whole number. Tools such as jq write large ones in floating point.
func (t *Tree) Int(v Value) (n int64, ok bool) {
	switch v.tag() {
	case Int:
		return int64(v) >> kindBits, true
	case wideInt:
		return int64(t.numbers[v.Index()]), true
	case Float:
		if f := math.Float64frombits(t.numbers[v.Index()]); f == math.Trunc(f) && math.Abs(f) < 1<<63 {
			return int64(f), true
		}
	}
	return 0, false
}

// Bytes returns a string, which is valid until the tree is reset.
func (t *Tree) Bytes(v Value) []byte {
	if v.tag() != String {
		return nil
	}
	start := uint64(v >> (kindBits + lengthBits))
	return t.Text[start : start+v.length()]
}

func (v Value) length() uint64 { return uint64(v>>kindBits) & (1<<lengthBits - 1) }

// List returns the items of a list.
func (t *Tree) List(v Value) []Value {
	if v.tag() != List {
		return nil
	}
	return t.contents(v)
}

// Pairs returns the keys and values of a dictionary in turn.
func (t *Tree) Pairs(v Value) []Value {
	if v.tag() != Dict {
		return nil
	}
	return t.contents(v)
}

func (t *Tree) contents(v Value) []Value {
	c := &t.containers[v.Index()]
	return t.items[c.start : c.start+c.count]
}

// Get returns the value of a key in a dictionary.
func (t *Tree) Get(v Value, key string) Value {
	pairs := t.Pairs(v)
	for i := len(pairs) - 2; i >= 0; i -= 2 {
		if string(t.Bytes(pairs[i])) == key {
			return pairs[i+1]
		}
	}
	return 0
}

// Open reports whether the input was cut while it was filling v.
func (t *Tree) Open(v Value) bool { return v.tag() >= List && t.containers[v.Index()].open }
