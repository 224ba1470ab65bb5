package ep

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/debuglog"
)

// alloc returns a buffer where the group works.
func (g *Group) alloc(t tutti.Type, count int) (tutti.Buffer, error) {
	if g.device != nil {
		return g.device.Alloc(t, count)
	}
	// Go cannot recover from a refused allocation, so the kernel is asked first.
	nbytes := count * t.Size()
	trial, err := unix.Mmap(-1, 0, nbytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return tutti.Buffer{}, &tutti.ArgumentError{
			Op: "ep.Alloc", Problem: fmt.Sprintf("the host cannot provide %d bytes (%v)", nbytes, err), Remedy: "lower MaxTokens, or set a Capacity",
		}
	}
	_ = unix.Munmap(trial)
	memory := make([]byte, nbytes)
	debuglog.Latest().Alloc(debuglog.HostBlock("ep", memory, false))
	return tutti.HostBytes(memory, t)
}

func (g *Group) free(b tutti.Buffer) error {
	if g.device == nil || b.Len() == 0 {
		return nil
	}
	return g.device.Free(b)
}
