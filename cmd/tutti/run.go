package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/launch"
)

func runCommand() *cobra.Command {
	var job launch.Job
	command := &cobra.Command{
		Use:   "run -n N [flags] [--] PROGRAM|SCRIPT.py|-m MODULE [ARGS...]",
		Short: "Start N ranks of a program on this machine",
		Long: `Run starts N copies of PROGRAM with torchrun's variables: RANK, WORLD_SIZE,
LOCAL_RANK, MASTER_ADDR, MASTER_PORT and the rest. With more ranks than GPUs it
presents them as several nodes, so that LOCAL_RANK always names a device, and
preloads Tutti's NCCL, which lets ranks share a GPU. A Python script or module
runs under PYTHON_EXEC, or else the Python that has Tutti or is first on PATH.

Each line of output is tagged with its rank, and rank 0 gets standard input.
The first failure is reported at once and the ranks are stopped. Signals are
forwarded, and a second interrupt kills. No process outlives the job.

With --survive N, up to N ranks may fail while the others go on, for programs
that shrink their communicator. --replace starts a new process for each.`,
		Example: `  tutti run -n 8 train.py --epochs 3
  tutti run -n 2 --nccl tutti -m package.train
  tutti run -n 2 --bind ./solver
  tutti run -n 4 --survive 2 --replace ./solver
  tutti run -n 4 -- sh -c 'echo rank $RANK of $WORLD_SIZE'`,
		RunE: func(command *cobra.Command, args []string) error {
			if !command.Flags().Changed("ranks") {
				return errors.New("say how many ranks to start, with -n before the program")
			}
			if err := requireText(command.Flags(), "nccl"); err != nil {
				return err
			}
			job.Command, job.Patient = args, command.Flags().Changed("kill-after")
			if driver, err := cuda.Load(); err == nil {
				job.GPUs = len(driver.Devices())
			}
			status, err := launch.Run(job)
			return exit{status, err}
		},
	}
	flags := command.Flags()
	flags.SetInterspersed(false) // whatever follows the program is the program's
	flags.SortFlags = false
	flags.IntVarP(&job.Ranks, "ranks", "n", 0, "start `N` ranks")
	flags.BoolVarP(&job.Module, "module", "m", false, "run a Python module, as python -m does")
	flags.StringVar(&job.NCCL, "nccl", launch.NCCLAuto, "`when` to preload Tutti's NCCL: auto (if ranks share a GPU), tutti (always) or keep (never)")
	flags.IntVar(&job.MasterPort, "master-port", 0, "the `port` for MASTER_PORT (default: a free one)")
	flags.BoolVar(&job.Bind, "bind", false, "pin each rank to an equal share of the cores")
	flags.DurationVar(&job.KillAfter, "kill-after", launch.DefaultKillAfter, "how long a rank that was told to stop may take; unless this is given, a failure ends the job within a second")
	flags.IntVar(&job.Survive, "survive", 0, "let up to `N` ranks fail without ending the job")
	flags.BoolVar(&job.Replace, "replace", false, "with --survive, start a new process in the place of each failed rank")
	flags.SetNormalizeFunc(torchrunSpelling)
	return command
}

// torchrunSpelling accepts torchrun's names for the flags that both have.
func torchrunSpelling(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	if name = strings.ReplaceAll(name, "_", "-"); name == "nproc-per-node" {
		return "ranks"
	}
	return pflag.NormalizedName(name)
}
