package cuda

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Values of CUjit_option.
const (
	jitErrorLog      = 5
	jitErrorLogBytes = 6
)

func (e *entry) LoadModule(ptx string) (Module, error) {
	image := append([]byte(ptx), 0)
	log := make([]byte, 4096)
	var pin runtime.Pinner
	pin.Pin(&log[0])
	defer pin.Unpin()
	options := [...]int32{jitErrorLog, jitErrorLogBytes}
	values := [...]uintptr{uintptr(unsafe.Pointer(&log[0])), uintptr(len(log))}

	var m Module
	err := e.callPinned(cuModuleLoadDataEx, uintptr(unsafe.Pointer(&m)), uintptr(unsafe.Pointer(&image[0])),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options)), uintptr(unsafe.Pointer(&values)))
	if err != nil && log[0] != 0 {
		err = fmt.Errorf("%w: %s", err, unix.ByteSliceToString(log))
	}
	return m, err
}

func (e *entry) Function(m Module, name string) (Function, error) {
	cName := append([]byte(name), 0)
	var f Function
	if err := e.callPinned(cuModuleGetFunction, uintptr(unsafe.Pointer(&f)), uintptr(m), uintptr(unsafe.Pointer(&cName[0]))); err != nil {
		return 0, fmt.Errorf("kernel %s: %w", name, err)
	}
	return f, nil
}

func (e *entry) AllowShared(f Function, nbytes uint32) error {
	const maxDynamicSharedBytes = 8 // a CUfunction_attribute
	return e.call(cuFuncSetAttribute, uintptr(f), maxDynamicSharedBytes, uintptr(nbytes))
}

// maxParamWords is the 4 KiB of kernel parameters that every supported driver accepts.
const maxParamWords = 512

// Keys in the "extra" list of cuLaunchKernel.
const (
	launchEnd         = 0
	launchParams      = 1
	launchParamsBytes = 2
)

type launchBuffer struct {
	extra  [5]uintptr
	nbytes uintptr
	params [maxParamWords]uint64 // a copy, since the caller's may be on its stack
}

func (e *entry) Launch(s Stream, f Function, shape Launch, params []uint64) error {
	if len(params) > maxParamWords {
		return fmt.Errorf("cuda: %d words of kernel parameters, above the limit of %d: %w", len(params), maxParamWords, ErrInvalidValue)
	}
	var extra uintptr
	if len(params) > 0 {
		b := &e.launch
		b.nbytes = 8 * uintptr(copy(b.params[:], params))
		b.extra = [...]uintptr{
			launchParams, uintptr(unsafe.Pointer(&b.params)),
			launchParamsBytes, uintptr(unsafe.Pointer(&b.nbytes)),
			launchEnd,
		}
		extra = uintptr(unsafe.Pointer(&b.extra))
	}
	return e.call(cuLaunchKernel, uintptr(f),
		uintptr(shape.Grid[0]), uintptr(max(shape.Grid[1], 1)), uintptr(max(shape.Grid[2], 1)),
		uintptr(shape.Block), 1, 1, uintptr(shape.SharedBytes), uintptr(s), 0, extra)
}
