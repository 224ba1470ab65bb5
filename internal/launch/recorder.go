package launch

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/tutti/tutti/internal/doctor/analysis"
	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/report"
	"github.com/tutti/tutti/internal/doctor/tuttidump"
	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/settings"
)

// hungAfter is how long a call must have waited for a job that its user stops to count as hung.
const hungAfter = 2 * time.Second

// postmortem saves the flight recorders of a job that has failed or hung, and gives the doctor's
// verdict. The ranks have ended by now, so it holds up none of them. It says nothing of a program that
// has no recorder.
func (s *supervisor) postmortem(w io.Writer) {
	failed := s.first != nil || s.fault != nil
	if s.Plain || (!failed && len(s.stopped) == 0) {
		return
	}
	dumps := s.lastDumps(w)
	if len(dumps) == 0 || (!failed && !slices.ContainsFunc(dumps, hung)) {
		return
	}
	job, folder := new(evidence.Job), ""
	var err error
	for _, d := range dumps {
		if shelf := settings.Dumps(); shelf != "" && err == nil {
			folder, err = shelf.Put(d)
		}
		tuttidump.Add(job, d, dump.FileName(d.Rank))
	}
	// If every rank has closed its communicators, and none has missed another, they had no part in it.
	if slices.ContainsFunc(dumps, involved) {
		var text strings.Builder
		_ = (&report.Case{Job: job, Diagnosis: analysis.Diagnose(job), Dumps: len(dumps)}).WriteText(&text) // which cannot fail
		fmt.Fprintln(w, "tutti: the doctor's verdict:")
		for line := range strings.Lines(text.String()) {
			fmt.Fprint(w, "    ", line)
		}
	}
	if err != nil {
		fmt.Fprintf(w, "tutti: the flight recorder's dumps could not be saved: %v; set %s to another folder\n", err, settings.DumpsVariable)
	} else if folder != "" {
		fmt.Fprintf(w, "tutti: the flight recorder's dumps are in %s; `tutti doctor` reads that folder\n", folder)
	}
}

// lastDumps reads the recorders of the ranks that this job numbers, or else of those that were made last.
func (s *supervisor) lastDumps(w io.Writer) []*dump.Dump {
	byJob := map[string][]*dump.Dump{}
	var chosen, unreadable string
	for _, flight := range s.hotline.TakeFlights() {
		d, err := recorder.Read(flight.File)
		_ = flight.File.Close()
		if err != nil {
			unreadable = fmt.Sprintf("tutti: rank %d left no dump: %v\n", flight.Process, err)
			continue
		}
		if flight.Process >= 0 && flight.Process < len(s.ranks) {
			s.completeFate(d, s.ranks[flight.Process])
		}
		if byJob[d.Job] = append(byJob[d.Job], d); chosen != dump.JobNamed(s.env[settings.JobVariable]) {
			chosen = d.Job
		}
	}
	fmt.Fprint(w, unreadable)
	slices.SortFunc(byJob[chosen], func(a, b *dump.Dump) int { return a.Rank - b.Rank })
	return s.withoutOldLosses(byJob[chosen])
}

// withoutOldLosses leaves out the ranks that the job had done without, or they would be blamed for its end.
func (s *supervisor) withoutOldLosses(dumps []*dump.Dump) []*dump.Dump {
	overcome := map[string]bool{}
	for _, d := range dumps {
		for _, g := range d.Groups {
			overcome[g.Name] = overcome[g.Name] || g.Overcome
		}
	}
	return slices.DeleteFunc(dumps, func(d *dump.Dump) bool {
		lost := slices.ContainsFunc(s.lost, func(r *rank) bool { return r.number == d.Rank }) && (s.first == nil || s.first.number != d.Rank)
		return lost && slices.ContainsFunc(d.Groups, func(g dump.Group) bool { return !g.Overcome && overcome[g.Name] })
	})
}

// completeFate adds what only the launcher knows.
func (s *supervisor) completeFate(d *dump.Dump, r *rank) {
	d.Fatal = r == s.first
	switch {
	case d.Fate == dump.GaveUp && d.Cause != "":
	case slices.Contains(s.stopped, r): // what it did after that signal was not its own doing
		d.Fate, d.Failure = dump.Running, dump.Failure{}
	case r.ended && r.status != 0:
		d.Fate, d.Failure = dump.Died, dump.Failure{Error: "it " + r.fate()}
	case r.ended && d.Fate == dump.Running:
		d.Fate = dump.Finished
	}
}

func involved(d *dump.Dump) bool {
	return slices.ContainsFunc(d.Groups, func(g dump.Group) bool { return !g.Overcome && (g.State != dump.Closed || g.Error != "") })
}

func hung(d *dump.Dump) bool {
	recovering := func(g dump.Group) bool { return g.Recovery != "" && d.TakenNs-g.RecoveryNs > int64(hungAfter) }
	return slices.ContainsFunc(d.Groups, recovering) || slices.ContainsFunc(d.Calls, func(c dump.Call) bool {
		return (c.State == dump.Pending && d.TakenNs-c.IssuedNs > int64(hungAfter)) || (c.State == dump.Failed && c.EndedNs-c.IssuedNs > int64(hungAfter))
	})
}
