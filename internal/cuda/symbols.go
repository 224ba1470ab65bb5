package cuda

import (
	"fmt"

	"github.com/ebitengine/purego"
)

// A symbol is a function of the driver. Load resolves it, and it never changes afterwards.
type symbol struct {
	name string
	addr uintptr
}

var symbols []*symbol

func declare(name string) *symbol {
	s := &symbol{name: name}
	symbols = append(symbols, s)
	return s
}

// Each name is that of one fixed signature, which later drivers keep.
var (
	cuInit             = declare("cuInit")
	cuDriverGetVersion = declare("cuDriverGetVersion")
	cuGetErrorName     = declare("cuGetErrorName")
	cuGetErrorString   = declare("cuGetErrorString")

	cuDeviceGetCount      = declare("cuDeviceGetCount")
	cuDeviceGet           = declare("cuDeviceGet")
	cuDeviceGetName       = declare("cuDeviceGetName")
	cuDeviceGetUUID       = declare("cuDeviceGetUuid_v2")
	cuDeviceGetAttribute  = declare("cuDeviceGetAttribute")
	cuDeviceTotalMem      = declare("cuDeviceTotalMem_v2")
	cuDeviceCanAccessPeer = declare("cuDeviceCanAccessPeer")

	cuDevicePrimaryCtxRetain = declare("cuDevicePrimaryCtxRetain")
	cuCtxCreate              = declare("cuCtxCreate_v2")
	cuCtxDestroy             = declare("cuCtxDestroy_v2")
	cuCtxPushCurrent         = declare("cuCtxPushCurrent_v2")
	cuCtxPopCurrent          = declare("cuCtxPopCurrent_v2")
	cuCtxGetDevice           = declare("cuCtxGetDevice")
	cuCtxSynchronize         = declare("cuCtxSynchronize")
	cuCtxEnablePeerAccess    = declare("cuCtxEnablePeerAccess")

	cuModuleLoadDataEx  = declare("cuModuleLoadDataEx")
	cuModuleGetFunction = declare("cuModuleGetFunction")
	cuFuncSetAttribute  = declare("cuFuncSetAttribute")
	cuLaunchKernel      = declare("cuLaunchKernel")

	cuMemAlloc                = declare("cuMemAlloc_v2")
	cuMemFree                 = declare("cuMemFree_v2")
	cuMemAllocAsync           = declare("cuMemAllocAsync")
	cuMemFreeAsync            = declare("cuMemFreeAsync")
	cuMemGetInfo              = declare("cuMemGetInfo_v2")
	cuPointerGetAttributes    = declare("cuPointerGetAttributes")
	cuMemHostRegister         = declare("cuMemHostRegister_v2")
	cuMemHostUnregister       = declare("cuMemHostUnregister")
	cuMemHostGetDevicePointer = declare("cuMemHostGetDevicePointer_v2")
	cuMemcpyAsync             = declare("cuMemcpyAsync")
	cuMemcpyHtoDAsync         = declare("cuMemcpyHtoDAsync_v2")
	cuMemcpyDtoHAsync         = declare("cuMemcpyDtoHAsync_v2")
	cuMemsetD8Async           = declare("cuMemsetD8Async")

	cuIpcGetMemHandle   = declare("cuIpcGetMemHandle")
	cuIpcOpenMemHandle  = declare("cuIpcOpenMemHandle_v2")
	cuIpcCloseMemHandle = declare("cuIpcCloseMemHandle")

	cuMemCreate                    = declare("cuMemCreate")
	cuMemRelease                   = declare("cuMemRelease")
	cuMemAddressReserve            = declare("cuMemAddressReserve")
	cuMemAddressFree               = declare("cuMemAddressFree")
	cuMemMap                       = declare("cuMemMap")
	cuMemUnmap                     = declare("cuMemUnmap")
	cuMemSetAccess                 = declare("cuMemSetAccess")
	cuMemRetainAllocationHandle    = declare("cuMemRetainAllocationHandle")
	cuMemExportToShareableHandle   = declare("cuMemExportToShareableHandle")
	cuMemImportFromShareableHandle = declare("cuMemImportFromShareableHandle")

	cuStreamCreate      = declare("cuStreamCreate")
	cuStreamDestroy     = declare("cuStreamDestroy_v2")
	cuStreamGetCtx      = declare("cuStreamGetCtx")
	cuStreamQuery       = declare("cuStreamQuery")
	cuStreamSynchronize = declare("cuStreamSynchronize")
	cuStreamWaitEvent   = declare("cuStreamWaitEvent")
	cuStreamBatchMemOp  = declare("cuStreamBatchMemOp_v2")
	cuEventCreate       = declare("cuEventCreate")
	cuEventDestroy      = declare("cuEventDestroy_v2")
	cuEventRecord       = declare("cuEventRecord")
	cuEventQuery        = declare("cuEventQuery")

	cuThreadExchangeStreamCaptureMode = declare("cuThreadExchangeStreamCaptureMode")
	cuStreamBeginCapture              = declare("cuStreamBeginCapture_v2")
	cuStreamEndCapture                = declare("cuStreamEndCapture")
	cuStreamGetCaptureInfo            = declare("cuStreamGetCaptureInfo_v2")
	cuGraphInstantiateWithFlags       = declare("cuGraphInstantiateWithFlags")
	cuGraphDestroy                    = declare("cuGraphDestroy")
	cuGraphLaunch                     = declare("cuGraphLaunch")
	cuGraphExecDestroy                = declare("cuGraphExecDestroy")
	cuUserObjectCreate                = declare("cuUserObjectCreate")
	cuGraphRetainUserObject           = declare("cuGraphRetainUserObject")
)

func (s *symbol) resolve(library uintptr) (err error) {
	s.addr, err = purego.Dlsym(library, s.name)
	return err
}

// call calls the function. It allocates, and in return keeps in place any Go memory whose address
// is converted to uintptr within the argument list. Hot paths use entry.call.
//
//go:uintptrescapes
func (s *symbol) call(args ...uintptr) error {
	result, _, _ := purego.SyscallN(s.addr, args...)
	return s.check(Error(result))
}

func (s *symbol) check(result Error) error {
	if result == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", s.name, result)
}
