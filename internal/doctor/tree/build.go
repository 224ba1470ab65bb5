package tree

import (
	"math"
	"slices"
)

// A parser builds a tree as a pickle does: it pushes values on a stack, sets marks in it, and moves
// what lies above the last mark into a container.

// Reset empties the tree and keeps its memory.
func (t *Tree) Reset(text []byte) {
	*t = Tree{Text: text, numbers: t.numbers[:0], containers: t.containers[:0], items: t.items[:0],
		stack: t.stack[:0], marks: t.marks[:0], extents: t.extents}
}

// NewInt makes an integer.
func (t *Tree) NewInt(n int64) Value {
	if n<<kindBits>>kindBits == n {
		return pack(Int, uint64(n))
	}
	t.numbers = append(t.numbers, uint64(n))
	return pack(wideInt, uint64(len(t.numbers)-1))
}

// NewFloat makes a floating-point number.
func (t *Tree) NewFloat(f float64) Value {
	t.numbers = append(t.numbers, math.Float64bits(f))
	return pack(Float, uint64(len(t.numbers)-1))
}

// NewString makes a string of Text[start:start+length].
func (t *Tree) NewString(start, length int) Value {
	return pack(String, uint64(start)<<lengthBits|uint64(length))
}

// NewContainer makes an empty List or Dict.
func (t *Tree) NewContainer(kind Kind) Value {
	t.containers = append(t.containers, container{})
	return pack(kind, uint64(len(t.containers)-1))
}

// Push puts a value on the stack.
func (t *Tree) Push(v Value) { t.stack = append(t.stack, v) }

// Top returns the value on top of the stack, unless a mark is above it.
func (t *Tree) Top() (v Value, ok bool) {
	if t.Loose() == 0 {
		return 0, false
	}
	return t.stack[len(t.stack)-1], true
}

// Loose returns the number of values above the last mark.
func (t *Tree) Loose() int {
	if len(t.marks) == 0 {
		return len(t.stack)
	}
	return len(t.stack) - t.marks[len(t.marks)-1]
}

// Mark sets a mark on top of the stack.
func (t *Tree) Mark() error {
	if len(t.marks) >= MaxDepth {
		return errDeep
	}
	t.marks = append(t.marks, len(t.stack))
	return nil
}

// Unmark removes the last mark, and returns the number of values that were above it.
func (t *Tree) Unmark() (count int, ok bool) {
	if len(t.marks) == 0 {
		return 0, false
	}
	count = t.Loose()
	t.marks = t.marks[:len(t.marks)-1]
	return count, true
}

// Fill moves the top count values into the container beneath them, which must be of the given kind.
func (t *Tree) Fill(kind Kind, count int) (ok bool) {
	from := len(t.stack) - count
	if count >= t.Loose() || t.stack[from-1].tag() != kind || kind == Dict && count%2 != 0 {
		return false
	}
	t.extend(t.stack[from-1], t.stack[from:])
	t.stack = t.stack[:from]
	return true
}

// Wrap replaces the top count values by a list of them.
func (t *Tree) Wrap(count int) (ok bool) {
	if count > t.Loose() {
		return false
	}
	from, list := len(t.stack)-count, t.NewContainer(List)
	t.extend(list, t.stack[from:])
	t.stack = append(t.stack[:from], list)
	return true
}

func (t *Tree) extend(v Value, more []Value) {
	c := &t.containers[v.Index()]
	if need := c.count + uint32(len(more)); need > c.room {
		// Doubling keeps a list that grows by one item at a time linear.
		start, room := len(t.items), max(need, 2*c.room)
		t.items = slices.Grow(t.items, int(room))[:start+int(room)]
		copy(t.items[start:], t.contents(v))
		c.start, c.room = uint32(start), room
	}
	c.count += uint32(copy(t.items[c.start+c.count:], more))
}

// Salvage ends a tree whose input was cut. Each unfinished container takes the items that it has got.
func (t *Tree) Salvage() {
	for count, ok := t.Unmark(); ok; count, ok = t.Unmark() {
		from := len(t.stack) - count
		if t.Loose() > count && t.stack[from-1].tag() >= List {
			owner := t.stack[from-1]
			if owner.tag() == Dict {
				count -= count % 2
			}
			t.extend(owner, t.stack[from:from+count])
			t.containers[owner.Index()].open = true
		}
		t.stack = t.stack[:from]
	}
	if len(t.stack) > 0 {
		t.Root = t.stack[0]
	}
}
