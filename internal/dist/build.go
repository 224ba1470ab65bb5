package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Options say what Build makes.
type Options struct {
	Out      string       // by default dist in a checkout, and otherwise the user's home for this version
	NoWheel  bool         // leave out the wheel
	Progress func(string) // if not nil, is told of each step as it begins
}

// Built says where Build put things, by absolute paths.
type Built struct {
	Home  string
	Wheel string // empty with Options.NoWheel
}

// Build builds the checkout around the working directory or, outside any, this command's own
// version. The output folder changes only once everything has been built.
func Build(ctx context.Context, o Options) (built Built, err error) {
	step := func(format string, args ...any) {
		if o.Progress != nil {
			o.Progress(fmt.Sprintf(format, args...))
		}
	}
	if err := checkTools(); err != nil {
		return built, err
	}
	src, err := findSource(ctx)
	if err != nil {
		return built, err
	}
	if o.Out = cmp.Or(o.Out, src.out); o.Out == "" {
		return built, errors.New("HOME is not set, so there is no folder to build into; give --out")
	}
	var wheel string
	built.Home, err = replaceFiles(o.Out, func(stage string) error {
		c := compiler{src, stage}
		step("building the command from %s", src.dir)
		version, arch, err := c.command(ctx)
		if err != nil {
			return err
		}
		step("building the libraries")
		if err := c.libraries(ctx); err != nil || o.NoWheel {
			return err
		}
		step("packing the wheel")
		wheel, err = writeWheel(src.dir, stage, version, arch)
		return err
	})
	if err != nil || o.NoWheel {
		return built, err
	}
	built.Wheel = filepath.Join(built.Home, wheel)
	return built, removeOtherVersions(built.Wheel)
}

// BuildLibraries builds only the lib and include folders of a checkout, into out.
func BuildLibraries(ctx context.Context, checkout, out string) error {
	if err := checkTools(); err != nil {
		return err
	}
	_, err := replaceFiles(out, func(stage string) error { return compiler{source{dir: checkout}, stage}.libraries(ctx) })
	return err
}

// replaceFiles lets fill write into an empty folder, and then moves each file to the same place in
// out, whose absolute path it returns. Writing over a library would crash the jobs that have it mapped.
func replaceFiles(out string, fill func(stage string) error) (string, error) {
	out, err := filepath.Abs(out)
	if err == nil {
		err = os.MkdirAll(out, 0o777)
	}
	var stage string
	if err == nil {
		stage, err = os.MkdirTemp(out, ".stage-") // on out's file system, which renaming needs
	}
	if err != nil {
		return "", fmt.Errorf("cannot write to the output folder: %w", err)
	}
	defer os.RemoveAll(stage) //nolint:errcheck // a leftover is harmless
	if err := fill(stage); err != nil {
		return "", err
	}
	return out, fs.WalkDir(os.DirFS(stage), ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return os.MkdirAll(filepath.Join(out, file), 0o777)
		}
		return os.Rename(filepath.Join(stage, file), filepath.Join(out, file))
	})
}
