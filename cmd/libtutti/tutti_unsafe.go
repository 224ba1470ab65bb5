package main

/*
#include "core.h"
int core_interrupt(uintptr_t handler, uintptr_t argument);
*/
import "C"

import (
	"syscall"
	"unsafe"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/capi"
)

var library = capi.Library{Process: capi.System()}

// These do not compile unless the sizes agree.
var (
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_options{})-unsafe.Sizeof(capi.Options{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_call{})-unsafe.Sizeof(capi.Call{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_id{})-unsafe.Sizeof(bootstrap.ID{})]
)

func status(by *C.caller, err error) C.int {
	if err != nil {
		explain(by, err)
	}
	return C.int(library.Returning(err))
}

// thread returns the kernel's id of the calling thread.
func thread(by *C.caller) uintptr {
	if by.id == 0 {
		by.id = C.uintptr_t(syscall.Gettid())
	}
	return uintptr(by.id)
}

// introduce tells a communicator of a thread that makes its calls, unless it has just been told.
func introduce(by *C.caller, comm C.uintptr_t) {
	if by.comm != comm {
		by.comm = comm
		library.CalledFrom(uintptr(comm), thread(by))
	}
}

func interruptOf(handler, argument uintptr) capi.Interrupt {
	if handler == 0 {
		return nil
	}
	return func() bool { return C.core_interrupt(C.uintptr_t(handler), C.uintptr_t(argument)) != 0 }
}

//export core_join
func core_join(by *C.caller, comm *C.uintptr_t, options *C.tutti_options) C.int {
	var o capi.Options
	if options != nil {
		o = *as[capi.Options](options)
	}
	handle, err := library.Join(o, interruptOf(o.Interrupt, o.InterruptArgument))
	if *comm = C.uintptr_t(handle); err == nil && o.CountThreads != 0 {
		library.CountThreadsWith(handle, func() int {
			return int(C.core_interrupt(C.uintptr_t(o.CountThreads), C.uintptr_t(o.InterruptArgument)))
		})
	}
	introduce(by, *comm)
	return status(by, err)
}

//export core_split
func core_split(by *C.caller, comm C.uintptr_t, color, key C.int, child *C.uintptr_t) C.int {
	handle, err := library.Split(uintptr(comm), int(color), int(key))
	*child = C.uintptr_t(handle)
	return status(by, err)
}

//export core_place
func core_place(by *C.caller, comm C.uintptr_t, rank, size *C.int) C.int {
	r, n, err := library.Place(uintptr(comm))
	store(rank, r)
	store(size, n)
	return status(by, err)
}

//export core_check
func core_check(by *C.caller, comm C.uintptr_t) C.int {
	return status(by, library.Check(uintptr(comm)))
}

//export core_close
func core_close(by *C.caller, comm C.uintptr_t) C.int {
	return status(by, library.Close(uintptr(comm)))
}

//export core_abort
func core_abort(by *C.caller, comm C.uintptr_t) C.int {
	return status(by, library.Abort(uintptr(comm)))
}

//export core_report_failure
func core_report_failure(by *C.caller) C.int { return status(by, library.ReportFailure()) }

//export core_dump
func core_dump(by *C.caller, comm C.uintptr_t, path *C.char) C.int {
	return status(by, library.Dump(uintptr(comm), C.GoString(path)))
}

//export core_run
func core_run(by *C.caller, comm C.uintptr_t, calls *C.tutti_call, count C.size_t) C.int {
	introduce(by, comm)
	return status(by, library.Run(uintptr(comm), unsafe.Slice(as[capi.Call](calls), count)))
}

//export core_refuse
func core_refuse(by *C.caller, comm C.uintptr_t, operation C.int32_t, reason *C.char) C.int {
	return status(by, library.Refuse(uintptr(comm), int32(operation), C.GoString(reason)))
}

//export core_start
func core_start(by *C.caller, comm C.uintptr_t, calls *C.tutti_call, count C.size_t, request *C.uintptr_t) C.int {
	introduce(by, comm)
	handle, err := library.Start(uintptr(comm), unsafe.Slice(as[capi.Call](calls), count))
	*request = C.uintptr_t(handle)
	return status(by, err)
}

//export core_wait
func core_wait(by *C.caller, request C.uintptr_t, timeoutMillis C.int64_t) C.int {
	return status(by, library.Wait(uintptr(request), int64(timeoutMillis), thread(by)))
}

//export core_sync
func core_sync(by *C.caller, comm, stream C.uintptr_t) C.int {
	introduce(by, comm)
	return status(by, library.Sync(uintptr(comm), uintptr(stream)))
}
