package ctest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/dist"
	"github.com/tutti/tutti/internal/gpu"
)

func TestTheOwnInterfaceOnTheHost(t *testing.T) {
	run(t, []string{"TEST_DEADLOCK=1"}, compile(t, "testdata/host.c", linking(built(t, dist.LibraryFile))))
}

func TestAForkedChildDoesNotHideADeath(t *testing.T) {
	apart := []string{"TUTTI_HOST_ID=%r", "TUTTI_INTERFACE=lo", "TUTTI_HEARTBEAT_TIMEOUT=1h"}
	run(t, apart, compile(t, "testdata/orphan.c", linking(built(t, dist.LibraryFile))))
}

func TestTheDropInWithoutAGPU(t *testing.T) {
	program := compile(t, "testdata/without_gpu.c", ncclHeaders(t), linking(built(t, dist.DropInFile)))
	run(t, []string{"CUDA_VISIBLE_DEVICES="}, program)
}

func TestBothInterfacesOnAGPU(t *testing.T) {
	flags := [][]string{ncclHeaders(t), linking(built(t, dist.DropInFile)), linking(built(t, dist.LibraryFile))}
	const source = "testdata/with_gpu.c"
	if _, err := gpu.System(); err != nil {
		compile(t, source, flags[0], []string{"-fsyntax-only"})
		t.Skip("compiles, but needs a GPU:", err)
	}
	cudart := under(t, "CUDA_HOME", "lib*/libcudart.so", "targets/*/lib/libcudart.so")
	run(t, nil, compile(t, source, append(flags, linking(cudart))...))
}

func TestPreloadingLeavesAShellAsItWas(t *testing.T) {
	const script = `grep -E '^(Threads|SigBlk|SigIgn|SigCgt)' /proc/self/status; ls /proc/self/fd; (echo forked) | cat; grep -c -F "$1" /proc/self/maps || true`
	dropIn := built(t, dist.DropInFile)
	observe := func(preload, library string) string {
		return run(t, []string{"LD_PRELOAD=" + preload}, "sh", "-c", script, "sh", library)
	}
	plain := observe("", "libtutti-core")
	if preloaded := observe(dropIn, "libtutti-core"); preloaded != plain {
		t.Errorf("with the library:\n%s\nwithout it:\n%s", preloaded, plain)
	}
	if observe(dropIn, "libnccl") == plain {
		t.Error("the library was not loaded at all")
	}
}

func TestALibraryWithoutItsCoreSaysSo(t *testing.T) {
	alone := filepath.Join(t.TempDir(), filepath.Base(dist.LibraryFile))
	run(t, nil, "cp", built(t, dist.LibraryFile), alone)
	output, err := exec.CommandContext(t.Context(), compile(t, "testdata/host.c", linking(alone))).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "keep the files that `tutti build` made together") {
		t.Errorf("%v: %s", err, output)
	}

	// A link is no copy.
	if err := os.Remove(alone); err != nil {
		t.Fatal(err)
	}
	run(t, nil, "ln", "-s", built(t, dist.LibraryFile), alone)
	run(t, nil, compile(t, "testdata/host.c", linking(alone)))
}
