package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tutti/tutti/internal/bench"
)

func benchHelixCommand() *cobra.Command {
	var o bench.HelixOptions
	command := &cobra.Command{
		Use:   "helix",
		Short: "Time and validate decode attention over a sharded KV cache",
		Long: `Bench helix deals a paged KV cache to the ranks and times a step of decode
attention, with its exchange and merge. It compares every element of the result
with a float64 reference of attention over whole sequences.
Under a launcher it joins that job instead of starting ranks.`,
		Example: `  tutti bench helix
  tutti bench helix --ranks 4 --threads --kv-size 1G --medium both
  tutti bench helix --attention mla --heads 16 --batch 1 --context 100000 --json
  tutti bench helix --scenarios`,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("bench helix takes only flags, but got %q", args[0])
			}
			flags := command.Flags()
			err := cmp.Or(
				requirePositive(flags, "heads", "kv-heads", "head-size", "batch", "context", "page-tokens", "cpu-threads", "iters", "batches", "batch-ms"),
				requireText(flags, "kv-size", "medium"),
				exclude(flags, "context", "each sets the length of the sequences", "kv-size"),
			)
			if err == nil && o.Scenarios {
				err = exclude(flags, "scenarios", "those have their own shapes", "attention", "heads", "kv-heads", "head-size", "batch", "context", "kv-size")
			}
			if err != nil {
				return err
			}
			status, err := bench.RunHelix(command.Context(), o, command.OutOrStdout())
			return exit{status, err}
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.Attention, "attention", "gqa", "gqa, mha, or mla for absorbed latent attention")
	flags.IntVar(&o.Heads, "heads", 0, "heads of queries, a multiple of the ranks (default 32; 16 for mla)")
	flags.IntVar(&o.KVHeads, "kv-heads", 0, "gqa: heads of keys and values (default 8)")
	flags.IntVar(&o.HeadSize, "head-size", 0, "gqa and mha: 64, 128 or 256 (default 128)")
	flags.IntVar(&o.Batch, "batch", 8, "sequences")
	flags.IntVar(&o.Context, "context", 0, "tokens in each sequence, in place of --kv-size")
	flags.StringVar(&o.KVSize, "kv-size", "", "the `size` of the keys and values on all ranks together (default 256M)")
	flags.BoolVar(&o.Scenarios, "scenarios", false, "run the 16 shapes of TensorRT-LLM's Helix tests, in place of the above")
	flags.StringVarP(&o.Type, "datatype", "d", "bfloat16", "bfloat16, half or float")
	flags.IntVar(&o.PageTokens, "page-tokens", 32, "tokens in a page")
	flags.StringVar(&o.Layout, "layout", "token-major", "of a page: token-major or head-major")
	flags.StringVar(&o.Medium, "medium", "", "auto, windows, all-to-all or both (default auto; both with --scenarios)")
	flags.IntVar(&o.CPUThreads, "cpu-threads", 0, "host: threads that attend on each rank (default: its share of the cores)")
	flags.IntVarP(&o.Warmups, "warmup", "w", 3, "untimed steps")
	flags.IntVarP(&o.Iterations, "iters", "n", 0, "timed steps (default: enough for steady figures)")
	flags.IntVar(&o.Batches, "batches", 0, "report the median of this many batches of steps (default 5; 1 with -n)")
	flags.Float64Var(&o.BatchMillis, "batch-ms", 20, "the least duration of a batch of steps on the host")
	addRankFlags(flags, &o.Options)
	flags.BoolVar(&o.JSON, "json", false, "print JSON")
	return command
}
