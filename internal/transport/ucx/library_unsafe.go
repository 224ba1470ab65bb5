package ucx

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/fault"
)

const (
	defaultLibrary = "libucp.so.0"
	// minMinor is the oldest UCX 1.x that the settings in config.go are known to suit.
	minMinor = 18
)

// A library holds the addresses of UCX's functions. It is never unloaded.
type library struct {
	getVersion, getVersionString, statusString              uintptr
	configRead, configModify, configRelease, init, cleanup  uintptr
	memMap, memUnmap                                        uintptr
	workerCreate, workerDestroy, getAddress, releaseAddress uintptr
	progress, getEventFD, arm                               uintptr
	endpointCreate, endpointQuery, endpointClose            uintptr
	tagSend, tagReceive, tagProbe, tagReceiveProbed         uintptr
	requestStatus, requestCancel, requestFree               uintptr
}

func (lib *library) symbols() map[string]*uintptr {
	return map[string]*uintptr{
		"ucp_get_version_string": &lib.getVersionString, "ucs_status_string": &lib.statusString,
		"ucp_config_read": &lib.configRead, "ucp_config_modify": &lib.configModify, "ucp_config_release": &lib.configRelease,
		"ucp_init_version": &lib.init, "ucp_cleanup": &lib.cleanup,
		"ucp_mem_map": &lib.memMap, "ucp_mem_unmap": &lib.memUnmap,
		"ucp_worker_create": &lib.workerCreate, "ucp_worker_destroy": &lib.workerDestroy,
		"ucp_worker_get_address": &lib.getAddress, "ucp_worker_release_address": &lib.releaseAddress,
		"ucp_worker_progress": &lib.progress, "ucp_worker_get_efd": &lib.getEventFD, "ucp_worker_arm": &lib.arm,
		"ucp_ep_create": &lib.endpointCreate, "ucp_ep_query": &lib.endpointQuery, "ucp_ep_close_nbx": &lib.endpointClose,
		"ucp_tag_send_nbx": &lib.tagSend, "ucp_tag_recv_nbx": &lib.tagReceive,
		"ucp_tag_probe_nb": &lib.tagProbe, "ucp_tag_msg_recv_nbx": &lib.tagReceiveProbed,
		"ucp_request_check_status": &lib.requestStatus, "ucp_request_cancel": &lib.requestCancel, "ucp_request_free": &lib.requestFree,
	}
}

var (
	loading sync.Mutex
	loaded  = map[string]*library{}
)

func load(path string) (*library, error) {
	loading.Lock()
	defer loading.Unlock()
	if lib := loaded[path]; lib != nil {
		return lib, nil
	}
	lib, err := bind(path)
	if err != nil {
		return nil, &fault.JoinError{
			Problem: "cannot load UCX",
			Remedy:  fmt.Sprintf("install UCX 1.%d or newer and give its %s in TUTTI_UCX_LIBRARY, or set TUTTI_TRANSPORT=tcp", minMinor, defaultLibrary),
			Err:     err,
		}
	}
	loaded[path] = lib
	return lib, nil
}

// bind checks the version first, so that an old library is reported as old and not as broken.
func bind(path string) (*library, error) {
	runtime.LockOSThread() // dlerror belongs to the thread
	defer runtime.UnlockOSThread()
	// As it loads, UCX would take SIGSEGV, which Go needs for its panics, and SIGHUP.
	defer override("UCX_ERROR_SIGNALS", "")()
	defer override("UCX_DEBUG_SIGNO", "0")()
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	lib := new(library)
	if lib.getVersion, err = purego.Dlsym(handle, "ucp_get_version"); err != nil {
		return nil, err
	}
	var major, minor, release uint32
	call(lib.getVersion, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)), uintptr(unsafe.Pointer(&release)))
	if major != 1 || minor < minMinor {
		return nil, fmt.Errorf("%s is version %d.%d.%d", path, major, minor, release)
	}
	for name, address := range lib.symbols() {
		if *address, err = purego.Dlsym(handle, name); err != nil {
			return nil, err
		}
	}
	return lib, nil
}

// override sets a variable, for C too, until restore. Neither can fail with a valid name.
func override(name, value string) (restore func()) {
	old, had := os.LookupEnv(name)
	_ = os.Setenv(name, value)
	return func() {
		if had {
			_ = os.Setenv(name, old)
		} else {
			_ = os.Unsetenv(name)
		}
	}
}

// call is for cold paths. It moves to the heap, and keeps alive, what its arguments point to.
//
//go:uintptrescapes
func call(function uintptr, args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}

// check turns a function's ucs_status_t into an error.
func (lib *library) check(what string, result uintptr) error {
	if status(result) == statusOK {
		return nil
	}
	text := call(lib.statusString, uintptr(status(result)))
	return fmt.Errorf("%s: %s", what, unix.BytePtrToString(*(**byte)(unsafe.Pointer(&text))))
}

func cString(s string) *byte { return &append([]byte(s), 0)[0] }

// newContext returns a ucp_context_h that has the user's UCX variables and then these options.
func (lib *library) newContext(options []option) (uintptr, error) {
	var config, context uintptr
	if err := lib.check("ucp_config_read", call(lib.configRead, 0, 0, uintptr(unsafe.Pointer(&config)))); err != nil {
		return 0, err
	}
	defer call(lib.configRelease, config)
	for _, o := range options {
		result := call(lib.configModify, config, uintptr(unsafe.Pointer(cString(o.name))), uintptr(unsafe.Pointer(cString(o.value))))
		if err := lib.check("setting UCX_"+o.name+"="+o.value, result); err != nil {
			return 0, err
		}
	}
	params := contextParams{fields: paramFeatures | paramWorkersShared, features: featureTag | featureWakeup, workersShared: 1}
	result := call(lib.init, 1, minMinor, uintptr(unsafe.Pointer(&params)), config, uintptr(unsafe.Pointer(&context)))
	return context, lib.check("ucp_init", result)
}

// mapMemory returns a ucp_mem_h.
func (lib *library) mapMemory(context uintptr, base, nbytes uint64) (uintptr, error) {
	params := mapParams{fields: mapParamAddress | mapParamLength | mapParamMemoryType, address: uintptr(base), length: uintptr(nbytes), memoryType: memoryHost}
	var memory uintptr
	result := call(lib.memMap, context, uintptr(unsafe.Pointer(&params)), uintptr(unsafe.Pointer(&memory)))
	return memory, lib.check("ucp_mem_map", result)
}

// addressOf is for memory that the caller keeps alive, and that is on no goroutine's stack.
func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
