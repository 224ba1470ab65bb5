package engine

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transport/shm"
)

// The engine is the rank's own executable, started again under this name, so there is nothing to
// install and both ends are always the same version. It takes over before main runs.
const (
	processName = "tutti-gpu-engine"
	marker      = "TUTTI_GPU_ENGINE=1"
	listenerFD  = 3
)

// Executable is the program that runs this package's init. Where the package is part of a shared
// library, that library names a program which loads it.
var Executable = "/proc/self/exe"

func init() {
	if len(os.Args) != 1 || os.Args[0] != processName || !slices.Contains(os.Environ(), marker) {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0) // for ps and top
	pidfd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		pidfd = -1
	}
	// Naps are shorter than the default slack. It is set for this thread, which init never leaves.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1000, 0, 0, 0)
	if s, err := settings.FromEnvironment(); err == nil {
		debuglog.OpenForMemory(s.Debug)
	}
	if err := Serve(listenerFD, Host{cuda.Load, shm.Yield, pidfd}); err != nil {
		fmt.Fprintln(os.Stderr, processName+":", err)
		os.Exit(1)
	}
	// Not os.Exit, which would let an instrumented binary report on a main that never ran.
	syscall.Exit(0)
}

// Spawn starts an engine process on a listener, which it takes over.
func Spawn(listener wire.Socket) error {
	file := os.NewFile(uintptr(listener), "listener")
	defer file.Close() //nolint:errcheck // nothing was written
	cmd := &exec.Cmd{
		Path: Executable, Args: []string{processName},
		Env:        append(slices.DeleteFunc(settings.Environ(), hidesGPUs), marker),
		Stderr:     os.Stderr,
		ExtraFiles: []*os.File{file},
		// It serves other ranks too, so signals to this rank's process group must not reach it.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go cmd.Wait() //nolint:errcheck // only reaps it; its clients report a failure
	return nil
}

// hidesGPUs reports whether a variable would keep the engine from another rank's GPU.
// A MIG instance is visible only when it is named, so that list stays.
func hidesGPUs(variable string) bool {
	list, ok := strings.CutPrefix(variable, "CUDA_VISIBLE_DEVICES=")
	return ok && !strings.HasPrefix(list, "MIG-")
}
