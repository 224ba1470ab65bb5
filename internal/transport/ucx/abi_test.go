package ucx

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unsafe"
)

// TestABI has the C compiler check every constant and offset against the installed header.
func TestABI(t *testing.T) {
	include := "/usr/include"
	if filepath.IsAbs(testLibrary) {
		include = filepath.Join(filepath.Dir(testLibrary), "..", "include")
	}
	if _, err := os.Stat(filepath.Join(include, "ucp/api/ucp.h")); err != nil {
		unavailable(t, err)
	}
	compiler, err := exec.LookPath("cc")
	if err != nil {
		unavailable(t, err)
	}
	var source strings.Builder
	source.WriteString("#include <stddef.h>\n#include <ucp/api/ucp.h>\n")
	equal := func(expression string, value any) {
		fmt.Fprintf(&source, "_Static_assert(%s == %d, %q);\n", expression, value, expression)
	}
	for name, value := range map[string]int{
		"UCP_PARAM_FIELD_FEATURES": paramFeatures, "UCP_PARAM_FIELD_MT_WORKERS_SHARED": paramWorkersShared,
		"UCP_FEATURE_TAG": featureTag, "UCP_FEATURE_WAKEUP": featureWakeup,
		"UCP_WORKER_PARAM_FIELD_THREAD_MODE": workerParamThreadMode, "UCS_THREAD_MODE_SERIALIZED": threadModeSerialized,
		"UCP_EP_PARAM_FIELD_REMOTE_ADDRESS": endpointParamAddress, "UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE": endpointParamErrorMode,
		"UCP_EP_PARAM_FIELD_ERR_HANDLER": endpointParamHandler, "UCP_ERR_HANDLING_MODE_PEER": errorModePeer,
		"UCP_EP_ATTR_FIELD_TRANSPORTS": endpointAttrTransports, "UCP_EP_CLOSE_FLAG_FORCE": closeForce,
		"UCP_MEM_MAP_PARAM_FIELD_ADDRESS": mapParamAddress, "UCP_MEM_MAP_PARAM_FIELD_LENGTH": mapParamLength,
		"UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE": mapParamMemoryType, "UCS_MEMORY_TYPE_HOST": memoryHost,
		"UCP_OP_ATTR_FIELD_FLAGS": requestFlags, "UCP_OP_ATTR_FIELD_MEMORY_TYPE": requestMemoryType, "UCP_OP_ATTR_FIELD_MEMH": requestMemory,
		"UCS_OK": int(statusOK), "UCS_INPROGRESS": int(statusInProgress), "UCS_ERR_LAST": int(statusLast),
		"sizeof(ucs_status_t)":          int(unsafe.Sizeof(statusOK)),
		"sizeof(ucp_tag_recv_info_t)":   int(unsafe.Sizeof(tagInfo{})),
		"sizeof(ucp_transport_entry_t)": int(unsafe.Sizeof(transportEntry{})),
	} {
		equal(name, value)
	}
	// fields compares a struct's named fields, in order, with these of the C type.
	fields := func(mirror any, cType string, names ...string) {
		for field := range reflect.TypeOf(mirror).Fields() {
			if field.Name != "_" {
				equal(fmt.Sprintf("offsetof(%s, %s)", cType, names[0]), field.Offset)
				equal(fmt.Sprintf("sizeof(((%s *)0)->%s)", cType, names[0]), field.Type.Size())
				names = names[1:]
			}
		}
	}
	fields(contextParams{}, "ucp_params_t", "field_mask", "features", "mt_workers_shared")
	fields(workerParams{}, "ucp_worker_params_t", "field_mask", "thread_mode")
	fields(endpointParams{}, "ucp_ep_params_t", "field_mask", "address", "err_mode", "err_handler.cb", "err_handler.arg")
	fields(endpointAttr{}, "ucp_ep_attr_t", "field_mask", "transports.entries", "transports.num_entries", "transports.entry_size")
	fields(transportEntry{}, "ucp_transport_entry_t", "transport_name", "device_name")
	fields(mapParams{}, "ucp_mem_map_params_t", "field_mask", "address", "length", "memory_type")
	fields(requestParams{}, "ucp_request_param_t", "op_attr_mask", "flags", "memory_type", "memh")
	fields(tagInfo{}, "ucp_tag_recv_info_t", "sender_tag", "length")

	cmd := exec.Command(compiler, "-fsyntax-only", "-I", include, "-x", "c", "-")
	cmd.Stdin = strings.NewReader(source.String())
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
