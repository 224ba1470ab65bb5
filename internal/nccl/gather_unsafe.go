package nccl

import (
	"context"
	"unsafe"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
)

// allGather returns every rank's value, which must hold no pointers.
func allGather[T any](ctx context.Context, c *core.Comm, mine T) ([]T, error) {
	all := make([]T, c.Size())
	bytesOf := func(values []T) call.Buffer {
		b := call.HostBuffer(values, dtype.Uint8)
		b.Count *= int(unsafe.Sizeof(mine))
		return b
	}
	return all, c.Do(ctx, nil, &call.Call{Kind: call.AllGather, Dst: bytesOf(all), Src: bytesOf([]T{mine})})
}
