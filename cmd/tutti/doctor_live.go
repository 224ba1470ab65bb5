package main

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/tutti/tutti/internal/doctor/analysis"
	"github.com/tutti/tutti/internal/doctor/live"
	"github.com/tutti/tutti/internal/doctor/report"
)

// liveFlags choose a running job in place of files.
type liveFlags struct {
	on     bool
	pid    int
	folder string
}

func (l *liveFlags) add(flags *pflag.FlagSet) {
	flags.BoolVar(&l.on, "live", false, "ask the Tutti job that is running on this machine")
	flags.IntVar(&l.pid, "pid", 0, "ask the job of this `process`, a rank or a launcher; implies --live")
	flags.StringVar(&l.folder, "save", "", "also write the running job's dumps to this `folder`; implies --live")
}

func (l *liveFlags) check(flags *pflag.FlagSet, paths []string) error {
	l.on = l.on || flags.Changed("pid") || flags.Changed("save")
	switch {
	case flags.Changed("pid") && l.pid <= 0:
		return fmt.Errorf("--pid %d is not a process id", l.pid)
	case flags.Changed("save") && l.folder == "":
		return errors.New("--save needs the name of a folder")
	case l.on && len(paths) > 0:
		return errors.New("--live, --pid and --save take no PATH; to read a running job with its logs, --save it and name both")
	case !l.on && len(paths) == 0:
		return errors.New("name the job's dumps or logs: files, folders, or - for stdin; or ask a running job with --live")
	}
	return nil
}

func (l *liveFlags) examine() (*report.Case, error) {
	running, err := live.Snapshot(l.pid)
	if err != nil {
		return nil, err
	}
	if l.folder != "" {
		if err := running.Save(l.folder); err != nil {
			return nil, fmt.Errorf("--save: %w", err)
		}
	}
	job := running.Evidence()
	return &report.Case{Job: job, Diagnosis: analysis.Diagnose(job), Dumps: len(running.Dumps), Notes: running.Notes}, nil
}
