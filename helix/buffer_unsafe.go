package helix

import (
	"unsafe"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/call"
)

// This compiles only while a tutti.Buffer is a call.Buffer and nothing else.
var _ [unsafe.Sizeof(call.Buffer{})]byte = [unsafe.Sizeof(tutti.Buffer{})]byte{}

// unwrap is core.Unwrap.Buffer without its allocation.
func unwrap(b tutti.Buffer) call.Buffer { return *(*call.Buffer)(unsafe.Pointer(&b)) }
