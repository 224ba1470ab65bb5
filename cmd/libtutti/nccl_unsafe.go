package main

// #include "core.h"
import "C"

import (
	"unsafe"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/nccl"
)

var (
	dropIn = nccl.Library{Process: capi.System()}
	groups capi.Handles[nccl.Group]
)

func result(by *C.caller, err error) C.int {
	code := nccl.ResultOf(err)
	if code != nccl.Success && code != nccl.InProgress {
		explain(by, err)
	}
	return C.int(code)
}

// groupOf returns the thread's open group, or nil.
func groupOf(by *C.caller) *nccl.Group {
	if by.depth == 0 {
		return nil
	}
	if by.group == 0 {
		by.group = C.uintptr_t(groups.Add(nccl.NewGroup()))
	}
	return groups.Get(uintptr(by.group))
}

func configAt(p unsafe.Pointer) nccl.Config {
	if p == nil {
		return nil
	}
	return C.GoBytes(p, C.int(min(*(*C.size_t)(p), nccl.ConfigBytes)))
}

//export core_nccl_init
func core_nccl_init(by *C.caller, comm *C.uintptr_t, size C.int, id *C.tutti_id, rank C.int, config unsafe.Pointer) C.int {
	return result(by, dropIn.Init(groupOf(by), as[uintptr](comm), *as[bootstrap.ID](id), int(rank), int(size), configAt(config)))
}

//export core_nccl_init_all
func core_nccl_init_all(by *C.caller, comms *C.uintptr_t, count C.int, devices *C.int32_t) C.int {
	var ordinals []int32
	if devices != nil {
		ordinals = unsafe.Slice(as[int32](devices), max(count, 0))
	}
	return result(by, dropIn.InitAll(unsafe.Slice(as[uintptr](comms), max(count, 0)), ordinals))
}

//export core_nccl_split
func core_nccl_split(by *C.caller, comm C.uintptr_t, color, key C.int, child *C.uintptr_t, config unsafe.Pointer) C.int {
	return result(by, dropIn.Split(groupOf(by), uintptr(comm), int(color), int(key), as[uintptr](child), configAt(config)))
}

//export core_nccl_shrink
func core_nccl_shrink(by *C.caller, comm C.uintptr_t, excluded *C.int32_t, count C.int, child *C.uintptr_t, config unsafe.Pointer, flags C.int) C.int {
	ranks := unsafe.Slice(as[int32](excluded), max(count, 0))
	return result(by, dropIn.Shrink(groupOf(by), uintptr(comm), ranks, as[uintptr](child), configAt(config), int(flags)))
}

//export core_nccl_grow
func core_nccl_grow(by *C.caller, comm C.uintptr_t, size C.int, id *C.tutti_id, rank C.int, child *C.uintptr_t, config unsafe.Pointer) C.int {
	return result(by, dropIn.Grow(groupOf(by), uintptr(comm), int(size), as[bootstrap.ID](id), int(rank), as[uintptr](child), configAt(config)))
}

//export core_nccl_finalize
func core_nccl_finalize(by *C.caller, comm C.uintptr_t) C.int {
	return result(by, dropIn.Finalize(groupOf(by), uintptr(comm)))
}

//export core_nccl_destroy
func core_nccl_destroy(by *C.caller, comm C.uintptr_t) C.int {
	return result(by, dropIn.Destroy(uintptr(comm)))
}

//export core_nccl_abort
func core_nccl_abort(by *C.caller, comm C.uintptr_t) C.int {
	return result(by, dropIn.Abort(uintptr(comm)))
}

//export core_nccl_revoke
func core_nccl_revoke(by *C.caller, comm C.uintptr_t, flags C.int) C.int {
	return result(by, dropIn.Revoke(uintptr(comm), int(flags)))
}

//export core_nccl_suspend
func core_nccl_suspend(by *C.caller, comm C.uintptr_t, flags C.int) C.int {
	return result(by, dropIn.Suspend(groupOf(by), uintptr(comm), int(flags)))
}

//export core_nccl_resume
func core_nccl_resume(by *C.caller, comm C.uintptr_t) C.int {
	return result(by, dropIn.Resume(uintptr(comm)))
}

//export core_nccl_memory_stat
func core_nccl_memory_stat(by *C.caller, comm C.uintptr_t, stat C.int, value *C.uint64_t) C.int {
	n, err := dropIn.MemoryStat(uintptr(comm), int(stat))
	*value = C.uint64_t(n)
	return result(by, err)
}

//export core_nccl_place
func core_nccl_place(by *C.caller, comm C.uintptr_t, rank, size, device *C.int) C.int {
	r, n, d, err := dropIn.Place(uintptr(comm))
	store(rank, r)
	store(size, n)
	store(device, d)
	return result(by, err)
}

//export core_nccl_async_error
func core_nccl_async_error(by *C.caller, comm C.uintptr_t, state *C.int) C.int {
	failure, err := dropIn.AsyncError(uintptr(comm))
	*state = result(by, failure)
	return result(by, err)
}

//export core_nccl_call
func core_nccl_call(by *C.caller, operation C.int32_t, send, recv C.uintptr_t, count C.size_t, element, op, peer C.int32_t, comm, stream C.uintptr_t) C.int {
	return result(by, dropIn.Call(groupOf(by), &nccl.Call{
		Kind: capi.KindOf(int32(operation)), Send: uintptr(send), Recv: uintptr(recv), Count: uint64(count),
		Type: int32(element), Reduction: int32(op), Peer: int32(peer), Comm: uintptr(comm), Stream: uintptr(stream),
	}))
}

//export core_nccl_group_end
func core_nccl_group_end(by *C.caller, estimate *C.float) C.int {
	g := groups.Take(uintptr(by.group))
	if by.group = 0; estimate == nil {
		return result(by, g.End())
	}
	micros, err := g.Estimate()
	*estimate = C.float(micros)
	return result(by, err)
}

//export core_nccl_create_op
func core_nccl_create_op(by *C.caller, op *C.int32_t, scalar C.uintptr_t, element C.int32_t, residence C.int, comm C.uintptr_t) C.int {
	onHost := func(nbytes int) []byte { return unsafe.Slice(*as[*byte](&scalar), nbytes) }
	created, err := dropIn.CreatePreMulSum(uintptr(comm), uintptr(scalar), int32(element), int(residence), onHost)
	*op = C.int32_t(created)
	return result(by, err)
}

//export core_nccl_destroy_op
func core_nccl_destroy_op(by *C.caller, op C.int32_t, comm C.uintptr_t) C.int {
	return result(by, dropIn.DestroyOperator(uintptr(comm), int32(op)))
}

//export core_nccl_alloc
func core_nccl_alloc(by *C.caller, address *C.uintptr_t, nbytes C.size_t) C.int {
	addr, err := dropIn.Alloc(uint64(nbytes))
	*address = C.uintptr_t(addr)
	return result(by, err)
}

//export core_nccl_free
func core_nccl_free(by *C.caller, address C.uintptr_t) C.int {
	return result(by, dropIn.Free(uintptr(address)))
}

//export core_nccl_register
func core_nccl_register(by *C.caller, comm, address C.uintptr_t, nbytes C.size_t, handle *C.uintptr_t) C.int {
	registered, err := dropIn.Register(uintptr(comm), uintptr(address), uint64(nbytes))
	*handle = C.uintptr_t(registered)
	return result(by, err)
}

//export core_nccl_deregister
func core_nccl_deregister(by *C.caller, comm, handle C.uintptr_t) C.int {
	return result(by, dropIn.Deregister(uintptr(comm), uintptr(handle)))
}

//export core_nccl_register_window
func core_nccl_register_window(by *C.caller, comm, address C.uintptr_t, nbytes C.size_t, window *C.uintptr_t) C.int {
	return result(by, dropIn.RegisterWindow(groupOf(by), uintptr(comm), uintptr(address), uint64(nbytes), as[uintptr](window)))
}

//export core_nccl_deregister_window
func core_nccl_deregister_window(by *C.caller, comm, window C.uintptr_t) C.int {
	return result(by, dropIn.DeregisterWindow(uintptr(comm), uintptr(window)))
}

//export core_nccl_window_address
func core_nccl_window_address(by *C.caller, comm, window C.uintptr_t, address *C.uintptr_t) C.int {
	addr, err := dropIn.WindowAddress(uintptr(comm), uintptr(window))
	*address = C.uintptr_t(addr)
	return result(by, err)
}

//export core_nccl_put
func core_nccl_put(by *C.caller, send C.uintptr_t, count C.size_t, element, peer C.int32_t, window C.uintptr_t, offset C.size_t,
	signal, context C.int32_t, flags C.uint32_t, comm, stream C.uintptr_t,
) C.int {
	return result(by, dropIn.Put(groupOf(by), &nccl.Put{
		Call:   nccl.Call{Send: uintptr(send), Count: uint64(count), Type: int32(element), Peer: int32(peer), Comm: uintptr(comm), Stream: uintptr(stream)},
		Window: uintptr(window), Offset: uint64(offset), Signal: int32(signal), Context: int32(context), Flags: uint32(flags),
	}))
}

//export core_nccl_wait_signals
func core_nccl_wait_signals(by *C.caller, count C.int, waits unsafe.Pointer, comm, stream C.uintptr_t) C.int {
	return result(by, dropIn.WaitSignals(groupOf(by), unsafe.Slice((*nccl.SignalWait)(waits), max(count, 0)), uintptr(comm), uintptr(stream)))
}
