package recorder

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/transport/shm"
)

// Read returns what another process's flight holds. It needs nothing from that process, which may be
// running, stopped or dead.
func Read(file *os.File) (*dump.Dump, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	// Without the seal, the file could shrink under the mapping.
	seals, _ := unix.FcntlInt(file.Fd(), unix.F_GET_SEALS, 0)
	if info.Size() != int64(Bytes) || seals < 0 || seals&unix.F_SEAL_SHRINK == 0 {
		return nil, ErrLayout
	}
	memory, err := unix.Mmap(int(file.Fd()), 0, Bytes, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping its flight recorder: %w", err)
	}
	defer shm.Unmap(memory)
	return shm.View[tape](memory, 1)[0].snapshot()
}
