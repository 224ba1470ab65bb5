package helix

import (
	"fmt"
	"hash/fnv"

	"golang.org/x/sys/unix"
)

// coresID is equal for processes that may run on the same cores.
func coresID() int64 {
	var cores unix.CPUSet
	_ = unix.SchedGetaffinity(0, &cores) // if there are too many to list, all ranks count as sharing them
	h := fnv.New64a()
	fmt.Fprint(h, cores)
	return int64(h.Sum64())
}
