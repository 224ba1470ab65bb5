// Command gen compiles CUDA C++ to the PTX that a package embeds:
//
//	gen [-capability 80] SOURCE.cu OUTPUT.ptx
//
// The PTX runs on GPUs of that compute capability and later, by default 7.5. With an a, as in 90a, it runs on that one alone.
// The command runs $NVCC, or nvcc from PATH. The output depends only on the source and on nvcc's release.
package main

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

const (
	release = "release 12.4"
	// nvcc stamps its own PTX version, which older drivers refuse whatever the instructions are.
	// This is the one that cuda.MinVersion accepts; ptxas confirms that the code keeps to it.
	version = ".version 8.0"
)

var (
	versionLine = regexp.MustCompile(`(?m)^\.version .*$`)
	comment     = regexp.MustCompile(`[ \t]*//.*`)
	newerHint   = regexp.MustCompile(`\.pragma "used_bytes_mask \w+";`) // an optimisation that the version lacks
	blankLines  = regexp.MustCompile(`\n\s*\n`)
)

func main() {
	capability := flag.String("capability", "75", "the least compute capability, without its point")
	if flag.Parse(); flag.NArg() != 2 {
		fmt.Fprintln(os.Stderr, "usage: gen [-capability 80] SOURCE.cu OUTPUT.ptx")
		os.Exit(2)
	}
	if err := generate(flag.Arg(0), flag.Arg(1), *capability); err != nil {
		fmt.Fprintln(os.Stderr, "gen:", err)
		os.Exit(1)
	}
}

func generate(source, output, capability string) (err error) {
	nvcc, err := findCompiler()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "ptx")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	draft := filepath.Join(dir, "draft.ptx")
	if err := run(nvcc, "--ptx", "--gpu-architecture=compute_"+capability, "--std=c++17", "--Werror=all-warnings",
		"--fmad=false", "--ftz=false", "--prec-div=true", "-o", draft, source); err != nil {
		return err
	}
	text, err := os.ReadFile(draft)
	if err != nil {
		return err
	}
	text = tidy(text, source)
	if err := os.WriteFile(draft, text, 0o600); err != nil {
		return err
	}
	if err := run(filepath.Join(filepath.Dir(nvcc), "ptxas"), "--gpu-name=sm_"+capability, "-o", filepath.Join(dir, "draft.cubin"), draft); err != nil {
		return err
	}
	return os.WriteFile(output, text, 0o644)
}

func findCompiler() (string, error) {
	nvcc, err := exec.LookPath(cmp.Or(os.Getenv("NVCC"), "nvcc"))
	if err != nil {
		return "", fmt.Errorf("%w; install nvcc %s and put it on PATH or in NVCC", err, release)
	}
	banner, err := exec.Command(nvcc, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("%s --version: %w", nvcc, err)
	}
	if !bytes.Contains(banner, []byte(release+",")) {
		return "", fmt.Errorf("%s is not %s, and another release gives other PTX; set NVCC", nvcc, release)
	}
	return nvcc, nil
}

func run(program string, args ...string) error {
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(program), err, out)
	}
	return nil
}

// tidy drops comments, among them the compiler's build number, and sets the version.
func tidy(text []byte, source string) []byte {
	text = comment.ReplaceAll(text, nil)
	text = newerHint.ReplaceAll(text, nil)
	text = blankLines.ReplaceAll(text, []byte("\n"))
	text = versionLine.ReplaceAll(text, []byte(version))
	return fmt.Appendf(nil, "// Code generated from %s by go generate. DO NOT EDIT.\n%s", filepath.ToSlash(source), text)
}
