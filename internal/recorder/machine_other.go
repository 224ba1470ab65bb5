//go:build !amd64

package recorder

import "sync/atomic"

func cyclesAreTime() bool { return false }

func cycles() Ticks { return 0 }

// A swap, unlike a store, also keeps later stores behind it.
func invalidate(status *uint64) { atomic.SwapUint64(status, 0) }

func publish(status *uint64, value uint64) { atomic.StoreUint64(status, value) }
