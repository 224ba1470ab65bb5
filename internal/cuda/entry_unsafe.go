package cuda

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

// An entry is the Current of one Enter.
//
// A goroutine's stack can move, and SyscallN sends its arguments to the heap. So an entry, which
// lives on the heap and is reused, holds whatever the driver must read or write during a hot call.
type entry struct {
	context *context
	pushed  Error // not zero if the context could not be made current; every call then fails

	args    [11]uintptr
	out     [2]uint64
	pointer pointerQuery
	launch  launchBuffer
	memOps  [memOpsPerBatch]memOpParams
	copied  []byte // the host's side of a copy, which being held here is on the heap too
}

var entries = sync.Pool{New: func() any { return new(entry) }}

func (c *context) Enter() Current {
	e := entries.Get().(*entry)
	e.context, e.pushed = c, 0
	runtime.LockOSThread()
	e.pushed = e.result(cuCtxPushCurrent, c.handle)
	return e
}

func (e *entry) Exit() {
	// Popping fails only if the driver has shut down, and then there is nothing to restore.
	_ = e.result(cuCtxPopCurrent, e.outAddr(0))
	runtime.UnlockOSThread()
	e.context = nil
	entries.Put(e)
}

// result calls the driver without allocating. Any Go address among args must point into e, or into what it holds.
func (e *entry) result(s *symbol, args ...uintptr) Error {
	if e.pushed != 0 {
		return e.pushed
	}
	held := e.args[:len(args)]
	copy(held, args)
	result, _, _ := purego.SyscallN(s.addr, held...)
	runtime.KeepAlive(e)
	return Error(result)
}

// call is result for callers that only pass a failure on.
func (e *entry) call(s *symbol, args ...uintptr) error { return s.check(e.result(s, args...)) }

// callPinned is call for arguments that point to other Go memory, as symbol.call allows.
//
//go:uintptrescapes
func (e *entry) callPinned(s *symbol, args ...uintptr) error {
	if e.pushed != 0 {
		return s.check(e.pushed)
	}
	return s.call(args...)
}

// outAddr clears e.out[i] and returns its address. Both supported processors are little-endian,
// so the word also serves for a 32-bit result.
func (e *entry) outAddr(i int) uintptr {
	e.out[i] = 0
	return uintptr(unsafe.Pointer(&e.out[i]))
}

// create calls a function whose first parameter receives its result.
func create[T ~uint64 | ~uintptr](e *entry, s *symbol, args ...uintptr) (T, error) {
	all := [len(e.args)]uintptr{e.outAddr(0)}
	n := 1 + copy(all[1:], args)
	if err := e.call(s, all[:n]...); err != nil {
		return 0, err
	}
	return T(e.out[0]), nil
}

// query calls a function that answers "not ready" with a result code.
func (e *entry) query(s *symbol, handle uintptr) (ready bool, err error) {
	result := e.result(s, handle)
	if result == errNotReady {
		return false, nil
	}
	return result == 0, s.check(result)
}

func (e *entry) Relaxed(f func() error) (err error) {
	previous, err := e.exchangeCaptureMode(captureRelaxed)
	if err != nil {
		return err
	}
	defer func() {
		if _, restoreErr := e.exchangeCaptureMode(previous); restoreErr != nil {
			err = errors.Join(err, restoreErr)
		}
	}()
	return f()
}

func (e *entry) exchangeCaptureMode(mode uint64) (previous uint64, err error) {
	addr := e.outAddr(0)
	e.out[0] = mode
	err = e.call(cuThreadExchangeStreamCaptureMode, addr)
	return e.out[0], err
}
