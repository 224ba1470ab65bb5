package launch

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	longestLine = 1 << 20                // a longer line is passed on in pieces
	promptDelay = 200 * time.Millisecond // how long a terminal waits for the end of a line
	tailBytes   = 8 << 10                // how much output is kept for a report
	tailLines   = 10
	tailColumns = 400
)

// A relay copies one of a rank's output pipes to a console, in whole lines.
//
// The end of the pipe says nothing about the rank, whose descendants may hold it open. Instead the
// supervisor interrupts the read, by a deadline in the past, once the rank has ended; everything
// that the rank wrote is in the pipe by then.
type relay struct {
	pipe     *os.File
	to       *console
	caughtUp chan struct{} // closed once all that the rank itself wrote is on the console
	closing  atomic.Bool

	mu      sync.Mutex // held while writing, which can block
	speaker speaker
	partial []byte // the start of a line, held back
	midLine bool   // the last byte read was not a newline

	tailMu sync.Mutex
	tail   []byte
	heard  time.Time // when tail last grew
}

func newRelay(pipe *os.File, to *console, tag string) *relay {
	return &relay{pipe: pipe, to: to, speaker: speaker{tag: tag}, caughtUp: make(chan struct{})}
}

// catchUp tells the relay that its rank has ended.
func (r *relay) catchUp() { _ = r.pipe.SetReadDeadline(time.Unix(1, 0)) }

// finish makes run return once it has relayed what the pipe holds.
func (r *relay) finish() {
	r.closing.Store(true)
	r.catchUp()
}

// run relays until the pipe ends, finish is called or the console breaks. It then closes the pipe,
// so that a rank meets a broken output just as it would without a launcher.
func (r *relay) run() {
	markCaughtUp := sync.OnceFunc(func() { close(r.caughtUp) })
	prompt := time.AfterFunc(time.Hour, r.showPartial)
	defer func() {
		prompt.Stop()
		r.endLine()
		_ = r.pipe.Close()
		markCaughtUp()
	}()

	buffer := make([]byte, 64<<10)
	step := func() (int, error) {
		n, err := r.pipe.Read(buffer)
		if r.to.terminal {
			prompt.Reset(promptDelay)
		}
		return n, errors.Join(err, r.accept(buffer[:n]))
	}
	for {
		if _, err := step(); err == nil {
			continue
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		// Clearing the deadline before reading closing means that no call of finish is lost.
		_ = r.pipe.SetReadDeadline(time.Time{})
		closing := r.closing.Load()
		for left := unread(r.pipe); left > 0; {
			n, err := step()
			if err != nil {
				break // the next step meets the same error
			}
			left -= n
		}
		if closing {
			return
		}
		r.endLine()
		markCaughtUp()
	}
}

// accept passes on the lines that data completes. A carriage return completes one too, so that
// progress bars move.
func (r *relay) accept(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	r.remember(data)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.midLine = data[len(data)-1] != '\n'
	held := len(r.partial)
	r.partial = append(r.partial, data...)
	if end := bytes.LastIndexAny(data, "\r\n"); end >= 0 {
		return r.release(held + end + 1)
	}
	if len(r.partial) >= longestLine {
		return r.release(len(r.partial))
	}
	return nil
}

// release writes the first n bytes held back. The caller holds mu.
func (r *relay) release(n int) error {
	err := r.to.write(&r.speaker, r.partial[:n])
	r.partial = append(r.partial[:0], r.partial[n:]...)
	return err
}

func (r *relay) showPartial() {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.release(len(r.partial))
}

// endLine supplies a missing final newline.
func (r *relay) endLine() {
	r.mu.Lock()
	midLine := r.midLine
	r.mu.Unlock()
	if midLine {
		_ = r.accept([]byte("\n"))
	}
}

func (r *relay) remember(data []byte) {
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
	r.heard = time.Now()
	r.tail = append(r.tail, data[max(0, len(data)-tailBytes):]...)
	if excess := len(r.tail) - tailBytes; excess > tailBytes {
		r.tail = append(r.tail[:0], r.tail[excess:]...)
	}
}

// lastLines returns the latest lines that are not blank, as a terminal would have left them.
func (r *relay) lastLines() []string {
	var lines []string
	for line := range strings.Lines(r.recentlySaid()) {
		line = strings.TrimRight(line, " \t\r\n")
		line = line[strings.LastIndexByte(line, '\r')+1:]
		if len(line) > tailColumns {
			line = strings.ToValidUTF8(line[:tailColumns], "") + "..."
		}
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines[max(0, len(lines)-tailLines):]
}

// silence returns how long ago the latest output came.
func (r *relay) silence() time.Duration {
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
	return time.Since(r.heard)
}

// recentlySaid returns the latest output, unedited.
func (r *relay) recentlySaid() string {
	r.tailMu.Lock()
	defer r.tailMu.Unlock()
	return string(r.tail)
}
