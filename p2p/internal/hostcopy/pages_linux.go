package hostcopy

import (
	"bytes"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport/shm"
)

// hugePageBytes is 0 unless the system grants transparent huge pages.
var hugePageBytes = sync.OnceValue(func() uint64 {
	const folder = "/sys/kernel/mm/transparent_hugepage/"
	policy, err := os.ReadFile(folder + "enabled")
	if err != nil || bytes.Contains(policy, []byte("[never]")) {
		return 0
	}
	text, _ := os.ReadFile(folder + "hpage_pmd_size")
	nbytes, _ := strconv.ParseUint(string(bytes.TrimSpace(text)), 10, 64)
	return nbytes
})

// HugePages is memory that may have huge pages. A copy between processes looks up and pins each page of
// the remote side, which for small pages takes as long as the copy itself.
type HugePages struct{ rest []byte }

// AskForHugePages has the whole huge pages within memory become such when they are first touched.
// It makes nothing resident, and reports whether there are any.
func AskForHugePages(memory []byte) (pages HugePages, granted bool) {
	size := hugePageBytes()
	if size == 0 || uint64(len(memory)) < size {
		return pages, false
	}
	memory = memory[-shm.AddressOf(memory)%size:]
	pages.rest = memory[:uint64(len(memory))/size*size]
	return pages, len(pages.rest) > 0 && unix.Madvise(pages.rest, unix.MADV_HUGEPAGE) == nil
}

// MergeNext makes one huge page of small ones that are in use already, and reports whether more follow.
// No byte changes. The kernel passes over pages that are pinned or untouched, and before Linux 6.1 over all.
func (p *HugePages) MergeNext() (more bool) {
	size := hugePageBytes()
	_ = unix.Madvise(p.rest[:size], unix.MADV_COLLAPSE)
	p.rest = p.rest[size:]
	return len(p.rest) > 0
}
