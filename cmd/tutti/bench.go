package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tutti/tutti/internal/bench"
)

func benchCommand() *cobra.Command {
	var o bench.Options
	command := &cobra.Command{
		Use:   "bench NAME",
		Short: "Time a collective and validate every element",
		Long: `Bench starts ranks, times a collective over a sweep of sizes, compares every
element of the results with a serial reference, and prints nccl-tests' table.
Under a launcher it joins that job instead of starting ranks.

NAME is all, or a comma-separated list of:
  all_reduce  reduce   broadcast   all_gather  reduce_scatter  gather  scatter
  all_to_all  alltoallv  all_gatherv  sendrecv  hypercube  barrier

Types: int8 uint8 int32 uint32 int64 uint64 half float double bfloat16 f8e4m3 f8e5m2
Reductions: sum prod max min avg mulsum and or xor
Sizes take K, M or G, which are powers of 1024.`,
		Example: `  tutti bench all_reduce
  tutti bench all_gather --ranks 8 -b 1K -e 16M -f 4 -d bfloat16
  tutti bench all --sizes 8,64K -d all -o all -n 1   # validate everything
  tutti bench all_reduce,broadcast --device cpu --csv
  tutti bench all_reduce --device cuda --sizes 256M --floor`,
		ValidArgs: bench.Names(),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("name one collective: %s", strings.Join(bench.Names(), ", "))
			}
			if err := requirePositive(command.Flags(), "iters", "batches", "batch-ms", "stepfactor"); err != nil {
				return err
			}
			o.Collectives = args[0]
			status, err := bench.Run(command.Context(), o, command.OutOrStdout())
			return exit{status, err}
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	addSizeFlags(flags, &o)
	flags.StringVarP(&o.Types, "datatype", "d", "float", "a `list` of element types, or all")
	flags.StringVarP(&o.Reductions, "op", "o", "sum", "a `list` of reductions, or all")
	flags.IntVarP(&o.Root, "root", "r", 0, "the root, or -1 for each rank in turn")
	flags.IntVarP(&o.Iterations, "iters", "n", 0, "timed calls (default: enough for steady figures)")
	flags.IntVarP(&o.Warmups, "warmup_iters", "w", 1, "untimed calls at each size")
	flags.IntVarP(&o.Checks, "check", "c", 1, "rounds of validation, or 0 for none")
	flags.IntVar(&o.Batches, "batches", 0, "report the median of this many batches (default 5; 1 with -n; 7 with --csv on the host)")
	flags.Float64Var(&o.BatchMillis, "batch-ms", 0, "the least duration of a batch on the host (default 2; 10 with --csv)")
	addRankFlags(flags, &o)
	flags.BoolVar(&o.Window, "window", false, "put the buffers in windows, which the ranks of a host reach directly")
	flags.BoolVar(&o.Floor, "floor", false, "GPU: add the least time that memory allows, as a share of the time taken")
	flags.BoolVar(&o.JSON, "json", false, "print JSON")
	flags.BoolVar(&o.CSV, "csv", false, "print CSV, out of place only, timed for comparison with other libraries")
	command.AddCommand(benchEPCommand(), benchHelixCommand(), benchP2PCommand())
	return command
}

// addRankFlags adds the flags that say where ranks run, and how they queue their calls.
func addRankFlags(flags *pflag.FlagSet, o *bench.Options) {
	addPlaceFlags(flags, o, true)
	flags.BoolVar(&o.Interleave, "interleave", false, "GPU: run a small kernel on each rank's stream between calls")
	flags.BoolVar(&o.Graph, "graph", false, "GPU: capture each batch in a CUDA graph and time its replay")
}

func addPlaceFlags(flags *pflag.FlagSet, o *bench.Options, bind bool) {
	flags.IntVar(&o.Ranks, "ranks", 2, "how many ranks to start")
	flags.BoolVar(&o.Threads, "threads", false, "run the ranks as goroutines of one process")
	flags.BoolVar(&o.Bind, "bind", bind, "pin host ranks to cores when there are enough")
	flags.StringVar(&o.Device, "device", "auto", "auto, cpu or cuda")
	flags.StringVar(&o.Transport, "transport", "auto", "auto, shm, or tcp or ucx, which make each rank a host of its own")
}

func addSizeFlags(flags *pflag.FlagSet, o *bench.Options) {
	flags.StringVarP(&o.MinBytes, "minbytes", "b", "", "the first `size` (default 8)")
	flags.StringVarP(&o.MaxBytes, "maxbytes", "e", "", "the last `size` (default 64M)")
	flags.StringVarP(&o.StepBytes, "stepbytes", "i", "", "add this `size` at each step")
	flags.IntVarP(&o.StepFactor, "stepfactor", "f", 0, "multiply the size at each step (default 2, unless -i is given)")
	flags.StringVar(&o.Sizes, "sizes", "", "a comma-separated `list` of sizes, in place of a sweep")
}
