package bench

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/bench/decode"
)

// A headRange is a task of the reference: some heads of a sequence, which share a KV head.
type headRange struct{ sequence, first, count int }

// referenceTasks cuts a rank's rows into enough tasks for its cores. Each makes its keys and values anew, so
// they are no smaller than that needs.
func referenceTasks(p decode.Problem, rank, ranks int) (tasks []headRange) {
	const mostHeads = 16 // a task keeps a score for each head and token
	own, group := p.Heads/ranks, p.Heads/p.KVHeads
	step := min(max(len(p.Lengths)*own/referenceWorkers(ranks), 1), mostHeads)
	for sequence := range p.Lengths {
		for head, end := rank*own, (rank+1)*own; head < end; {
			count := min(step, end-head, group-head%group)
			tasks, head = append(tasks, headRange{sequence, head, count}), head+count
		}
	}
	return tasks
}

func referenceWorkers(ranks int) int {
	return (runtime.GOMAXPROCS(0) + ranks - 1) / ranks
}

// referenceBytes estimates the memory that a rank's references take.
func referenceBytes(p decode.Problem, ranks int) float64 {
	tasks := referenceTasks(p, 0, ranks)
	const word, positionWords = 8, 2 // their list grows by copying
	working := min(len(tasks), referenceWorkers(ranks)) * p.Lengths[0] * (positionWords + tasks[0].count)
	return word * float64(working+len(peaks)*len(p.Lengths)*p.Heads/ranks*p.ValueSize())
}

// reference is p.Reference on several cores.
func reference(p decode.Problem, rank, ranks int) []decode.Row {
	tasks := referenceTasks(p, rank, ranks)
	rows := make([][]decode.Row, len(tasks))
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range min(len(tasks), referenceWorkers(ranks)) {
		workers.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(tasks)); i = taken.Add(1) - 1 {
				rows[i] = p.Attend(tasks[i].sequence, tasks[i].first, tasks[i].count, nil)
			}
		})
	}
	workers.Wait()
	return slices.Concat(rows...)
}

// countMisses returns how many outputs and logarithms of a result on the host are beyond their tolerance.
func countMisses(got helix.Result, want []decode.Row, probabilities tutti.Type) (wrong int) {
	count := func(part helix.Result, row decode.Row, outputs []float64) {
		if row.Output = outputs; decode.Compare(part, []decode.Row{row}, probabilities) != nil {
			wrong++
		}
	}
	for i, row := range want {
		count(helix.Result{LogSumExp: got.LogSumExp.Slice(i, i+1)}, row, nil)
		for d := range row.Output {
			at := i*len(row.Output) + d
			count(helix.Result{Output: got.Output.Slice(at, at+1)}, row, row.Output[d:d+1])
		}
	}
	return wrong
}
