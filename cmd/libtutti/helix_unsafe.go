package main

/*
#include "core_helix.h"
*/
import "C"

import (
	"unsafe"

	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/capi"
)

// These do not compile unless the sizes agree.
var (
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_helix_config{})-unsafe.Sizeof(capi.HelixConfig{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_helix_cache{})-unsafe.Sizeof(capi.HelixCache{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_helix_result{})-unsafe.Sizeof(capi.HelixResult{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_helix_partial{})-unsafe.Sizeof(capi.HelixPartial{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_helix_fault{})-unsafe.Sizeof(capi.HelixFault{})]
)

//export core_helix_create
func core_helix_create(by *C.caller, comm C.uintptr_t, config *C.tutti_helix_config, device C.int, group *C.uintptr_t) C.int {
	introduce(by, comm)
	handle, err := library.HelixCreate(uintptr(comm), as[capi.HelixConfig](config), int(device))
	*group = C.uintptr_t(handle)
	return status(by, err)
}

//export core_helix_close
func core_helix_close(by *C.caller, group C.uintptr_t) C.int {
	return status(by, library.HelixClose(uintptr(group)))
}

//export core_helix_medium
func core_helix_medium(by *C.caller, group C.uintptr_t, medium *C.tutti_helix_medium) C.int {
	return status(by, library.HelixAsk(uintptr(group), func(g *helix.Group) { *medium = C.tutti_helix_medium(g.Medium()) }))
}

//export core_helix_held
func core_helix_held(by *C.caller, group C.uintptr_t, length C.int64_t, tokens, pages *C.int64_t) C.int {
	return status(by, library.HelixAsk(uintptr(group), func(g *helix.Group) { *as[int](tokens), *as[int](pages) = g.Held(int(length)) }))
}

//export core_helix_locate
func core_helix_locate(by *C.caller, group C.uintptr_t, position C.int64_t, rank, entry, token *C.int64_t) C.int {
	return status(by, library.HelixAsk(uintptr(group), func(g *helix.Group) {
		*as[int](rank), *as[int](entry), *as[int](token) = g.Locate(int(position))
	}))
}

//export core_helix_append
func core_helix_append(by *C.caller, group C.uintptr_t, cache *C.tutti_helix_cache, keys, values *C.tutti_buffer, stream C.uintptr_t) C.int {
	return status(by, library.HelixAppend(uintptr(group), as[capi.HelixCache](cache), as[capi.Buffer](keys), as[capi.Buffer](values), uintptr(stream)))
}

//export core_helix_attend
func core_helix_attend(by *C.caller, group C.uintptr_t, dst *C.tutti_helix_result, cache *C.tutti_helix_cache, queries *C.tutti_buffer, stream C.uintptr_t) C.int {
	return status(by, library.HelixAttend(uintptr(group), as[capi.HelixResult](dst), as[capi.HelixCache](cache), as[capi.Buffer](queries), uintptr(stream), thread(by)))
}

//export core_helix_merge
func core_helix_merge(by *C.caller, group C.uintptr_t, dst *C.tutti_helix_result, partial *C.tutti_helix_partial, stream C.uintptr_t) C.int {
	return status(by, library.HelixMerge(uintptr(group), as[capi.HelixResult](dst), as[capi.HelixPartial](partial), uintptr(stream), thread(by)))
}

//export core_helix_merge_local
func core_helix_merge_local(by *C.caller, dst *C.tutti_helix_result, parts *C.tutti_helix_partial, count C.int64_t, stream C.uintptr_t) C.int {
	return status(by, library.HelixMergeLocal(as[capi.HelixResult](dst), as[capi.HelixPartial](parts), int(count), uintptr(stream)))
}

//export core_helix_refuse
func core_helix_refuse(by *C.caller, group C.uintptr_t, reason *C.char) C.int {
	return status(by, library.HelixRefuse(uintptr(group), C.GoString(reason)))
}

//export core_helix_check
func core_helix_check(by *C.caller, group C.uintptr_t) C.int {
	return status(by, library.HelixCheck(uintptr(group)))
}

//export core_helix_last_fault
func core_helix_last_fault(by *C.caller, group C.uintptr_t, fault *C.tutti_helix_fault) C.int {
	return status(by, library.HelixLastFault(uintptr(group), as[capi.HelixFault](fault)))
}
