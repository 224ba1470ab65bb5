// Package text reads the files that users give the simulator. It hides how a file was saved (byte
// order marks, UTF-16, line endings), bounds its size, and gives errors a file, a line and a field.
package text

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"strconv"
	"strings"

	"github.com/tutti/tutti/internal/usertext"
)

// An Error reports a file that cannot be used.
type Error struct {
	File  string
	Line  int    // from 1; 0 if the cause is not on one line
	Field string // may be empty
	Cause string
	Err   error // the underlying error, if there is one
}

func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place += ": line " + strconv.Itoa(e.Line)
	}
	if e.Field != "" {
		place += ": " + e.Field
	}
	return "tutti: " + place + ": " + e.Cause
}

func (e *Error) Unwrap() error { return e.Err }

// A File is a whole file as UTF-8, with lines ended by "\n".
type File struct {
	Name string
	Text string
}

// maxLineBytes bounds the memory that splitting a line takes. A topology's list of switches can reach 1 MB.
const maxLineBytes = 4 << 20

// LoadFile is Load for a path.
func LoadFile(path string, maxBytes int64) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	defer func() { _ = file.Close() }() // only read from
	return Load(file, path, maxBytes)
}

// Load reads all of r, which errors call name. It refuses binary data and more than maxBytes.
func Load(r io.Reader, name string, maxBytes int64) (*File, error) {
	data, err := io.ReadAll(io.LimitReader(usertext.Decode(r), maxBytes+1))
	if err != nil {
		return nil, unreadable(name, err)
	}
	f := &File{Name: name}
	if int64(len(data)) > maxBytes {
		return nil, f.Errorf("the file is larger than the limit of %d bytes", maxBytes)
	}
	f.Text = strings.TrimRight(strings.TrimLeft(string(data), "\ufeff"), "\x1a") // DOS ends a file with Ctrl-Z
	if strings.Contains(f.Text, "\x00") {
		return nil, f.Errorf("this is not a text file; unpack it, or save it as UTF-8")
	}
	if strings.Contains(f.Text, "\r") {
		f.Text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(f.Text)
	}
	f.Text = strings.ReplaceAll(f.Text, "\u00a0", " ") // pasted from a web page
	for line := range f.Lines() {
		if len(line.Text) > maxLineBytes {
			return nil, line.Errorf("", "the line is longer than the limit of %d bytes", maxLineBytes)
		}
	}
	return f, nil
}

func unreadable(name string, err error) error {
	cause := err
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		cause = path.Err
	}
	return &Error{File: name, Cause: cause.Error(), Err: err}
}

// Errorf returns an error about the file as a whole.
func (f *File) Errorf(format string, args ...any) error {
	return Line{File: f.Name}.Errorf("", format, args...)
}

// Lines yields the lines that hold more than blanks and a comment. A comment begins with a '#' at
// the start of a line or after a blank.
func (f *File) Lines() iter.Seq[Line] {
	return func(yield func(Line) bool) {
		number := 0
		for raw := range strings.Lines(f.Text) {
			number++
			content := strings.TrimSpace(cutComment(raw))
			if content == "" {
				continue
			}
			if !yield(Line{File: f.Name, Number: number, Text: content, Indent: raw[:strings.Index(raw, content)]}) {
				return
			}
		}
	}
}

func cutComment(line string) string {
	for from := 0; ; from++ {
		found := strings.IndexByte(line[from:], '#')
		if found < 0 {
			return line
		}
		from += found
		if from == 0 || line[from-1] == ' ' || line[from-1] == '\t' {
			return line[:from]
		}
	}
}

// A Line is a line's content, without blanks at either end, and its place.
type Line struct {
	File   string
	Number int
	Text   string
	Indent string // the blanks before Text, which matter where tabs separate cells
}

// Errorf returns an error about a field of the line. The field may be empty.
func (l Line) Errorf(field, format string, args ...any) error {
	return &Error{File: l.File, Line: l.Number, Field: field, Cause: fmt.Sprintf(format, args...)}
}

// Quote quotes a word from a file for a message, shortening a long one.
func Quote(word string) string {
	const longest = 60
	if len(word) > longest {
		return strconv.Quote(word[:longest]) + "..."
	}
	return strconv.Quote(word)
}
