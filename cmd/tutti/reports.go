package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// reportFlags say which reports of a result go where.
type reportFlags[Result any] struct {
	text, json func(Result, io.Writer) error // for stdout
	files      []*reportFile[Result]
	wantJSON   bool
}

type reportFile[Result any] struct {
	flag, what, path string
	write            func(Result, io.Writer) error
}

// toStdout is the path of a report that takes the text's place.
const toStdout = "-"

func (r *reportFlags[Result]) add(flags *pflag.FlagSet) {
	flags.BoolVar(&r.wantJSON, "json", false, "print JSON in place of the text")
	for _, f := range r.files {
		flags.StringVar(&f.path, f.flag, "", "write "+f.what+" to this `file`, or with - to stdout")
	}
}

// check finds, before a long run, the paths that cannot be written or would destroy something needed.
func (r *reportFlags[Result]) check(flags *pflag.FlagSet, inputs ...string) error {
	taken := map[string]string{}
	if r.wantJSON {
		taken[toStdout] = "json"
	}
	for _, f := range r.files {
		if !flags.Changed(f.flag) {
			continue
		}
		path := filepath.Clean(f.path)
		switch folder, err := os.Stat(filepath.Dir(path)); {
		case f.path == "" || f.path != toStdout && strings.HasPrefix(f.path, "-"):
			return fmt.Errorf("--%s needs the name of a file, or - for stdout", f.flag)
		case taken[path] != "":
			return fmt.Errorf("--%s and --%s both write to %q; give each a file of its own", taken[path], f.flag, f.path)
		case err != nil || !folder.IsDir():
			return fmt.Errorf("--%s: there is no folder %q", f.flag, filepath.Dir(path))
		}
		if existing, err := os.Stat(path); err == nil && path != toStdout {
			if existing.IsDir() {
				return fmt.Errorf("--%s: %q is a folder; name a file", f.flag, f.path)
			}
			if slices.ContainsFunc(inputs, func(input string) bool { return isFile(input, existing) }) {
				return fmt.Errorf("--%s would overwrite the input %q; name another file", f.flag, f.path)
			}
		}
		taken[path] = f.flag
	}
	return nil
}

func isFile(path string, file os.FileInfo) bool {
	info, err := os.Stat(path)
	return err == nil && os.SameFile(info, file)
}

func (r *reportFlags[Result]) write(stdout io.Writer, result Result) error {
	show := r.text
	if r.wantJSON {
		show = r.json
	}
	for _, f := range r.files {
		switch f.path {
		case "":
		case toStdout:
			show = f.write
		default:
			var content bytes.Buffer
			if err := f.write(result, &content); err != nil {
				return err
			}
			if err := os.WriteFile(f.path, content.Bytes(), 0o666); err != nil {
				return fmt.Errorf("--%s: %w", f.flag, err)
			}
		}
	}
	return show(result, stdout)
}
