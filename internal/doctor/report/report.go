// Package report shows a diagnosis as text, JSON, a web page or a trace. Every string in a Case may
// come from a user's file, and each writer makes sure that it stays text.
package report

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A Case is a job, what it was read from, and its diagnosis.
type Case struct {
	Job       *evidence.Job
	Diagnosis evidence.Diagnosis

	Inputs      []string // the files that no output may overwrite
	Dumps, Logs int      // how many files held evidence
	Problems    []Remark // the files that could not be read, or only in part
	Skipped     []Remark // the files that are not evidence
	Notes       []string // about the inputs
}

// A Remark says what is the matter with a file.
type Remark struct {
	File  string `json:"file"`
	Cause string `json:"cause"`
	Named bool   `json:"-"` // the user asked for this very file
}

var beginning = regexp.MustCompile(`^(Verdict +[a-z]+\b|\{\s*"verdict": |\{"otherData":\{"verdict":)`)

// Recognize reports whether head begins a report. One that was saved beside its inputs quotes them,
// and must not pass for a log the next time.
func Recognize(head []byte) bool {
	return beginning.Match(head[:min(len(head), 100)]) || bytes.Contains(head[:min(len(head), 200)], []byte(`<meta name="generator" content="tutti doctor">`))
}

// notes begins with those on the inputs, since they may put all else in doubt.
func (c *Case) notes() []string { return slices.Concat(c.Notes, c.Diagnosis.Notes) }

func (c *Case) totals() (ranks, calls int) {
	seen := map[int]bool{}
	for _, rank := range c.Job.Ranks {
		seen[rank.Number], calls = true, calls+len(rank.Calls)
	}
	return len(seen), calls
}

func (c *Case) suspectLine() string {
	known := map[int]evidence.Culprit{}
	for _, rank := range c.Job.Ranks {
		known[rank.Number] = evidence.Culprit{Host: cmp.Or(known[rank.Number].Host, rank.Host), GPU: cmp.Or(known[rank.Number].GPU, rank.GPU)}
	}
	return culpritLine(each(c.Diagnosis.Suspects, func(rank int) evidence.Culprit {
		return evidence.Culprit{Rank: rank, Host: known[rank].Host, GPU: known[rank].GPU}
	}))
}

// summary says what was read.
func (c *Case) summary() string {
	ranks, calls := c.totals()
	var sources []string
	if c.Dumps > 0 {
		sources = append(sources, counted(c.Dumps, "dump"))
	}
	if c.Logs > 0 {
		sources = append(sources, counted(c.Logs, "log"))
	}
	text := counted(calls, "call") + " of " + counted(ranks, "rank")
	if len(sources) > 0 {
		text += " in " + strings.Join(sources, " and ")
	}
	if len(c.Problems) > 0 {
		text += "; " + counted(len(c.Problems), "file") + " damaged or unreadable"
	}
	return text
}

// WriteRemarks lists the files that could not be used, briefly. Those that were found in a folder
// and are simply something else are only counted, unless there was nothing but them.
func (c *Case) WriteRemarks(w io.Writer) {
	const most = 10
	remarks, counts := slices.Clone(c.Problems), 0
	for _, skipped := range c.Skipped {
		if skipped.Named || c.Dumps+c.Logs == 0 {
			remarks = append(remarks, Remark{File: skipped.File, Cause: "skipped: " + skipped.Cause})
		} else {
			counts++
		}
	}
	for _, remark := range remarks[:min(len(remarks), most)] {
		fmt.Fprintf(w, "tutti: %s: %s\n", clipPath(remark.File, 200), clip(remark.Cause, 300))
	}
	if len(remarks) > most {
		fmt.Fprintf(w, "tutti: and %s\n", counted(len(remarks)-most, "other file"))
	}
	if counts > 0 {
		i := slices.IndexFunc(c.Skipped, func(r Remark) bool { return !r.Named })
		fmt.Fprintf(w, "tutti: skipped %s with no evidence, such as %s (%s); --json lists all\n",
			counted(counts, "file"), clipPath(c.Skipped[i].File, 70), clip(c.Skipped[i].Cause, 150))
	}
}
