// Command libtutti is libtutti-core.so, the Go part of the C libraries. `tutti build` compiles it
// and the C in shim, which programs link with or preload, and which loads this at first need.
//
// The functions here only convert arguments. Pointers that Go would follow are checked for NULL,
// except those that the shims pass for results.
package main

/*
#cgo LDFLAGS: -ldl -pthread
#include "core.h"
const char *core_path(void);
char **core_environ(void);
*/
import "C"

import (
	"errors"
	"path/filepath"
	"unsafe"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu/engine"
	"github.com/tutti/tutti/internal/settings"
)

func main() {}

func init() {
	engine.Executable = filepath.Join(filepath.Dir(C.GoString(C.core_path())), "tutti-gpu-engine")
	settings.Environ = environ
}

func environ() (entries []string) {
	for at := C.core_environ(); at != nil && *at != nil; at = (**C.char)(unsafe.Add(unsafe.Pointer(at), unsafe.Sizeof(at))) {
		entries = append(entries, C.GoString(*at))
	}
	return entries
}

//export core_await_start
func core_await_start() {}

// explain leaves an error's text, and the rank that it blames, for the calling thread.
func explain(by *C.caller, err error) {
	room := unsafe.Slice((*byte)(unsafe.Pointer(&by.error)), len(by.error))
	room[copy(room[:len(room)-1], err.Error())] = 0
	by.peer = 0
	if lost, ok := errors.AsType[*fault.PeerError](err); ok {
		by.peer = C.int(lost.Peer + 1)
	}
}

// as views C's memory as the Go type with the same layout.
func as[To, From any](p *From) *To { return (*To)(unsafe.Pointer(p)) }

// store sets a result that the caller may not want.
func store(out *C.int, value int) {
	if out != nil {
		*out = C.int(value)
	}
}
