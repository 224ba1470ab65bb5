package ucx

import (
	"slices"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// A worker is a ucp_worker_h, for one goroutine at a time. It lives on the heap and holds whatever
// UCX must read or write during a hot call, so those do not allocate.
//
// UCX keeps the address of a buffer until its request ends, so the caller keeps the buffer alive.
type worker struct {
	lib     *library
	handle  uintptr // 0 once destroyed
	events  int32   // a descriptor that is readable after arm, when there is something to do
	address []byte

	args   [6]uintptr
	params requestParams
	info   tagInfo
}

// An endpoint is a ucp_ep_h.
type endpoint uintptr

// A probed message is a ucp_tag_message_h, which must be received.
type probed uintptr

func newWorker(lib *library, context uintptr) (*worker, error) {
	w := &worker{lib: lib}
	params := workerParams{fields: workerParamThreadMode, threadMode: threadModeSerialized}
	if err := lib.check("ucp_worker_create", call(lib.workerCreate, context, uintptr(unsafe.Pointer(&params)), uintptr(unsafe.Pointer(&w.handle)))); err != nil {
		return nil, err
	}
	var address *byte
	var nbytes uintptr
	err := lib.check("ucp_worker_get_efd", call(lib.getEventFD, w.handle, uintptr(unsafe.Pointer(&w.events))))
	if err == nil {
		err = lib.check("ucp_worker_get_address", call(lib.getAddress, w.handle, uintptr(unsafe.Pointer(&address)), uintptr(unsafe.Pointer(&nbytes))))
	}
	if err != nil {
		w.destroy()
		return nil, err
	}
	w.address = slices.Clone(unsafe.Slice(address, nbytes))
	call(lib.releaseAddress, w.handle, uintptr(unsafe.Pointer(address)))
	return w, nil
}

func (w *worker) alive() bool { return w != nil && w.handle != 0 }

func (w *worker) destroy() {
	call(w.lib.workerDestroy, w.handle)
	w.handle = 0
}

func (w *worker) call(function uintptr, args ...uintptr) uintptr {
	held := w.args[:len(args)]
	copy(held, args)
	result, _, _ := purego.SyscallN(function, held...)
	return result
}

func (w *worker) progress() (moved bool) { return uint32(w.call(w.lib.progress, w.handle)) != 0 }

// arm reports whether it is safe to wait for w.events.
func (w *worker) arm() bool { return status(w.call(w.lib.arm, w.handle)) == statusOK }

func (w *worker) connect(address []byte) (endpoint, error) {
	// Without a handler UCX logs every failure as an error. Failures show in requests, so the handler
	// is a function of UCX's own that ignores its arguments.
	params := endpointParams{
		fields:  endpointParamAddress | endpointParamErrorMode | endpointParamHandler,
		address: &address[0], errorMode: errorModePeer, handler: w.lib.getVersionString,
	}
	var e endpoint
	result := call(w.lib.endpointCreate, w.handle, uintptr(unsafe.Pointer(&params)), uintptr(unsafe.Pointer(&e)))
	return e, w.lib.check("ucp_ep_create", result)
}

// paths returns what an endpoint uses, each as transport/device.
func (w *worker) paths(e endpoint) (paths []string) {
	entries := make([]transportEntry, 64)
	attr := endpointAttr{fields: endpointAttrTransports, entries: &entries[0], count: uint32(len(entries)), entryBytes: unsafe.Sizeof(entries[0])}
	if status(call(w.lib.endpointQuery, uintptr(e), uintptr(unsafe.Pointer(&attr)))) != statusOK {
		return nil
	}
	for _, entry := range entries[:attr.count] {
		paths = append(paths, unix.BytePtrToString(entry.transport)+"/"+unix.BytePtrToString(entry.device))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// disconnect needs nothing from the peer, and fails the endpoint's requests.
func (w *worker) disconnect(e endpoint) request {
	w.params = requestParams{fields: requestFlags, flags: closeForce}
	return request(w.call(w.lib.endpointClose, uintptr(e), uintptr(unsafe.Pointer(&w.params))))
}

// transfer returns the parameters for host memory that has this ucp_mem_h, or 0.
func (w *worker) transfer(memory uintptr) uintptr {
	w.params = requestParams{fields: requestMemoryType, memoryType: memoryHost, memory: memory}
	if memory != 0 {
		w.params.fields |= requestMemory
	}
	return uintptr(unsafe.Pointer(&w.params))
}

func (w *worker) send(e endpoint, tag uint64, b []byte, memory uintptr) request {
	return request(w.call(w.lib.tagSend, uintptr(e), addressOf(b), uintptr(len(b)), uintptr(tag), w.transfer(memory)))
}

func (w *worker) receive(tag uint64, b []byte, memory uintptr) request {
	return request(w.call(w.lib.tagReceive, w.handle, addressOf(b), uintptr(len(b)), uintptr(tag), ^uintptr(0), w.transfer(memory)))
}

// probe takes the oldest message whose tag has none of the bits in clearBits, or returns 0.
func (w *worker) probe(clearBits uint64) (probed, tagInfo) {
	const remove = 1
	m := w.call(w.lib.tagProbe, w.handle, 0, uintptr(clearBits), remove, uintptr(unsafe.Pointer(&w.info)))
	return probed(m), w.info
}

func (w *worker) receiveProbed(m probed, b []byte) request {
	return request(w.call(w.lib.tagReceiveProbed, w.handle, addressOf(b), uintptr(len(b)), uintptr(m), w.transfer(0)))
}

// discard drops a message, by receiving it into no room.
func (w *worker) discard(m probed) { w.free(w.receiveProbed(m, nil)) }

// ended reports whether a request has ended, and if so replaces its handle by its status.
func (w *worker) ended(r *request) bool {
	if !r.pending() {
		return true
	}
	s := status(w.call(w.lib.requestStatus, uintptr(*r)))
	if s == statusInProgress {
		return false
	}
	w.free(*r)
	*r = request(s)
	return true
}

// cancel ends a receive that no message has matched yet, and does nothing to other requests.
func (w *worker) cancel(r request) {
	if r.pending() {
		w.call(w.lib.requestCancel, w.handle, uintptr(r))
	}
}

// free gives up a handle. It does not stop the request.
func (w *worker) free(r request) {
	if r.pending() {
		w.call(w.lib.requestFree, uintptr(r))
	}
}
