package nccl

import (
	"cmp"
	"sync"
)

// A task is work that involves a communicator's other ranks and no stream, such as making one.
type task struct {
	comm    *comm // whose mode and order it follows
	child   *comm // that it makes, if any
	run     func() error
	discard func() // if not nil, undoes the preparation of a task whose caller is told that it failed
}

// runTasks runs those of each communicator in order, and all communicators side by side: one thread
// may be driving several ranks. It returns each task's result.
func runTasks(tasks []task) []error {
	results, chains := make([]error, len(tasks)), map[*comm][]int{}
	for i, t := range tasks {
		chains[t.comm] = append(chains[t.comm], i)
	}
	var all sync.WaitGroup
	for _, chain := range chains {
		all.Go(func() {
			for _, i := range chain {
				results[i] = tasks[i].run()
			}
		})
	}
	all.Wait()
	return results
}

// blockOn runs tasks for a caller that waits, and keeps none of their communicators if one fails.
func blockOn(tasks []task) error {
	if len(tasks) == 0 {
		return nil
	}
	err := cmp.Or(runTasks(tasks)...)
	if err != nil {
		discard(tasks)
	}
	return err
}

func discard(tasks []task) {
	for _, t := range tasks {
		if t.discard != nil {
			t.discard()
		}
	}
}

// fail keeps the error of work that nobody waits for.
func (c *comm) fail(err error) {
	if c != nil && err != nil {
		c.failure.CompareAndSwap(nil, &err)
	}
}
