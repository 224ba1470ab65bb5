package p2p

import (
	"time"

	"github.com/tutti/tutti/p2p/internal/hostcopy"
)

// Merging pages costs a few copies of them, which a region that serves one transfer would not earn back.
const mergeAfter = 500 * time.Millisecond

// useHugePages is for registered host memory, and precedes its release. The caller holds e.mu.
func (r *Region) useHugePages() {
	pages, granted := hostcopy.AskForHugePages(r.buffer.HostBytes())
	if !granted {
		return
	}
	r.merging = time.AfterFunc(mergeAfter, func() {
		for more := true; more && r.users.enter(); r.users.leave() {
			more = pages.MergeNext()
		}
	})
}
