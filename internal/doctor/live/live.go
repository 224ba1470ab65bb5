// Package live takes the flight recorders of a job that is running on this machine. It reads their
// memory through /proc, so it needs no launcher, disturbs no rank and works on one that is stopped.
package live

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/tuttidump"
	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/fault"
)

// A Job is the ranks of one job that are on this machine.
type Job struct {
	Name  string
	Dumps []*dump.Dump // by ascending rank
	Notes []string     // what the dumps do not show
}

// A sighting is one flight recorder.
type sighting struct {
	dump    *dump.Dump
	holders []int // the processes that have it open
	chosen  bool  // one of those is the process that was asked for, or descends from it
	stopped bool
}

// Snapshot returns the job of a process, which may be a rank or an ancestor of ranks such as their
// launcher. Given 0 it returns this user's only job.
func Snapshot(pid int) (*Job, error) {
	sightings, problems, err := search(pid)
	if err != nil {
		return nil, err
	}
	return choose(sightings, problems, pid)
}

func choose(sightings []*sighting, problems []string, pid int) (*Job, error) {
	byJob := map[string][]*sighting{}
	for _, s := range sightings {
		byJob[s.dump.Job] = append(byJob[s.dump.Job], s)
	}
	maps.DeleteFunc(byJob, func(_ string, job []*sighting) bool {
		return !slices.ContainsFunc(job, func(s *sighting) bool { return s.chosen })
	})
	// A launcher keeps the recorders of ranks that are over, which are of no interest beside running ones.
	if slices.ContainsFunc(sightings, func(s *sighting) bool { return s.chosen && s.isActive() }) {
		maps.DeleteFunc(byJob, func(_ string, job []*sighting) bool { return !slices.ContainsFunc(job, (*sighting).isActive) })
	}
	var jobs []*Job
	for _, name := range slices.Sorted(maps.Keys(byJob)) {
		jobs = append(jobs, newJob(name, byJob[name]))
	}
	switch {
	case len(jobs) == 1:
		jobs[0].Notes = append(jobs[0].Notes, problems...)
		return jobs[0], nil
	case len(jobs) > 1:
		return nil, ambiguous(jobs)
	case len(problems) > 0:
		return nil, errors.New(problems[0])
	case pid != 0:
		return nil, fmt.Errorf("neither process %d nor any below it has a communicator of Tutti open", pid)
	}
	return nil, errors.New("no process of this user has a communicator of Tutti open on this machine; for a job on NCCL or gloo, give its dumps or logs")
}

// isActive reports whether the rank itself still has its recorder.
func (s *sighting) isActive() bool { return slices.Contains(s.holders, s.dump.PID) }

func ambiguous(jobs []*Job) error {
	var list []string
	for _, j := range jobs[:min(len(jobs), 10)] {
		list = append(list, fmt.Sprintf("--pid %d (%s of %d)", j.Dumps[0].PID, fault.Ranks(j.ranks()), j.Dumps[0].Size))
	}
	return fmt.Errorf("%d jobs are running; choose one with %s", len(jobs), strings.Join(list, ", or "))
}

func newJob(name string, sightings []*sighting) *Job {
	// A rank that was replaced, or has joined again, may have left an earlier recorder with its launcher.
	slices.SortFunc(sightings, func(a, b *sighting) int {
		if a.dump.Rank == b.dump.Rank && a.isActive() != b.isActive() {
			return map[bool]int{true: -1, false: 1}[a.isActive()]
		}
		return cmp.Compare(a.dump.Rank, b.dump.Rank)
	})
	j := &Job{Name: name}
	var stopped []int
	for _, s := range slices.CompactFunc(sightings, func(a, b *sighting) bool { return a.dump.Rank == b.dump.Rank }) {
		if j.Dumps, s.dump.Stopped = append(j.Dumps, s.dump), s.stopped; s.stopped {
			stopped = append(stopped, s.dump.Rank)
		}
	}
	if len(stopped) > 0 {
		j.Notes = append(j.Notes, "stopped by a signal or a debugger: "+fault.Ranks(stopped))
	}
	if size := j.Dumps[0].Size; len(j.Dumps) < size {
		j.Notes = append(j.Notes, fmt.Sprintf(
			"only %s of %d found on this machine; if the job has other hosts, save each with --save and read those together", fault.Ranks(j.ranks()), size))
	}
	return j
}

func (j *Job) ranks() (ranks []int) {
	for _, d := range j.Dumps {
		ranks = append(ranks, d.Rank)
	}
	return ranks
}

// Evidence returns what the analysis needs.
func (j *Job) Evidence() *evidence.Job {
	job := &evidence.Job{Live: true}
	for _, d := range j.Dumps {
		tuttidump.Add(job, d, fmt.Sprint("process ", d.PID))
	}
	return job
}

// Save writes the dumps to a folder, which the hosts of a job may share.
func (j *Job) Save(folder string) error {
	for _, d := range j.Dumps {
		if err := d.Save(folder); err != nil {
			return fmt.Errorf("cannot save the dump of rank %d: %w", d.Rank, err)
		}
	}
	return nil
}
