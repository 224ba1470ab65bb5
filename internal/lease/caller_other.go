//go:build !amd64

package lease

import "runtime"

// Caller returns the return address of the function that calls it.
func Caller() uintptr {
	var pc [1]uintptr
	runtime.Callers(3, pc[:])
	return pc[0]
}
