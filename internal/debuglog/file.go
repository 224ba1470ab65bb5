package debuglog

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/tutti/tutti/internal/fault"
)

// A destination is a file that stays open for the life of the process.
//
// Nothing is buffered, so a crash loses no line. Each line is one write of at most 4 KiB to a file
// opened for appending, which keeps it whole among those of other processes, on a pipe as well.
type destination struct {
	file *os.File // nil for standard error, which a program may replace
	said sync.Map
}

var (
	standardError = new(destination)

	filesMu sync.Mutex
	files   = map[string]*destination{}
)

func (d *destination) Write(line []byte) (int, error) {
	if d.file == nil {
		return os.Stderr.Write(line)
	}
	return d.file.Write(line)
}

// first reports whether this is the first call with that key.
func (d *destination) first(key string) bool {
	_, said := d.said.LoadOrStore(key, nil)
	return !said
}

// destinationOf opens c's file. Like NCCL, it ignores NCCL's variable at the level VERSION, and goes
// on if that file cannot be opened.
func destinationOf(c Config) (d *destination, warning string, err error) {
	if c.file == "" || (c.borrowedFile && c.level < levelWarn) {
		return standardError, "", nil
	}
	switch d, err = openFile(expand(c.file)); {
	case err == nil:
		return d, "", nil
	case c.borrowedFile:
		return standardError, fmt.Sprintf("tutti: NCCL_DEBUG_FILE is ignored: %v", err), nil
	}
	return nil, "", &fault.ArgumentError{
		Problem: fmt.Sprintf("TUTTI_DEBUG_FILE is %q: %v", c.file, err),
		Remedy:  "name a file in a folder that exists and can be written, or unset it to log to standard error",
	}
}

// openFile never truncates, as NCCL does: another rank, or NCCL itself, may be writing there already.
func openFile(name string) (*destination, error) {
	if name = filepath.Clean(name); name == "/dev/stderr" {
		return standardError, nil
	}
	filesMu.Lock()
	defer filesMu.Unlock()
	if d := files[name]; d != nil {
		return d, nil
	}
	file := os.Stdout // opened again, it would have an offset of its own, and sockets cannot be
	if name != "/dev/stdout" {
		var err error
		if file, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666); err != nil { //nolint:gosec // the user's file and umask
			return nil, err
		}
	}
	files[name] = &destination{file: file}
	return files[name], nil
}

func expand(pattern string) string {
	return strings.NewReplacer("%%", "%", "%h", hostName(), "%p", strconv.Itoa(pid)).Replace(pattern)
}

// hostName returns the name up to its first dot, as NCCL writes it.
var hostName = sync.OnceValue(func() string {
	name, err := os.Hostname()
	if err != nil {
		return "unknown"
	}
	name, _, _ = strings.Cut(name, ".")
	return name
})
