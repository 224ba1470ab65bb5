// Package unwrap opens the root package's buffers to the features and the C interface, without allocating.
package unwrap

import (
	"unsafe"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/call"
)

// This compiles only while a tutti.Buffer is a call.Buffer and nothing else.
var _ [unsafe.Sizeof(call.Buffer{})]byte = [unsafe.Sizeof(tutti.Buffer{})]byte{}

// Buffer returns what b wraps.
func Buffer(b tutti.Buffer) call.Buffer { return *InPlace(&b) }

// InPlace is Buffer for a caller that fills b in.
func InPlace(b *tutti.Buffer) *call.Buffer { return (*call.Buffer)(unsafe.Pointer(b)) }
