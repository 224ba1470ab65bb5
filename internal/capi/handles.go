package capi

import (
	"sync"
	"sync/atomic"
)

// Handles names Go values to C, which may not keep pointers to them. A handle is never used twice,
// so one that is stale, or of another kind, is refused rather than followed.
type Handles[T any] struct{ values sync.Map }

var lastHandle atomic.Uintptr

// Add returns a new handle of v. It looks like an aligned address, for callers that expect one.
func (h *Handles[T]) Add(v *T) uintptr {
	const base = 0x7477 << 32
	handle := base + lastHandle.Add(16)
	h.values.Store(handle, v)
	return handle
}

// Get returns nil for a handle that is not in use.
func (h *Handles[T]) Get(handle uintptr) *T {
	found, _ := h.values.Load(handle)
	v, _ := found.(*T)
	return v
}

// Take is Get, and ends the handle's use.
func (h *Handles[T]) Take(handle uintptr) *T {
	found, _ := h.values.LoadAndDelete(handle)
	v, _ := found.(*T)
	return v
}
