// Command tutti starts jobs, benchmarks collectives, diagnoses failures, simulates clusters, describes
// the machine and builds the libraries.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tutti/tutti/internal/dist"
	"github.com/tutti/tutti/internal/launch"
)

func main() {
	launch.SuperviseIfAsked()
	os.Exit(execute())
}

// An exit ends a command with a status, after printing err unless it is nil. Any other error that
// reaches execute is bad usage.
type exit struct {
	status int
	err    error
}

func (e exit) Error() string { return fmt.Sprint("exit status ", e.status) }

// written ends a command whose last step was to write its results.
func written(err error) error {
	if err != nil {
		return exit{launch.StatusFailed, err}
	}
	return nil
}

func execute() (status int) {
	root := &cobra.Command{
		Use:   "tutti",
		Short: "Collective communication on CPUs and GPUs",
		Long: `Tutti runs collectives among any number of ranks on the hardware at hand.

Results go to stdout and errors to stderr. The exit status is 0 if all is well,
1 if the job failed, data was wrong or a fault was found, and 2 for bad usage
or unreadable input.`,
		Example: `  tutti run -n 4 python train.py   # start four ranks
  tutti bench all_reduce           # time and validate a collective
  tutti doctor dumps/ job.log      # find out why a job hung or failed
  tutti sim train workload.txt     # predict a training iteration's time
  tutti info                       # show what this machine offers`,
		Version:       dist.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("tutti {{.Version}}\n")
	root.AddCommand(runCommand(), benchCommand(), doctorCommand(), infoCommand(), meshCommand(), simCommand(), buildCommand())

	command, err := root.ExecuteC()
	if err == nil {
		return launch.StatusOK
	}
	var end exit
	if !errors.As(err, &end) {
		end = exit{launch.StatusUsage, fmt.Errorf("%w\nRun '%s --help' for usage", err, command.CommandPath())}
	}
	if end.err != nil {
		fmt.Fprintln(os.Stderr, "tutti:", strings.TrimPrefix(end.err.Error(), "tutti: "))
	}
	return end.status
}
