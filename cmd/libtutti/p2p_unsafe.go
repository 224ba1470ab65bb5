package main

/*
#include "core_p2p.h"
*/
import "C"

import (
	"unsafe"

	"github.com/tutti/tutti/internal/capi"
)

// These do not compile unless the sizes agree.
var (
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_p2p_options{})-unsafe.Sizeof(capi.P2POptions{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_p2p_range{})-unsafe.Sizeof(capi.P2PRange{})]
	_ = [1]struct{}{}[unsafe.Sizeof(C.tutti_p2p_call{})-unsafe.Sizeof(capi.P2PCall{})]
)

func p2pStatus(by *C.caller, err error) C.int {
	if err != nil {
		explain(by, err)
	}
	return C.int(capi.P2PStatusOf(err))
}

// giveObject and giveBytes pass a result on, if there is one.
func giveObject(by *C.caller, out *C.uintptr_t, handle uintptr, err error) C.int {
	*out = C.uintptr_t(handle)
	return p2pStatus(by, err)
}

func giveBytes(by *C.caller, out *C.tutti_p2p_bytes, data []byte, err error) C.int {
	if err == nil {
		out.data, out.size = unsafe.Pointer(C.CString(string(data))), C.size_t(len(data))
	}
	return p2pStatus(by, err)
}

//export core_p2p_open
func core_p2p_open(by *C.caller, options *C.tutti_p2p_options, endpoint *C.uintptr_t, metadata *C.tutti_p2p_bytes) C.int {
	o := *as[capi.P2POptions](options)
	handle, data, err := library.P2POpen(&o, C.GoString(options.name), interruptOf(o.Interrupt, o.InterruptArgument))
	*endpoint = C.uintptr_t(handle)
	return giveBytes(by, metadata, data, err)
}

//export core_p2p_connect
func core_p2p_connect(by *C.caller, endpoint C.uintptr_t, metadata *C.tutti_p2p_bytes, timeoutMillis C.int64_t, connection *C.uintptr_t) C.int {
	handle, err := library.P2PConnect(uintptr(endpoint), *as[capi.P2PBytes](metadata), int64(timeoutMillis))
	return giveObject(by, connection, handle, err)
}

//export core_p2p_accept
func core_p2p_accept(by *C.caller, endpoint C.uintptr_t, timeoutMillis C.int64_t, connection *C.uintptr_t) C.int {
	handle, err := library.P2PAccept(uintptr(endpoint), int64(timeoutMillis))
	return giveObject(by, connection, handle, err)
}

//export core_p2p_notification
func core_p2p_notification(by *C.caller, endpoint C.uintptr_t, timeoutMillis C.int64_t, from *C.uintptr_t, message *C.tutti_p2p_bytes) C.int {
	handle, data, err := library.P2PNotification(uintptr(endpoint), int64(timeoutMillis))
	*from = C.uintptr_t(handle)
	return giveBytes(by, message, data, err)
}

//export core_p2p_register
func core_p2p_register(by *C.caller, endpoint C.uintptr_t, buffer *C.tutti_buffer, region *C.uintptr_t) C.int {
	handle, err := library.P2PRegister(uintptr(endpoint), as[capi.Buffer](buffer))
	return giveObject(by, region, handle, err)
}

//export core_p2p_alloc_host
func core_p2p_alloc_host(by *C.caller, endpoint C.uintptr_t, nbytes C.int64_t, region, data *C.uintptr_t) C.int {
	handle, address, err := library.P2PAllocHost(uintptr(endpoint), int(nbytes))
	*data = C.uintptr_t(address)
	return giveObject(by, region, handle, err)
}

//export core_p2p_advertise
func core_p2p_advertise(by *C.caller, region C.uintptr_t, offset, nbytes C.int64_t, writable C.int, token *C.tutti_p2p_bytes) C.int {
	data, err := library.P2PAdvertise(uintptr(region), int(offset), int(nbytes), writable != 0)
	return giveBytes(by, token, data, err)
}

//export core_p2p_revoke
func core_p2p_revoke(by *C.caller, endpoint C.uintptr_t, token *C.tutti_p2p_bytes, timeoutMillis C.int64_t) C.int {
	return p2pStatus(by, library.P2PRevoke(uintptr(endpoint), *as[capi.P2PBytes](token), int64(timeoutMillis)))
}

//export core_p2p_prepare
func core_p2p_prepare(by *C.caller, connection C.uintptr_t, local, remote *C.tutti_p2p_side, timeoutMillis C.int64_t, prepared *C.uintptr_t) C.int {
	handle, err := library.P2PPrepare(uintptr(connection), as[capi.P2PSide](local), as[capi.P2PSide](remote), int64(timeoutMillis))
	return giveObject(by, prepared, handle, err)
}

//export core_p2p_start
func core_p2p_start(by *C.caller, on C.uintptr_t, call *C.tutti_p2p_call, transfer *C.uintptr_t) C.int {
	handle, err := library.P2PStart(uintptr(on), as[capi.P2PCall](call))
	return giveObject(by, transfer, handle, err)
}

//export core_p2p_wait
func core_p2p_wait(by *C.caller, object C.uintptr_t, timeoutMillis C.int64_t, nbytes *C.int64_t) C.int {
	moved, err := library.P2PWait(uintptr(object), int64(timeoutMillis))
	*nbytes = C.int64_t(moved)
	return p2pStatus(by, err)
}

//export core_p2p_describe
func core_p2p_describe(by *C.caller, object C.uintptr_t, token, json *C.tutti_p2p_bytes) C.int {
	data, err := library.P2PDescribe(uintptr(object), as[capi.P2PBytes](token))
	return giveBytes(by, json, data, err)
}

//export core_p2p_close
func core_p2p_close(by *C.caller, object C.uintptr_t, timeoutMillis C.int64_t) C.int {
	return p2pStatus(by, library.P2PClose(uintptr(object), int64(timeoutMillis)))
}

//export core_p2p_free
func core_p2p_free(by *C.caller, object C.uintptr_t) C.int {
	return p2pStatus(by, library.P2PFree(uintptr(object)))
}
