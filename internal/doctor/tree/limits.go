package tree

import (
	"errors"
	"fmt"
	"slices"
)

// The limits of a document. A dump of 2,000 entries has about 1 MB, 150,000 values and 5 levels.
const (
	MaxBytes  = 256 << 20
	MaxValues = 32 << 20
	MaxDepth  = 32
	maxItems  = 2 << 20 // of the containers that are being filled

	// A pickle's references may multiply its size by maxExpansion, beyond the first MiB. Stacks that
	// all entries share come to less than a tenth of that.
	maxExpansion = 1000
	maxExpanded  = 4 << 30
)

var (
	// ErrLarge reports an input of more than MaxBytes.
	ErrLarge = fmt.Errorf("it is larger than the limit of %d MiB for a dump", MaxBytes>>20)

	errDeep  = fmt.Errorf("it is nested deeper than the limit of %d levels", MaxDepth)
	errMany  = fmt.Errorf("it has more than the limit of %d values", MaxValues)
	errLong  = fmt.Errorf("a list or dictionary in it has more than the limit of %d items", maxItems)
	errCycle = errors.New("a list or dictionary in it contains itself")
	errBomb  = fmt.Errorf("its references expand it past the limit of %d times its size, or of %d GiB", maxExpansion, maxExpanded>>30)
)

// CheckCount fails once the tree has too many values. Parsers call it now and then.
func (t *Tree) CheckCount() error {
	switch {
	case len(t.stack) > maxItems:
		return errLong
	case len(t.items) > MaxValues:
		return errMany
	}
	return nil
}

// An extent is what a container would come to if every reference were replaced by a copy.
type extent struct {
	nbytes int64
	levels int32 // 0 until it is visited, and -1 while it is
}

// CheckShape makes sure that a tree with shared containers can be walked like any other: it has no
// cycle, and stays within the limits however often its parts are reached. It takes linear time.
func (t *Tree) CheckShape() error {
	if t.Root.tag() < List {
		return nil
	}
	t.extents = slices.Grow(t.extents[:0], len(t.containers))[:len(t.containers)]
	clear(t.extents)
	return t.measure(t.Root, 1, min(maxExpansion*int64(len(t.Text))+1<<20, maxExpanded))
}

func (t *Tree) measure(v Value, level int32, maxBytes int64) error {
	if level > MaxDepth {
		return errDeep
	}
	t.extents[v.Index()].levels = -1
	items := t.contents(v)
	total := extent{nbytes: 8 * int64(len(items)), levels: 1}
	for _, item := range items {
		switch item.tag() {
		case String:
			total.nbytes += int64(item.length())
		case List, Dict:
			inner := &t.extents[item.Index()]
			if inner.levels < 0 {
				return errCycle
			}
			if inner.levels == 0 {
				if err := t.measure(item, level+1, maxBytes); err != nil {
					return err
				}
			}
			total.nbytes, total.levels = total.nbytes+inner.nbytes, max(total.levels, inner.levels+1)
		}
	}
	switch {
	case total.levels > MaxDepth:
		return errDeep
	case total.nbytes > maxBytes:
		return errBomb
	}
	t.extents[v.Index()] = total
	return nil
}
