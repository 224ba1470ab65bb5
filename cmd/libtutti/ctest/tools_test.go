// Package ctest tests the C libraries from C. It is apart from their package, so that it needs no
// cgo and its binary runs, given TUTTI_HOME, where there is no Go.
//
// NCCL_HOME and CUDA_HOME name prefixes with those libraries' headers. Tests skip without what they
// need, unless REQUIRE_C is set.
package ctest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/tutti/tutti/internal/dist"
	"github.com/tutti/tutti/internal/settings"
)

var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "tutti-ctest-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)                  //nolint:errcheck // a leftover is harmless
	_ = os.Setenv(settings.DumpsVariable, "off") // the programs fail on purpose
	m.Run()
}

func lacks(t *testing.T, what string) {
	t.Helper()
	if os.Getenv("REQUIRE_C") != "" {
		t.Fatal("needs", what)
	}
	t.Skip("needs", what)
}

var build = sync.OnceValue(func() error { return dist.BuildLibraries(context.Background(), "../../..", scratch) })

// built returns the path of a file of the libraries.
func built(t *testing.T, file string) string {
	t.Helper()
	if _, err := exec.LookPath("cc"); err != nil {
		lacks(t, "a C compiler")
	}
	if home := os.Getenv(settings.HomeVariable); home != "" {
		return filepath.Join(home, file)
	}
	if err := build(); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(scratch, file)
}

// under returns the first file below a variable's prefix that matches a pattern.
func under(t *testing.T, variable string, patterns ...string) string {
	t.Helper()
	for _, pattern := range patterns {
		if found, _ := filepath.Glob(filepath.Join(os.Getenv(variable), pattern)); len(found) > 0 && os.Getenv(variable) != "" {
			return found[0]
		}
	}
	lacks(t, variable+" to name a prefix with "+patterns[0])
	return ""
}

// ncclHeaders returns the flags with which a program can include nccl.h.
func ncclHeaders(t *testing.T) []string {
	t.Helper()
	return []string{
		"-isystem", filepath.Dir(under(t, "NCCL_HOME", "include/nccl.h")),
		"-isystem", filepath.Dir(under(t, "CUDA_HOME", "include/cuda_runtime.h", "targets/*/include/cuda_runtime.h")),
	}
}

// linking returns the flags that link a library and find it again at run time.
func linking(library string) []string {
	return []string{library, "-Wl,-rpath," + filepath.Dir(library)}
}

// compile returns the path of the program.
func compile(t *testing.T, source string, flags ...[]string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	own := []string{"-Wall", "-Wextra", "-Werror", "-pthread", "-I", filepath.Dir(built(t, dist.HeaderFile)), "-o", program, source}
	run(t, nil, "cc", slices.Concat(append([][]string{own}, flags...)...)...)
	return program
}

// run returns the output of a program that must succeed.
func run(t *testing.T, variables []string, program string, arguments ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, arguments...)
	command.Env = append(os.Environ(), variables...)
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
	return string(output)
}
