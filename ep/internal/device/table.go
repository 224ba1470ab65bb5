package device

import (
	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// ClearTable gives a new table no rows and the fault Unrouted. The host cannot tell whether a captured
// routing has run, so kernels may follow a table that nothing else has written.
func ClearTable(d *gpu.Device, table call.Buffer) error {
	cur := d.Context().Enter()
	defer cur.Exit()
	return cur.Relaxed(func() (err error) { // another library may be capturing a graph
		words := make([]int32, min(table.Count, 1<<18))
		words[0] = int32(routing.Unrouted)
		for at := 0; at < table.Count && err == nil; at += len(words) {
			count := min(len(words), table.Count-at)
			err = gpu.Copy(table.Slice(at, at+count), call.HostBuffer(words[:count], dtype.Int32))
			words[0] = 0
		}
		return err
	})
}
