package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// maxFiles turns a mistaken `tutti doctor /` into a quick error.
const maxFiles = 500_000

// A file is a path to read.
type file struct {
	path  string
	size  int64
	named bool  // the user gave this very path, so it is not passed over lightly
	err   error // why it cannot be read
}

var errSpecial = errors.New("a pipe, socket or device, which is read only if it is named")

// A walker lists each file once, however many paths lead to it.
type walker struct {
	files []*file
	seen  map[string]*file // by absolute path without links; nil for a folder
}

// list finds the files at and under the paths, in a fixed order. It follows links.
func list(paths []string) ([]*file, error) {
	w := &walker{seen: map[string]*file{}}
	for i, path := range paths {
		if path == Stdin {
			if !slices.Contains(paths[:i], Stdin) {
				w.files = append(w.files, &file{path: Stdin, named: true})
			}
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, bare(err))
		}
		w.visit(path, resolve(path), info, true)
		if len(w.seen) > maxFiles {
			return nil, fmt.Errorf("%s: there are more files than the limit of %d; name the folder of one run", path, maxFiles)
		}
	}
	return w.files, nil
}

func (w *walker) visit(path, resolved string, info fs.FileInfo, named bool) {
	if earlier, ok := w.seen[resolved]; ok {
		if earlier != nil && named {
			earlier.named, earlier.err = true, nil
		}
		return
	}
	if info.IsDir() {
		w.seen[resolved] = nil
		w.enter(path, resolved)
		return
	}
	f := &file{path: path, size: info.Size(), named: named}
	if !named && !info.Mode().IsRegular() {
		f.err = errSpecial // opening a FIFO would wait for ever
	}
	w.files, w.seen[resolved] = append(w.files, f), f
}

func (w *walker) enter(folder, resolved string) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		w.files = append(w.files, &file{path: folder, err: bare(err)})
	}
	// Links come last, so that a file is known by its own name, which may hold its rank.
	slices.SortStableFunc(entries, func(a, b fs.DirEntry) int { return int(a.Type()&fs.ModeSymlink) - int(b.Type()&fs.ModeSymlink) })
	for _, entry := range entries {
		if len(w.seen) > maxFiles {
			return
		}
		path := filepath.Join(folder, entry.Name())
		switch info, err := os.Stat(path); {
		case err != nil:
			w.files = append(w.files, &file{path: path, err: bare(err)})
		case entry.Type()&fs.ModeSymlink != 0:
			w.visit(path, resolve(path), info, false)
		default:
			w.visit(path, filepath.Join(resolved, entry.Name()), info, false)
		}
	}
}

// resolve leaves alone what it cannot resolve, such as a shell's /dev/fd/63.
func resolve(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

// bare strips the path from an error, since the report names the file itself.
func bare(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	return err
}
