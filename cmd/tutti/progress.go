package main

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// A progress is a bar that shows only on a terminal, and only once a run has proved long.
// Failures to draw it are ignored, since the results do not depend on it.
type progress struct {
	terminal io.Writer // nil if there is none
	doing    string
	from     time.Time
	bar      *progressbar.ProgressBar
}

const progressSteps = 1000

func newProgress(out *os.File, doing string) *progress {
	if !term.IsTerminal(int(out.Fd())) || os.Getenv("TERM") == "dumb" {
		return &progress{}
	}
	return &progress{terminal: out, doing: doing, from: time.Now().Add(500 * time.Millisecond)}
}

// set takes the share of the work that is done.
func (p *progress) set(done float64) {
	if p.terminal == nil || time.Now().Before(p.from) {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions(progressSteps, progressbar.OptionSetWriter(p.terminal),
			progressbar.OptionSetDescription(p.doing), progressbar.OptionSetWidth(30),
			progressbar.OptionSetPredictTime(false), progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish())
	}
	_ = p.bar.Set(min(int(done*progressSteps), progressSteps-1))
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}
