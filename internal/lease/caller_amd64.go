package lease

// Caller returns the return address of the function that calls it, which must not be inlined. It reads the
// frame pointer, since runtime.Callers would take longer than all the rest of taking a lease.
func Caller() uintptr
