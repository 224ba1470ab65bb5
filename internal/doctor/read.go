package doctor

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"github.com/tutti/tutti/internal/doctor/joblog"
	"github.com/tutti/tutti/internal/doctor/pickle"
	"github.com/tutti/tutti/internal/doctor/report"
	"github.com/tutti/tutti/internal/doctor/torchdump"
	"github.com/tutti/tutti/internal/doctor/tree"
	"github.com/tutti/tutti/internal/doctor/tuttidump"
	"github.com/tutti/tutti/internal/usertext"
)

// Files that are skipped for these reasons may be overwritten.
const (
	skippedEmpty  = "empty"
	skippedReport = "a report of tutti doctor"
)

// A finding is the outcome for one file, or one member of an archive.
type finding struct {
	name  string
	named bool

	torch *torchdump.Dump
	tutti *tuttidump.File
	log   bool // it is a log that held something

	err     error  // why it could not be read, or not all of it
	skipped string // or what it is instead of evidence
}

// A reader reads one file after another, and reuses its buffers.
type reader struct {
	logs  *joblog.Collector
	stdin io.Reader
	meter *meter

	torch   torchdump.Reader
	buffers [maxLayers + 2]*bufio.Reader // one for each layer, and one for decoded text

	// These hold for one file.
	source *source
	found  []*finding
}

func (r *reader) readFile(f *file) []*finding {
	outcome := &finding{name: f.path, named: f.named, err: f.err}
	r.source, r.found = &source{meter: r.meter}, []*finding{outcome}
	defer func() { r.meter.add(max(0, f.size-r.source.nbytes)) }()
	switch {
	case errors.Is(f.err, errSpecial):
		outcome.err, outcome.skipped = nil, f.err.Error()
	case f.err != nil:
	case f.path == Stdin && r.stdin != nil:
		outcome.name, r.source.from = "stdin", r.stdin
		r.unpack(outcome, r.source, 0)
	default:
		opened, err := os.Open(f.path)
		if outcome.err = bare(err); err == nil {
			defer func() { _ = opened.Close() }() // only read from
			r.source.from = opened
			r.unpack(outcome, r.source, 0)
		}
	}
	return r.found
}

// peek returns the beginning of an input, and a reader of all of it. An error that follows some data
// is left for that reader to meet again.
func (r *reader) peek(input io.Reader, layer int) (head []byte, all io.Reader, err error) {
	if r.buffers[layer] == nil {
		r.buffers[layer] = bufio.NewReaderSize(nil, headBytes)
	}
	r.buffers[layer].Reset(input)
	if head, err = r.buffers[layer].Peek(headBytes); len(head) > 0 || errors.Is(err, io.EOF) {
		err = nil
	}
	return head, r.buffers[layer], err
}

// unpack takes off any compression and archive, and reads what is inside.
func (r *reader) unpack(f *finding, input io.Reader, layer int) {
	head, input, err := r.peek(input, layer)
	switch {
	case err != nil:
	case (isGzip(head) || isTar(head)) && layer == maxLayers:
		err = errLayers
	case isGzip(head):
		var inflated *gzip.Reader
		if inflated, err = gzip.NewReader(input); err == nil {
			r.unpack(f, r.source.limit(inflated, layer+1), layer+1)
			return
		}
	case isTar(head) && !f.named:
		f.skipped = "a tar archive, which is read only if it is named" // it may be a shard of a data set
	case isTar(head):
		err = r.readArchive(f.name, tar.NewReader(input), layer+1)
	default:
		if head, input, err = r.peek(usertext.Decode(input), maxLayers+1); err == nil {
			err = r.read(f, head, input)
		}
	}
	if f.err = bare(err); errors.Is(err, io.ErrUnexpectedEOF) {
		f.err = tree.ErrCut
	}
}

func (r *reader) readArchive(name string, archive *tar.Reader, layer int) error {
	for len(r.found) <= maxFiles {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeReg {
			member := &finding{name: name + path.Clean("/"+header.Name)}
			r.found = append(r.found, member)
			r.unpack(member, r.source.limit(archive, layer), layer) // a sparse member inflates too
		}
	}
	return fmt.Errorf("it holds more files than the limit of %d", maxFiles)
}

// read hands an input to the reader of its format.
func (r *reader) read(f *finding, head []byte, input io.Reader) (err error) {
	switch packed := packing(head); {
	case len(head) == 0:
		f.skipped = skippedEmpty
	case packed != "":
		f.skipped = packed + "; only gzip and tar are unpacked"
	case report.Recognize(head):
		f.skipped = skippedReport
	case tuttidump.Recognize(head):
		f.tutti, err = tuttidump.Read(f.name, input)
	case torchdump.Recognize(head):
		f.torch, err = r.torch.Read(input)
	case pickle.Recognize(head):
		f.skipped = "a pickle, but no flight-recorder dump"
		if err := pickle.Check(head); err != nil {
			f.skipped = err.Error()
		}
	case isBinary(head):
		f.skipped = "binary data, or UTF-16 with no byte order mark"
	case !f.named && isSource(head):
		f.skipped = "source code, which is read only if it is named"
	default:
		if f.log, err = r.logs.Read(f.name, input); !f.log && err == nil {
			f.skipped = "text with no line of NCCL, PyTorch, gloo or Tutti"
		}
	}
	return err
}
