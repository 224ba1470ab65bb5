// Package lanekit holds the parts that every transport's lanes need.
package lanekit

// A Queue is first in, first out. It allocates only when it grows longer than ever before.
type Queue[T any] struct {
	items        []T // the length is 0 or a power of two
	first, count int
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.count }

// At returns the item with i before it. The pointer lasts until the next Push.
func (q *Queue[T]) At(i int) *T { return &q.items[(q.first+i)&(len(q.items)-1)] }

// Push adds a zero item at the back and returns it.
func (q *Queue[T]) Push() *T {
	if q.count == len(q.items) {
		grown := make([]T, max(2*q.count, 4))
		for i := range q.count {
			grown[i] = *q.At(i)
		}
		q.items, q.first = grown, 0
	}
	q.count++
	return q.At(q.count - 1)
}

// Pop removes the item at the front.
func (q *Queue[T]) Pop() {
	var zero T
	*q.At(0) = zero
	q.first++
	q.count--
}
