package window

import (
	"fmt"

	"github.com/tutti/tutti/internal/hostmem"
)

// CheckRoom refuses an amount of memory that the host or the job plainly cannot provide.
func CheckRoom(nbytes int) error {
	if nbytes < 16<<20 { // reading the figures would take longer than the allocation
		return nil
	}
	if room := hostmem.Room(); nbytes > room {
		return fmt.Errorf("%d bytes are needed, and the host has room for %d", nbytes, room)
	}
	return nil
}
