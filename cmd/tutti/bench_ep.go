package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tutti/tutti/internal/bench"
)

func benchEPCommand() *cobra.Command {
	var o bench.EPOptions
	command := &cobra.Command{
		Use:   "ep",
		Short: "Time and validate expert-parallel dispatch and combine",
		Long: `Bench ep sends tokens to their experts and sums the answers. It times dispatch
(with its routing), combine and the round trip, sets each against the rate of a
plain copy on the same device, and compares every output with a plain reference.
Under a launcher it joins that job instead of starting ranks.`,
		Example: `  tutti bench ep
  tutti bench ep --algorithm ht --layout em --tokens 1024 --ranks 8
  tutti bench ep --fp8 e4m3 --routing skewed --uneven --json
  tutti bench ep --device cuda --ranks 8 --graph`,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("bench ep takes only flags, but got %q", args[0])
			}
			flags := command.Flags()
			if err := requirePositive(flags, "tokens", "hidden", "top-k", "experts", "iters", "batches", "batch-ms"); err != nil {
				return err
			}
			if err := requireText(flags, "layout"); err != nil {
				return err
			}
			if o.Warmups < 0 {
				return fmt.Errorf("--warmup is %d; it cannot be negative", o.Warmups)
			}
			status, err := bench.RunEP(command.Context(), o, command.OutOrStdout())
			return exit{status, err}
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.SetNormalizeFunc(fromEPBench)
	flags.StringVar(&o.Algorithm, "algorithm", "ll", "ll for low latency, or ht for high throughput")
	flags.StringVar(&o.Layout, "layout", "", "em (expert-major), rm (rank-major) or fl (flat) (default em for ll, fl for ht)")
	flags.IntVar(&o.Tokens, "tokens", 0, "tokens on each rank (default 128 for ll, 4096 for ht)")
	flags.IntVar(&o.Hidden, "hidden", 7168, "channels in a token")
	flags.IntVar(&o.TopK, "top-k", 8, "experts that a token chooses")
	flags.IntVar(&o.Experts, "experts", 256, "experts on all ranks together")
	flags.StringVarP(&o.Type, "datatype", "d", "bfloat16", "bfloat16, half or float")
	flags.StringVar(&o.FP8, "fp8", "none", "dispatch in this `format`: e4m3, e5m2 or none")
	flags.BoolVar(&o.RoundScales, "round-scales", false, "raise FP8 scales to powers of two")
	flags.IntVar(&o.Alignment, "alignment", 1, "ht in em: start each expert's rows at a multiple of this")
	flags.BoolVar(&o.Weighted, "weighted", false, "ht in em: have combine apply the weights, as it does for ll")
	flags.StringVar(&o.Routing, "routing", "random", "random, skewed, or one expert for all tokens")
	flags.BoolVar(&o.Uneven, "uneven", false, "give rank 0 all of --tokens, the last rank none, and the others any number")
	flags.BoolVar(&o.Gaps, "gaps", false, "make some choices -1")
	flags.IntVarP(&o.Warmups, "warmup", "w", 3, "untimed round trips")
	flags.IntVarP(&o.Iterations, "iters", "n", 0, "timed calls (default: enough for steady figures)")
	flags.IntVar(&o.Batches, "batches", 0, "report the median of this many batches (default 5; 1 with -n)")
	flags.Float64Var(&o.BatchMillis, "batch-ms", 20, "the least duration of a batch on the host")
	addRankFlags(flags, &o.Options)
	flags.BoolVar(&o.JSON, "json", false, "print JSON")
	flags.Bool("validate", true, "accepted for ep_bench's sake; results are always validated")
	return command
}

// fromEPBench accepts the names that NCCL's ep_bench has for some flags.
func fromEPBench(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	switch name {
	case "expert-major-alignment":
		return "alignment"
	case "non-uniform-tokens":
		return "uneven"
	}
	return pflag.NormalizedName(name)
}
