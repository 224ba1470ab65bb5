package dist

import (
	"bytes"
	"context"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A compiler turns a source into the files of a home.
type compiler struct {
	source
	home string
}

// cCompiler returns the words of $CC, which may hold a wrapper or flags.
func cCompiler() []string {
	if words := strings.Fields(os.Getenv("CC")); len(words) > 0 {
		return words
	}
	return []string{"cc"}
}

func checkTools() error {
	if _, err := exec.LookPath("go"); err != nil {
		return fmt.Errorf("building needs Go: %w; install it from https://go.dev/dl", err)
	}
	if _, err := exec.LookPath(cCompiler()[0]); err != nil {
		return fmt.Errorf("building needs a C compiler: %w; install gcc or clang, or set CC", err)
	}
	return nil
}

// command builds the tutti command, and returns its version and architecture.
func (c compiler) command(ctx context.Context) (version, arch string, err error) {
	flags := []string{"-buildvcs=false", "-ldflags=-s -w -X " + modulePath + "/internal/dist.stampedVersion=" + c.version}
	// Go fails if git does, as in a checkout that belongs to another user. That costs only the version.
	if c.version == "" && exists(filepath.Join(c.dir, ".git")) && c.run(ctx, nil, "git", "rev-parse", "HEAD") == nil {
		flags[0] = "-buildvcs=true"
	}
	if err := c.goBuild(ctx, CommandFile, "./cmd/tutti", []string{"CGO_ENABLED=0"}, flags...); err != nil {
		return "", "", err
	}
	info, err := buildinfo.ReadFile(c.path(CommandFile))
	if err != nil {
		return "", "", err
	}
	for _, setting := range info.Settings {
		if setting.Key == "GOARCH" {
			arch = setting.Value
		}
	}
	if c.version != "" {
		return c.version, arch, nil
	}
	return info.Main.Version, arch, nil
}

// libraries builds everything in lib and include.
func (c compiler) libraries(ctx context.Context) error {
	cgo := []string{"CGO_ENABLED=1", "CC=" + strings.Join(cCompiler(), " ")}
	if err := c.goBuild(ctx, coreFile, "./cmd/libtutti", cgo, "-buildmode=c-shared", "-buildvcs=false", "-ldflags=-s -w"); err != nil {
		return err
	}
	// Only the shims call the core, so its generated header is of no use.
	if err := os.RemoveAll(c.path(strings.TrimSuffix(coreFile, ".so") + ".h")); err != nil {
		return err
	}
	const shim = "cmd/libtutti/shim/"
	own := []string{shim + "tutti.c", shim + "ep.c", shim + "p2p.c", shim + "window.c", shim + "helix.c"}
	for file, sources := range map[string][]string{LibraryFile: own, DropInFile: {shim + "nccl.c"}} {
		// Go's runtime cannot be unloaded, so neither may a library that has loaded it.
		flags := "-Wl,-soname," + filepath.Base(file) + ",-z,nodelete,-z,defs"
		if err := c.cc(ctx, file, append([]string{"-shared", flags, shim + "loader.c"}, sources...)...); err != nil {
			return err
		}
	}
	if err := c.cc(ctx, engineFile, shim+"engine.c"); err != nil {
		return err
	}
	return os.CopyFS(filepath.Dir(c.path(HeaderFile)), os.DirFS(filepath.Join(c.dir, includeDir)))
}

const includeDir = "cmd/libtutti/include"

func (c compiler) goBuild(ctx context.Context, file, pkg string, env []string, flags ...string) error {
	err := c.run(ctx, env, slices.Concat([]string{"go", "build", "-trimpath", "-o", c.path(file)}, flags, []string{pkg})...)
	if err != nil {
		return fmt.Errorf("cannot build %s: %w", file, err)
	}
	return nil
}

func (c compiler) cc(ctx context.Context, file string, arguments ...string) error {
	err := c.run(ctx, nil, slices.Concat(
		cCompiler(),
		[]string{"-O2", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-I", includeDir, "-o", c.path(file)},
		strings.Fields(os.Getenv("CFLAGS")), strings.Fields(os.Getenv("LDFLAGS")),
		arguments, []string{"-pthread", "-ldl"})...)
	if err != nil {
		return fmt.Errorf("cannot build %s: %w", file, err)
	}
	return nil
}

// run runs a tool in the source's folder. Its error quotes the tool's output.
func (c compiler) run(ctx context.Context, env []string, words ...string) error {
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Dir = c.dir
	// A workspace around the folder would change the dependencies, or refuse the module.
	command.Env = slices.Concat(command.Environ(), env, []string{"GOWORK=off"})
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) } // so that it tidies up
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w%s", words[0], err, bytes.TrimRight(append([]byte("\n"), output...), "\n"))
	}
	return nil
}

func (c compiler) path(file string) string { return filepath.Join(c.home, file) }
