// Package doctor finds the root cause of a failed or stuck job in what the job left behind. This
// package gathers the inputs: it walks folders, unpacks, and recognises each file by its content.
// The packages beneath it read each format, analyse the evidence and write the reports.
package doctor

import (
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti/internal/doctor/analysis"
	"github.com/tutti/tutti/internal/doctor/joblog"
	"github.com/tutti/tutti/internal/doctor/report"
)

// Stdin is the path that stands for Options.Stdin.
const Stdin = "-"

// maxReaders bounds memory: each reader holds one dump at a time.
const maxReaders = 8

// ErrNothing reports that no input held evidence. The Case that comes with it says why not.
var ErrNothing = errors.New("found no flight-recorder dump, and no log of NCCL, PyTorch, gloo or Tutti; " +
	"to get some from PyTorch, run the job with TORCH_FR_BUFFER_SIZE=2000 and NCCL_DEBUG=INFO")

// Options are optional.
type Options struct {
	Stdin    io.Reader
	Progress func(done float64) // called with the share of the bytes that was read, never concurrently
}

// Examine reads files and folders, and diagnoses the job.
func Examine(paths []string, options Options) (*report.Case, error) {
	c, err := Read(paths, options)
	if err == nil {
		c.Diagnosis = analysis.Diagnose(c.Job)
	}
	return c, err
}

// Read gathers the evidence in files and folders. A file that cannot be read becomes one of the
// Case's problems. It is an error if a path does not exist, if different dumps claim one rank, or if
// there is no evidence at all. The Case is never nil.
func Read(paths []string, options Options) (*report.Case, error) {
	files, err := list(paths)
	if err != nil {
		return &report.Case{}, err
	}
	meter := &meter{show: options.Progress}
	for _, f := range files {
		meter.total += f.size
	}
	logs := joblog.New()
	found := make([][]*finding, len(files))
	var next atomic.Int64
	var readers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), maxReaders, len(files)) {
		readers.Go(func() {
			r := &reader{logs: logs, stdin: options.Stdin, meter: meter}
			for i := next.Add(1) - 1; i < int64(len(files)); i = next.Add(1) - 1 {
				found[i] = r.readFile(files[i])
			}
		})
	}
	readers.Wait()
	return assemble(found, logs)
}

// A meter adds up the bytes that were read or passed over.
type meter struct {
	show  func(float64)
	total int64

	mutex sync.Mutex
	done  int64
}

func (m *meter) add(nbytes int64) {
	if m.show == nil || m.total == 0 {
		return
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.done += nbytes
	m.show(min(1, float64(m.done)/float64(m.total)))
}
