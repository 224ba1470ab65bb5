// Package perfetto writes the Trace Event Format, which Perfetto and chrome://tracing open.
package perfetto

import (
	"bufio"
	"encoding/json"
	"io"
	"math"
	"slices"
)

// A Span is something that happened. One that does not end after its start is drawn as an instant.
type Span struct {
	Name, Category string
	Start, End     float64 // µs
	Args           any     // nil, or what marshals to an object
}

type event struct {
	Name     string  `json:"name"`
	Category string  `json:"cat,omitempty"`
	Phase    string  `json:"ph"`
	Process  int     `json:"pid"`
	Thread   int     `json:"tid"`
	Start    float64 `json:"ts"`
	Duration float64 `json:"dur,omitempty"`
	Args     any     `json:"args,omitempty"`
}

// A Writer streams a trace. Close reports its first error.
type Writer struct {
	out     *bufio.Writer
	encoder *json.Encoder
	err     error

	events, processes int
	threads           int // numbered throughout, since viewers expect a thread's id to be unique
}

// NewWriter begins a trace with facts about it, which must marshal to an object.
func NewWriter(w io.Writer, about any) *Writer {
	t := &Writer{out: bufio.NewWriter(w)}
	t.encoder = json.NewEncoder(t.out)
	t.write(`{"otherData":`, about)
	_, _ = t.out.WriteString(`,"traceEvents":[`) // Flush repeats the error
	return t
}

func (t *Writer) write(prefix string, value any) {
	if t.err == nil {
		_, _ = t.out.WriteString(prefix)
		t.err = t.encoder.Encode(value)
	}
}

func (t *Writer) emit(e event) {
	t.write(","[:min(t.events, 1)], e)
	t.events++
}

// Close ends the trace.
func (t *Writer) Close() error {
	if t.err != nil {
		return t.err
	}
	_, _ = t.out.WriteString("]}\n")
	return t.out.Flush()
}

// A Process is a heading over tracks.
type Process struct {
	writer *Writer
	id     int
}

// Process adds a process.
func (t *Writer) Process(name string) Process {
	t.processes++
	t.emit(event{Name: "process_name", Phase: "M", Process: t.processes, Thread: t.threads + 1, Args: map[string]string{"name": name}})
	return Process{t, t.processes}
}

// maxThreads bounds the height of a track. A span that finds no room is drawn as an instant.
const maxThreads = 256

// A Track is a row of spans. Those on one thread must not overlap, so it has as many threads as run at once.
type Track struct {
	process Process
	name    string
	threads []thread
}

type thread struct {
	id        int
	busyUntil float64
}

// Track adds a track, which appears with its first span.
func (p Process) Track(name string) *Track { return &Track{process: p, name: name} }

// Add draws a span. Spans that come in order of their start need the fewest threads.
func (t *Track) Add(s Span) {
	w := t.process.writer
	free := slices.IndexFunc(t.threads, func(th thread) bool { return th.busyUntil <= s.Start })
	if free < 0 && len(t.threads) == maxThreads {
		free, s.End = 0, s.Start
	} else if free < 0 {
		w.threads++
		free, t.threads = len(t.threads), append(t.threads, thread{w.threads, s.Start})
		w.emit(event{Name: "thread_name", Phase: "M", Process: t.process.id, Thread: w.threads, Args: map[string]string{"name": t.name}})
	}
	e := event{Name: s.Name, Category: s.Category, Phase: "i", Process: t.process.id, Thread: t.threads[free].id, Start: s.Start, Args: s.Args}
	if s.End > s.Start {
		e.Phase, e.Duration, t.threads[free].busyUntil = "X", math.Round((s.End-s.Start)*1e3)/1e3, s.End
	}
	w.emit(e)
}
