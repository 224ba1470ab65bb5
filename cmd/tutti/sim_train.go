package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tutti/tutti/internal/launch"
	"github.com/tutti/tutti/mesh"
	"github.com/tutti/tutti/sim"
)

// trainFlags holds the arguments of sim train.
type trainFlags struct {
	*pflag.FlagSet
	file, model, busbw string
	training           sim.Training
	sizes              mesh.Config
	cluster            clusterFlags
	options            sim.TrainOptions
	slow               []string
	estimate           sim.EstimateOptions
	ppOverlap          float64
	reports            reportFlags[*sim.Result]
}

func trainCommand() *cobra.Command {
	var t trainFlags
	command := &cobra.Command{
		Use:   "train [WORKLOAD]",
		Short: "Predict a training iteration's time, and its causes",
		Long: `Train simulates one iteration: the pipeline's schedule, and every collective as
flows that share the cluster's links. With --busbw it applies SimAI's arithmetic
to stated bandwidths instead.

WORKLOAD is a workload file of SimAI or a CSV file of AICB. In its place,
--model takes a Hugging Face config.json or one of:
  ` + strings.Join(sim.ModelNames(), " ") + `

A workload file's messages are sized for its own parallel sizes, so --tp, --pp
and --ep can only supply the ones that it leaves out.`,
		Example: `  tutti sim train --model llama3-70b --gpus 256 --tp 8 --pp 4 --html report.html
  tutti sim train --model config.json --gpus 64 --ep 8 --slow-gpu 3=1.5
  tutti sim train workload.txt --topology Spectrum-X_128g --trace trace.json
  tutti sim train workload.txt --nic-gbps 200 --dual-tor --dead-link gpu0-leaf0
  tutti sim train workload.txt --busbw busbw.yaml --csv EndToEnd.csv`,
		RunE: func(command *cobra.Command, args []string) error {
			if err := t.check(args); err != nil {
				return err
			}
			result, err := t.run(command.Context())
			if err != nil {
				return exit{launch.StatusUsage, err}
			}
			return written(t.reports.write(command.OutOrStdout(), result))
		},
	}
	t.FlagSet = command.Flags()
	t.SortFlags = false
	t.StringVar(&t.model, "model", "", "build the workload from this built-in `model` or config.json")
	t.IntVar(&t.training.Layout.GPUs, "gpus", 0, "the job's number of GPUs (default: the workload file's; with --model, the cluster's)")
	addParallelFlags(t.FlagSet, &t.sizes)
	t.IntVar(&t.training.Layout.Chunks, "chunks", 0, "model chunks on each GPU; more than 1 interleaves the pipeline (default: the file's vpp, or 1)")
	t.IntVar(&t.training.GlobalBatch, "global-batch", 0, "with --model: sequences in an iteration (default: max(8, 4 x PP) micro-batches)")
	t.IntVar(&t.training.MicroBatch, "micro-batch", 0, "with --model: sequences in a micro-batch (default 1)")
	t.Var((*tokenCount)(&t.training.Sequence), "seq", "with --model: tokens in a sequence, as in 8K (default 4096, or the model's context if less)")
	t.Float64Var(&t.training.Efficiency, "efficiency", 0, "with --model: the `share` of the GPU's peak rate that compute achieves (default 0.5)")
	t.BoolVar(&t.training.Recompute, "recompute", false, "with --model: recompute activations to save memory")
	t.cluster.add(t.FlagSet)
	t.StringSliceVar(&t.slow, "slow-gpu", nil, "make a rank's compute take longer: `RANK=FACTOR`, as in 3=1.5")
	t.BoolVar(&t.options.NoOverlap, "no-overlap", false, "reduce gradients only after the backward passes")
	t.Uint64Var(&t.options.Seed, "seed", 0, "the seed of the hash that chooses among equal paths")
	t.StringVar(&t.busbw, "busbw", "", "use SimAI's arithmetic, with the bus bandwidths in this `file`")
	t.Float64Var(&t.estimate.TPOverlap, "tp-overlap", 0, "with --busbw: the `share` of TP communication that compute hides")
	t.Float64Var(&t.estimate.DPOverlap, "dp-overlap", 0, "with --busbw: the same `share` for DP and expert DP")
	t.Float64Var(&t.estimate.EPOverlap, "ep-overlap", 0, "with --busbw: the same `share` for EP")
	t.Float64Var(&t.ppOverlap, "pp-overlap", 1, "with --busbw: the same `share` for PP")
	t.reports = reportFlags[*sim.Result]{text: (*sim.Result).WriteText, json: (*sim.Result).WriteJSON, files: []*reportFile[*sim.Result]{
		{flag: "html", what: "a page with the timeline and link use", write: (*sim.Result).WriteHTML},
		{flag: "trace", what: "a Perfetto trace", write: (*sim.Result).WriteTrace},
		{flag: "csv", what: "SimAI's EndToEnd.csv", write: (*sim.Result).WriteCSV},
	}}
	t.reports.add(t.FlagSet)
	return command
}

func (t *trainFlags) check(args []string) error {
	switch {
	case len(args) > 1:
		return fmt.Errorf("%d workload files were given; give one", len(args))
	case len(args) == 1 && t.Changed("model"):
		return errors.New("--model takes the place of a workload file; give one or the other")
	case len(args) == 1 && looksLikeModel(args[0]):
		return fmt.Errorf("%q is a model, not a workload file; write --model %s", args[0], args[0])
	case len(args) == 1:
		t.file = args[0]
	case !t.Changed("model"):
		return errors.New("give a workload file, or --model with a config.json or one of " + strings.Join(sim.ModelNames(), ", "))
	case !t.Changed("gpus") && !t.Changed("nodes") && !t.Changed("topology"):
		return errors.New("say how many GPUs train the model with --gpus")
	}
	if t.Changed("gpu") && t.Changed("busbw") && !t.Changed("model") {
		return errors.New("--gpu does not go with --busbw and a workload file: the two files give every time and rate")
	}
	return cmp.Or(
		requirePositive(t.FlagSet, "gpus", "tp", "cp", "pp", "ep", "etp", "chunks", "global-batch", "micro-batch", "seq", "efficiency"),
		requireText(t.FlagSet, "model", "busbw"),
		need(t.FlagSet, "model", "global-batch", "micro-batch", "seq", "efficiency", "recompute"),
		need(t.FlagSet, "busbw", "tp-overlap", "dp-overlap", "ep-overlap", "pp-overlap"),
		exclude(t.FlagSet, "busbw", "its arithmetic has no network and no timeline",
			append([]string{"topology", "degrade-link", "dead-link", "slow-gpu", "no-overlap", "seed", "trace"}, fabricFlags...)...),
		t.cluster.check(t.FlagSet),
		t.parseSlowGPUs(),
		t.reports.check(t.FlagSet, t.file, t.model, t.busbw, t.cluster.topology))
}

func looksLikeModel(arg string) bool {
	_, err := os.Stat(arg)
	return filepath.Base(arg) == "config.json" || err != nil && slices.Contains(sim.ModelNames(), strings.ToLower(arg))
}

func (t *trainFlags) parseSlowGPUs() error {
	t.options.SlowGPUs = map[int]float64{}
	for _, text := range t.slow {
		name, factor, err := parseAssignment("--slow-gpu", text, "3=1.5")
		if err != nil {
			return err
		}
		rank, err := strconv.Atoi(strings.TrimPrefix(strings.ToLower(name), "gpu"))
		if err != nil {
			return fmt.Errorf("--slow-gpu %q names no rank; write it like 3=1.5", text)
		}
		if _, twice := t.options.SlowGPUs[rank]; twice {
			return fmt.Errorf("--slow-gpu names rank %d twice; give it one factor", rank)
		}
		t.options.SlowGPUs[rank] = factor
	}
	return nil
}

func (t *trainFlags) run(ctx context.Context) (*sim.Result, error) {
	// A cluster of a stated size can tell the workload its GPUs; otherwise the workload sizes the cluster.
	var cluster *sim.Cluster
	var err error
	if t.Changed("topology") || t.Changed("nodes") {
		if cluster, err = t.cluster.build(t.FlagSet, 0); err != nil {
			return nil, err
		}
	}
	workload, err := t.workload(cluster)
	if err != nil {
		return nil, err
	}
	if t.busbw != "" {
		bandwidths, err := sim.ReadBandwidths(t.busbw)
		if err != nil {
			return nil, err
		}
		t.estimate.GPUsPerNode, t.estimate.PPExposed = t.cluster.hardware.GPUsPerNode, 1-t.ppOverlap
		return sim.Estimate(workload, bandwidths, t.estimate)
	}
	if cluster == nil {
		if cluster, err = t.cluster.build(t.FlagSet, workload.Layout().GPUs); err != nil {
			return nil, err
		}
	}
	bar := newProgress(os.Stderr, "simulating")
	defer bar.clear()
	t.options.Progress = bar.set
	return sim.Train(ctx, workload, cluster, t.options)
}

// workload reads or builds the workload. The cluster may be nil.
func (t *trainFlags) workload(cluster *sim.Cluster) (*sim.Workload, error) {
	training, s := t.training, t.sizes
	l := &training.Layout
	l.TP, l.CP, l.PP, l.EP, l.ETP = s.TP, s.CP, s.PP, s.EP, s.ETP
	if t.model == "" {
		return sim.ReadWorkload(t.file, *l)
	}
	training.GPU = t.cluster.hardware.GPU
	if cluster != nil {
		training.GPU, l.GPUs = cluster.GPU(), cmp.Or(l.GPUs, cluster.GPUs())
	}
	return sim.BuildWorkload(t.model, training)
}
