package p2p

import (
	"unsafe"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/call"
)

// This compiles only while a tutti.Buffer is a call.Buffer and nothing else.
var _ [unsafe.Sizeof(call.Buffer{})]byte = [unsafe.Sizeof(tutti.Buffer{})]byte{}

// Buffer returns the region's memory. If that is from AllocHost, calls refuse it once the region is closed.
func (r *Region) Buffer() tutti.Buffer { return *(*tutti.Buffer)(unsafe.Pointer(&r.buffer)) }
