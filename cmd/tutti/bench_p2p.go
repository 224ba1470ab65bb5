package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tutti/tutti/internal/bench"
)

func benchP2PCommand() *cobra.Command {
	var o bench.P2POptions
	command := &cobra.Command{
		Use:   "p2p",
		Short: "Time and validate one-sided reads and writes",
		Long: `Bench p2p has one process read and write the memory of another. It prints both
devices and the path really used, sets each size against the rate of a plain copy,
and compares every byte. A transfer is a batch of blocks, and sizes are a block's.
Under a launcher it joins that job, which must have two ranks.`,
		Example: `  tutti bench p2p
  tutti bench p2p --transport tcp -b 64K -f 4 --in-flight 8
  tutti bench p2p --remote shared --sizes 32K --batch 4096 --layout all
  tutti bench p2p --device cuda --sizes 4K --batch 81920 --memcpy`,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("bench p2p takes only flags, but got %q", args[0])
			}
			flags := command.Flags()
			if err := requirePositive(flags, "iters", "batches", "batch-ms", "stepfactor"); err != nil {
				return err
			}
			if err := requireText(flags, "sizes", "layout", "local", "remote"); err != nil {
				return err
			}
			status, err := bench.RunP2P(command.Context(), o, command.OutOrStdout())
			return exit{status, err}
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.SetNormalizeFunc(p2pSynonyms)
	addSizeFlags(flags, &o.Options)
	flags.IntVar(&o.Batch, "batch", 1, "blocks in a transfer")
	flags.StringVar(&o.Direction, "direction", "both", "read, write or both")
	flags.StringVar(&o.Layouts, "layout", "", "a `list` of contiguous, prepared and vectored, or all; the last two scatter the blocks (default prepared with a batch)")
	flags.IntVar(&o.InFlight, "in-flight", 1, "transfers under way at once; with 1 the calls block")
	flags.StringVar(&o.Local, "local", "", "the initiator's `memory`: gpu, host, or shared for AllocHost (default gpu if there is one, else host)")
	flags.StringVar(&o.Remote, "remote", "", "the target's `memory`, likewise")
	flags.BoolVar(&o.Memcpy, "memcpy", false, "GPU: also time one cuMemcpyAsync a block")
	flags.IntVarP(&o.Iterations, "iters", "n", 0, "timed transfers in a run (default: enough for steady figures)")
	flags.IntVarP(&o.Warmups, "warmup_iters", "w", 1, "untimed transfers at each size, for each one in flight")
	flags.IntVar(&o.Batches, "batches", 0, "report the median of this many runs (default 5; 1 with -n)")
	flags.Float64Var(&o.BatchMillis, "batch-ms", 10, "the least duration of a run")
	addPlaceFlags(flags, &o.Options, false) // a long copy uses several cores
	flags.BoolVar(&o.JSON, "json", false, "print JSON")
	return command
}

func p2pSynonyms(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	switch name {
	case "block-size":
		return "sizes"
	case "batch-size":
		return "batch"
	}
	return pflag.NormalizedName(name)
}
