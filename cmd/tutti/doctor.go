package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/tutti/tutti/internal/doctor"
	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/report"
	"github.com/tutti/tutti/internal/launch"
	"github.com/tutti/tutti/internal/usertext"
)

func doctorCommand() *cobra.Command {
	reports := reportFlags[*report.Case]{text: (*report.Case).WriteText, json: (*report.Case).WriteJSON, files: []*reportFile[*report.Case]{
		{flag: "html", what: "a page with the wait graph and each rank's calls", write: (*report.Case).WriteHTML},
		{flag: "trace", what: "a Perfetto trace", write: (*report.Case).WriteTrace},
	}}
	var running liveFlags
	command := &cobra.Command{
		Use:   "doctor PATH...",
		Short: "Find the root cause of a failed or stuck job",
		Long: `Doctor names the rank at fault, the evidence and the remedy.

It reads Tutti's dumps, PyTorch's flight-recorder dumps (pickle or JSON, from
NCCL or gloo), and job logs of NCCL, PyTorch, gloo and Tutti. A PATH is a file,
a folder, a tar archive, or - for stdin; gzip is unpacked. Each file is
recognised by its content. Give the files of one run.

The exit status is 0 if the job is healthy, 1 for any other verdict, unknown
included, and 2 for bad usage or if no input holds evidence.`,
		Example: `  tutti doctor ~/.cache/torch                  # PyTorch's dumps after a timeout
  tutti doctor dumps/ slurm-1234.out --html report.html
  kubectl logs trainer-0 | tutti doctor -
  tutti doctor --live                          # a Tutti job that is running here`,
		RunE: func(command *cobra.Command, paths []string) error {
			if err := cmp.Or(running.check(command.Flags(), paths), reports.check(command.Flags(), onDisk(paths)...)); err != nil {
				return err
			}
			examine := func() (*report.Case, error) { return examineFiles(command, paths) }
			if running.on {
				examine = running.examine
			}
			c, err := examine()
			if err != nil {
				return exit{launch.StatusUsage, errors.New(usertext.Printable(err.Error()))}
			}
			if err := reports.check(command.Flags(), c.Inputs...); err != nil {
				return err
			}
			if err := reports.write(command.OutOrStdout(), c); err != nil || c.Diagnosis.Verdict != evidence.Healthy {
				return exit{launch.StatusFailed, err}
			}
			return nil
		},
	}
	reports.add(command.Flags())
	running.add(command.Flags())
	return command
}

// onDisk names the file that stdin may have been redirected from.
func onDisk(paths []string) (files []string) {
	for _, path := range paths {
		if path == doctor.Stdin {
			path = os.Stdin.Name()
		}
		files = append(files, path)
	}
	return files
}

func examineFiles(command *cobra.Command, paths []string) (*report.Case, error) {
	bar := newProgress(os.Stderr, "reading")
	c, err := doctor.Examine(paths, doctor.Options{Stdin: command.InOrStdin(), Progress: bar.set})
	bar.clear()
	c.WriteRemarks(command.ErrOrStderr())
	return c, err
}
