package main

/*
#include "core_ep.h"
*/
import "C"

import (
	"unsafe"

	"github.com/tutti/tutti/internal/capi"
)

// These do not compile unless the sizes agree.
var (
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_ep_config{})-unsafe.Sizeof(capi.EPConfig{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_ep_shapes{})-unsafe.Sizeof(capi.EPShapes{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_ep_fault{})-unsafe.Sizeof(capi.EPFault{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_ep_call{})-unsafe.Sizeof(capi.EPCall{})]
)

//export core_ep_shapes
func core_ep_shapes(by *C.caller, config *C.tutti_ep_config, ranks C.int, shapes *C.tutti_ep_shapes) C.int {
	return status(by, as[capi.EPConfig](config).Shapes(int(ranks), as[capi.EPShapes](shapes)))
}

//export core_ep_create
func core_ep_create(by *C.caller, comm C.uintptr_t, config *C.tutti_ep_config, device C.int, group *C.uintptr_t) C.int {
	introduce(by, comm)
	handle, err := library.EPCreate(uintptr(comm), as[capi.EPConfig](config), int(device))
	*group = C.uintptr_t(handle)
	return status(by, err)
}

//export core_ep_close
func core_ep_close(by *C.caller, group C.uintptr_t, abort C.int) C.int {
	return status(by, library.EPClose(uintptr(group), abort != 0))
}

//export core_ep_check
func core_ep_check(by *C.caller, group C.uintptr_t) C.int {
	return status(by, library.EPCheck(uintptr(group)))
}

//export core_ep_last_fault
func core_ep_last_fault(by *C.caller, group C.uintptr_t, fault *C.tutti_ep_fault) C.int {
	return status(by, library.EPLastFault(uintptr(group), as[capi.EPFault](fault)))
}

//export core_ep_load
func core_ep_load(by *C.caller, group C.uintptr_t, tokens *C.int64_t, count C.size_t) C.int {
	return status(by, library.EPLoad(uintptr(group), as[int64](tokens), uint64(count)))
}

//export core_ep_masked
func core_ep_masked(by *C.caller, group C.uintptr_t, masked *C.uint8_t, count C.size_t) C.int {
	return status(by, library.EPMasked(uintptr(group), as[bool](masked), uint64(count)))
}

//export core_ep_run
func core_ep_run(by *C.caller, group C.uintptr_t, call *C.tutti_ep_call) C.int {
	return status(by, library.EPRun(uintptr(group), as[capi.EPCall](call), thread(by)))
}

//export core_ep_refuse
func core_ep_refuse(by *C.caller, group C.uintptr_t, reason *C.char) C.int {
	return status(by, library.EPRefuse(uintptr(group), C.GoString(reason)))
}
