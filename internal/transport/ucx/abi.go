package ucx

// These mirror ucp/api/ucp.h, and TestABI compares them with it. UCX reads only the fields that a
// mask names, so a struct may end at the last one used.

const (
	paramFeatures      = 1 << 0
	paramWorkersShared = 1 << 5
	featureTag         = 1 << 0
	featureWakeup      = 1 << 4

	workerParamThreadMode = 1 << 0
	threadModeSerialized  = 1

	endpointParamAddress   = 1 << 0
	endpointParamErrorMode = 1 << 1
	endpointParamHandler   = 1 << 2
	errorModePeer          = 1
	endpointAttrTransports = 1 << 3
	closeForce             = 1 << 0

	mapParamAddress    = 1 << 0
	mapParamLength     = 1 << 1
	mapParamMemoryType = 1 << 4
	memoryHost         = 0

	requestFlags      = 1 << 4
	requestMemoryType = 1 << 6
	requestMemory     = 1 << 8
)

// A status is a ucs_status_t, which is packed into a byte.
type status int8

const (
	statusOK         status = 0
	statusInProgress status = 1
	statusLast       status = -100
)

// A request is a ucs_status_ptr_t: nil for success, a small negative status, or a handle.
type request uintptr

func (r request) pending() bool { return int64(r) > 0 || int64(r) < int64(statusLast) }

type contextParams struct { // ucp_params_t
	fields        uint64
	features      uint64
	_             [4]uint64
	workersShared int32
}

type workerParams struct { // ucp_worker_params_t
	fields     uint64
	threadMode uint32
}

type endpointParams struct { // ucp_ep_params_t
	fields     uint64
	address    *byte
	errorMode  uint32
	handler    uintptr
	handlerArg uintptr
}

type endpointAttr struct { // ucp_ep_attr_t
	fields     uint64
	_          [32 + 2*128]byte
	entries    *transportEntry
	count      uint32
	entryBytes uintptr
}

type transportEntry struct { // ucp_transport_entry_t
	transport, device *byte
}

type mapParams struct { // ucp_mem_map_params_t
	fields     uint64
	address    uintptr
	length     uintptr
	_          [2]uint32
	memoryType uint32
}

type requestParams struct { // ucp_request_param_t
	fields     uint32
	flags      uint32
	_          [5]uint64
	memoryType uint32
	_          uint64
	memory     uintptr
}

type tagInfo struct { // ucp_tag_recv_info_t
	tag    uint64
	length uint64
}
