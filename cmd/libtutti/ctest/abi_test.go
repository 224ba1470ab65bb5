package ctest

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/dist"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/nccl"
)

// agree has the C compiler compare a header's expressions with the values that Go works with.
func agree(t *testing.T, header string, values map[string]any, flags ...[]string) {
	t.Helper()
	text := fmt.Sprintf("#include <stddef.h>\n#include <%s>\n", header)
	for expression, value := range values {
		text += fmt.Sprintf("_Static_assert((%s) == %d, \"Go has %[2]d for %[1]s\");\n", expression, value)
	}
	source := filepath.Join(t.TempDir(), "agree.c")
	if err := os.WriteFile(source, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	compile(t, source, append(flags, []string{"-fsyntax-only"})...)
}

func TestConstantsAndLayoutsAreThoseOfNCCLsHeader(t *testing.T) {
	var wait nccl.SignalWait
	values := map[string]any{
		"ncclSuccess": nccl.Success, "ncclUnhandledCudaError": nccl.UnhandledCUDAError, "ncclSystemError": nccl.SystemError,
		"ncclInternalError": nccl.InternalError, "ncclInvalidArgument": nccl.InvalidArgument, "ncclInvalidUsage": nccl.InvalidUsage,
		"ncclRemoteError": nccl.RemoteError, "ncclInProgress": nccl.InProgress, "ncclTimeout": nccl.Timeout,

		"ncclInt8": dtype.Int8, "ncclUint8": dtype.Uint8, "ncclInt32": dtype.Int32, "ncclUint32": dtype.Uint32,
		"ncclInt64": dtype.Int64, "ncclUint64": dtype.Uint64, "ncclFloat16": dtype.Float16, "ncclFloat32": dtype.Float32,
		"ncclFloat64": dtype.Float64, "ncclBfloat16": dtype.BFloat16, "ncclFloat8e4m3": dtype.Float8E4M3,
		"ncclFloat8e5m2": dtype.Float8E5M2, "ncclNumTypes": dtype.NumTypes,
		"ncclSum": dtype.Sum, "ncclProd": dtype.Prod, "ncclMax": dtype.Max, "ncclMin": dtype.Min, "ncclAvg": dtype.Avg,

		"ncclNumOps": nccl.NumOps, "ncclScalarDevice": nccl.ScalarOnDevice, "ncclScalarHostImmediate": nccl.ScalarOnHost,
		"NCCL_SPLIT_NOCOLOR": nccl.NoColor, "NCCL_SHRINK_ABORT": nccl.ShrinkAbort, "NCCL_SUSPEND_MEM": nccl.SuspendMemory,
		"ncclStatGpuMemSuspended": nccl.StatSuspended, "ncclStatGpuMemTotal": nccl.LastStat,

		"sizeof(ncclUniqueId)": len(bootstrap.ID{}), "NCCL_API_MAGIC": nccl.ConfigMagic,
		"offsetof(ncclConfig_t, magic)": 8, "offsetof(ncclConfig_t, version)": 12,
		"offsetof(ncclConfig_t, blocking)":                nccl.ConfigHeaderBytes,
		"offsetof(ncclConfig_t, graphStreamOrdering) + 4": nccl.ConfigBytes,

		"sizeof(ncclWaitSignalDesc_t)":           unsafe.Sizeof(wait),
		"offsetof(ncclWaitSignalDesc_t, opCnt)":  unsafe.Offsetof(wait.Count),
		"offsetof(ncclWaitSignalDesc_t, peer)":   unsafe.Offsetof(wait.Peer),
		"offsetof(ncclWaitSignalDesc_t, sigIdx)": unsafe.Offsetof(wait.Signal),
		"offsetof(ncclWaitSignalDesc_t, ctx)":    unsafe.Offsetof(wait.Context),
	}
	for _, field := range nccl.ConfigFields {
		values["offsetof(ncclConfig_t, "+field.Name+")"] = field.Offset
	}
	agree(t, "nccl.h", values, ncclHeaders(t))
}

func TestConstantsAndLayoutsAreThoseOfTheOwnHeader(t *testing.T) {
	var (
		b capi.Buffer
		c capi.Call
		o capi.Options
	)
	values := map[string]any{
		"TUTTI_PENDING": capi.Pending, "TUTTI_ERROR_ARGUMENT": capi.ErrorArgument, "TUTTI_ERROR_MISMATCH": capi.ErrorMismatch,
		"TUTTI_ERROR_PEER": capi.ErrorPeer, "TUTTI_ERROR_TIMEOUT": capi.ErrorTimeout, "TUTTI_ERROR_JOIN": capi.ErrorJoin,
		"TUTTI_ERROR_DEVICE": capi.ErrorDevice, "TUTTI_ERROR_CLOSED": capi.ErrorClosed,
		"TUTTI_ERROR_INTERRUPTED": capi.ErrorInterrupted, "TUTTI_ERROR_SYSTEM": capi.ErrorSystem,

		"TUTTI_SUM": dtype.Sum, "TUTTI_PROD": dtype.Prod, "TUTTI_MAX": dtype.Max, "TUTTI_MIN": dtype.Min, "TUTTI_AVG": dtype.Avg,
		"TUTTI_PRE_MUL_SUM": dtype.PreMulSum, "TUTTI_AND": dtype.And, "TUTTI_OR": dtype.Or, "TUTTI_XOR": dtype.Xor,
		"TUTTI_HOST": capi.Host, "TUTTI_GPU": capi.GPU, "TUTTI_ANY_RANK": call.AnyRank,

		"offsetof(tutti_buffer, type)": unsafe.Offsetof(b.Type), "offsetof(tutti_buffer, device)": unsafe.Offsetof(b.Device),
		"offsetof(tutti_call, tag)": unsafe.Offsetof(c.Tag), "offsetof(tutti_call, src)": unsafe.Offsetof(c.Src),
		"offsetof(tutti_call, srcs)": unsafe.Offsetof(c.Srcs), "offsetof(tutti_call, stream)": unsafe.Offsetof(c.Stream),
		"offsetof(tutti_call, scalar)":           unsafe.Offsetof(c.Scalar),
		"offsetof(tutti_options, timeout_ms)":    unsafe.Offsetof(o.TimeoutMillis),
		"offsetof(tutti_options, count_threads)": unsafe.Offsetof(o.CountThreads),
	}
	for element := range dtype.Type(dtype.NumTypes) {
		values["TUTTI_"+strings.Replace(strings.ToUpper(element.String()), "8E", "8_E", 1)] = element
	}
	for name, kind := range map[string]call.Kind{
		"ALL_REDUCE": call.AllReduce, "REDUCE": call.Reduce, "BROADCAST": call.Broadcast, "ALL_GATHER": call.AllGather,
		"REDUCE_SCATTER": call.ReduceScatter, "GATHER": call.Gather, "SCATTER": call.Scatter, "ALL_TO_ALL": call.AllToAll,
		"ALL_GATHER_V": call.AllGatherV, "ALL_TO_ALL_V": call.AllToAllV, "BARRIER": call.Barrier, "SEND": call.Send, "RECV": call.Recv,
	} {
		var operation int32
		for operation < 100 && capi.KindOf(operation) != kind {
			operation++
		}
		values["TUTTI_"+name] = operation
	}
	agree(t, "tutti.h", values)
}

// exports returns a library's soname and functions.
func exports(t *testing.T, path string) (soname string, functions []string) {
	t.Helper()
	library, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer library.Close() //nolint:errcheck // only read
	symbols, _ := library.DynamicSymbols()
	for _, s := range symbols {
		if s.Section != elf.SHN_UNDEF && elf.ST_TYPE(s.Info) == elf.STT_FUNC {
			functions = append(functions, s.Name)
		}
	}
	names, _ := library.DynString(elf.DT_SONAME)
	return strings.Join(names, ""), functions
}

func TestTheDropInExportsAllThatNCCLDoes(t *testing.T) {
	wantName, want := exports(t, under(t, "NCCL_HOME", "lib/libnccl.so.2"))
	name, got := exports(t, built(t, dist.DropInFile))
	if name != wantName || !slices.Contains(want, "ncclAllReduce") {
		t.Errorf("the soname is %q, and NCCL's is %q with %d functions", name, wantName, len(want))
	}
	isNCCLs := regexp.MustCompile(`^p?nccl[A-Z]`).MatchString
	for _, function := range want {
		if isNCCLs(function) && !slices.Contains(got, function) {
			t.Error("the drop-in lacks", function)
		}
	}
	for _, function := range got {
		if !isNCCLs(function) { // which would replace that of any program that it is preloaded into
			t.Error("the drop-in exports", function)
		}
	}
}

func TestTheManualListsWhatIsNotOffered(t *testing.T) {
	source, err := os.ReadFile("../shim/nccl.c")
	if err != nil {
		t.Skip("needs the source:", err)
	}
	manual, _ := os.ReadFile("../../../docs/nccl.md")
	absent := regexp.MustCompile(`(?m)^(?:ABSENT|NO_TEAM|NO_NUMBER)\((\w+)`).FindAllSubmatch(source, -1)
	if len(absent) == 0 {
		t.Error("the source has changed its way to say so")
	}
	for _, match := range absent {
		if !strings.Contains(string(manual), "`"+string(match[1])+"`") {
			t.Errorf("docs/nccl.md does not list %s", match[1])
		}
	}
}
