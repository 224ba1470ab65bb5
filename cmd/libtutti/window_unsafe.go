package main

/*
#include "core_window.h"
*/
import "C"

import (
	"unsafe"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/capi"
)

// These do not compile unless the sizes agree.
var (
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_lease{})-unsafe.Sizeof(capi.Lease{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_pool_stats{})-unsafe.Sizeof(capi.PoolStats{})]
)

//export core_window_create
func core_window_create(by *C.caller, comm C.uintptr_t, device C.int, element C.int32_t, count C.int64_t, window *C.uintptr_t, memory *C.tutti_buffer) C.int {
	introduce(by, comm)
	handle, err := library.WindowCreate(uintptr(comm), int(device), int32(element), int(count), as[capi.Buffer](memory))
	*window = C.uintptr_t(handle)
	return status(by, err)
}

func oneSided(by *C.caller, window C.uintptr_t, kind call.Kind, peer C.int, offset C.int64_t, buffer *C.tutti_buffer, stream C.uintptr_t) C.int {
	c := capi.WindowCall{Kind: kind, Peer: int(peer), Offset: int(offset), Buffer: as[capi.Buffer](buffer), Stream: uintptr(stream)}
	return status(by, library.WindowRun(uintptr(window), c, thread(by)))
}

//export core_window_put
func core_window_put(by *C.caller, window C.uintptr_t, peer C.int, offset C.int64_t, src *C.tutti_buffer, stream C.uintptr_t) C.int {
	return oneSided(by, window, call.Put, peer, offset, src, stream)
}

//export core_window_get
func core_window_get(by *C.caller, window C.uintptr_t, peer C.int, offset C.int64_t, dst *C.tutti_buffer, stream C.uintptr_t) C.int {
	return oneSided(by, window, call.Get, peer, offset, dst, stream)
}

//export core_window_signal
func core_window_signal(by *C.caller, window C.uintptr_t, peer C.int, stream C.uintptr_t) C.int {
	return oneSided(by, window, call.Signal, peer, 0, nil, stream)
}

//export core_window_wait
func core_window_wait(by *C.caller, window C.uintptr_t, peer C.int, stream C.uintptr_t) C.int {
	return oneSided(by, window, call.GetSignal, peer, 0, nil, stream)
}

//export core_window_close
func core_window_close(by *C.caller, window C.uintptr_t) C.int {
	return status(by, library.WindowClose(uintptr(window)))
}

//export core_pool_create
func core_pool_create(by *C.caller, comm C.uintptr_t, device C.int, limit C.int64_t, pool *C.uintptr_t) C.int {
	introduce(by, comm)
	handle, err := library.PoolCreate(uintptr(comm), int(device), int(limit))
	*pool = C.uintptr_t(handle)
	return status(by, err)
}

//export core_pool_close
func core_pool_close(by *C.caller, pool C.uintptr_t) C.int {
	return status(by, library.PoolClose(uintptr(pool)))
}

//export core_pool_stats
func core_pool_stats(by *C.caller, pool C.uintptr_t, stats *C.tutti_pool_stats) C.int {
	return status(by, library.PoolStats(uintptr(pool), as[capi.PoolStats](stats)))
}

//export core_scope_begin
func core_scope_begin(by *C.caller, pool, stream C.uintptr_t, origin *C.char, scope *C.uintptr_t) C.int {
	handle, err := library.ScopeBegin(uintptr(pool), uintptr(stream), C.GoString(origin))
	*scope = C.uintptr_t(handle)
	return status(by, err)
}

//export core_scope_nest
func core_scope_nest(by *C.caller, parent C.uintptr_t, origin *C.char, scope *C.uintptr_t) C.int {
	handle, err := library.ScopeNest(uintptr(parent), C.GoString(origin))
	*scope = C.uintptr_t(handle)
	return status(by, err)
}

//export core_scope_end
func core_scope_end(by *C.caller, scope C.uintptr_t, failed C.int) C.int {
	return status(by, library.ScopeEnd(uintptr(scope), failed != 0))
}

//export core_scope_take
func core_scope_take(by *C.caller, scope C.uintptr_t, element C.int32_t, count C.int64_t, origin *C.char, lease *C.tutti_lease) C.int {
	return status(by, library.ScopeTake(uintptr(scope), int32(element), int(count), C.GoString(origin), as[capi.Lease](lease), thread(by)))
}

//export core_scope_adopt
func core_scope_adopt(by *C.caller, scope C.uintptr_t, lease *C.tutti_lease) C.int {
	return status(by, library.ScopeAdopt(uintptr(scope), as[capi.Lease](lease)))
}

//export core_scope_escape
func core_scope_escape(by *C.caller, scope C.uintptr_t, lease *C.tutti_lease) C.int {
	return status(by, library.ScopeEscape(uintptr(scope), as[capi.Lease](lease)))
}

//export core_lease_release
func core_lease_release(by *C.caller, lease *C.tutti_lease) C.int {
	return status(by, library.LeaseRelease(as[capi.Lease](lease)))
}

//export core_lease_pin
func core_lease_pin(by *C.caller, lease *C.tutti_lease, pin *C.uintptr_t) C.int {
	handle, err := library.LeasePin(as[capi.Lease](lease))
	*pin = C.uintptr_t(handle)
	return status(by, err)
}

//export core_pin_drop
func core_pin_drop(by *C.caller, pin C.uintptr_t) C.int {
	return status(by, library.PinDrop(uintptr(pin)))
}

//export core_claim_begin
func core_claim_begin(by *C.caller, pool C.uintptr_t, claim *C.uintptr_t) C.int {
	handle, err := library.ClaimBegin(uintptr(pool))
	*claim = C.uintptr_t(handle)
	return status(by, err)
}

//export core_claim_seal
func core_claim_seal(by *C.caller, claim C.uintptr_t) C.int {
	return status(by, library.ClaimSeal(uintptr(claim)))
}

//export core_claim_close
func core_claim_close(by *C.caller, claim, stream C.uintptr_t) C.int {
	return status(by, library.ClaimClose(uintptr(claim), uintptr(stream)))
}
