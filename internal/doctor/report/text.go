package report

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// The text fits a screen of this size, whatever the job's.
const (
	screenRows    = 36
	screenColumns = 100
	labelColumns  = 10
)

// A section is a label and its items, each of one or more lines.
type section struct {
	label string
	items [][]string
	most  int // items worth showing even if there is room for more
	shown int
}

func (c *Case) sections() []*section {
	d := &c.Diagnosis
	var sections []*section
	add := func(label string, most int, item ...string) {
		if item = slices.DeleteFunc(item, func(line string) bool { return line == "" }); len(item) == 0 {
			return
		}
		if len(sections) == 0 || sections[len(sections)-1].label != label {
			sections = append(sections, &section{label: label, most: most})
		}
		sections[len(sections)-1].items = append(sections[len(sections)-1].items, item)
	}
	add("Verdict", 1, fmt.Sprintf("%s: %s", d.Verdict, meanings[d.Verdict]))
	add("Culprit", 1, clip(culpritLine(d.Culprits), 170))
	if len(d.Suspects) > 0 {
		add("Suspects", 1, clip(c.suspectLine(), 170))
	}
	add("Cause", 1, clip(d.Detail, 480))
	add("Remedy", 1, clip(d.Remedy, 400))
	for _, citation := range d.Citations {
		add("Evidence", 6, citationLines(citation)...)
	}
	if len(d.Cycle) > 0 {
		add("Cycle", 1, cycleLine(d.Cycle))
	}
	for _, wait := range nearestWaits(d) {
		add("Waits", 5, waitLine(wait))
	}
	for _, tardy := range d.Late {
		add("Late", 2, lateLine(tardy))
	}
	for _, note := range c.notes() {
		add("Notes", 4, clip(note, 250))
	}
	add("Read", 1, c.summary())
	return sections
}

// deepFolders matches the build paths that would push an error's own words off the line.
var deepFolders = regexp.MustCompile(`(^|[\s\["(])[\w.+-]*(?:/[\w.+-]+){3,}(/[\w.+-]+/[\w.+-]+)`)

func citationLines(c evidence.Citation) []string {
	line := clip(deepFolders.ReplaceAllString(c.Text, "$1…$2"), 240)
	if where := place(c); where != "" {
		line = where + ": " + line
	}
	if site := siteLine(c.Site); site != "" {
		return []string{line, "  called from " + site}
	}
	return []string{line}
}

// WriteText writes the root cause in one screen. Lines are folded only if w is a terminal.
func (c *Case) WriteText(w io.Writer) error {
	width := 0
	if file, ok := w.(*os.File); ok {
		width, _, _ = term.GetSize(int(file.Fd())) // 0 if it is no terminal
	}
	sections := c.sections()
	fit(sections)
	var out strings.Builder
	for _, s := range sections {
		label := s.label
		for _, line := range s.lines() {
			for _, row := range fold(line, min(width, 120)-labelColumns) {
				fmt.Fprintf(&out, "%-*s%s\n", labelColumns, label, row)
				label = ""
			}
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func (s *section) lines() []string {
	lines := slices.Concat(s.items[:s.shown]...)
	if s.shown < len(s.items) {
		lines = append(lines, fmt.Sprintf("and %d more; --json lists all", len(s.items)-s.shown))
	}
	return lines
}

func (s *section) rows() (rows int) {
	for _, line := range s.lines() {
		rows += len(fold(line, screenColumns-labelColumns))
	}
	return rows
}

// fit gives each section its first item, and then one more in turn while the screen has room.
func fit(sections []*section) {
	free := screenRows
	for _, s := range sections {
		s.shown = 1
		free -= s.rows()
	}
	for grown := true; grown; {
		grown = false
		for _, s := range sections {
			// A single item is shown rather than counted.
			if s.shown == len(s.items) || s.shown >= s.most && s.shown+1 < len(s.items) {
				continue
			}
			before := s.rows()
			if s.shown++; s.rows()-before > free {
				s.shown--
			} else {
				free, grown = free-(s.rows()-before), true
			}
		}
	}
}

// fold breaks a line between words. A word that is too long, such as a path, stays whole.
func fold(line string, width int) (rows []string) {
	if width < 30 {
		return []string{line}
	}
	start, end := 0, 0
	for word := range strings.SplitSeq(line, " ") {
		if end > start+2 && utf8.RuneCountInString(line[start:end+len(word)]) > width {
			rows, start = append(rows, line[start:end-1]), end
		}
		end += len(word) + 1
	}
	return append(rows, line[start:])
}
