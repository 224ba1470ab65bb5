package core

import (
	"fmt"
	"os"
	"slices"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/deadlock"
	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/launcher"
	"github.com/tutti/tutti/internal/settings"
)

// A lineage is what all the communicators that descend from one join have in common.
//
// A job, here, is ranks that are numbered together. Communicators that were joined apart belong to one
// if they give their processes the same numbers.
type lineage struct {
	scope  <-chan struct{} // the Done channel of the join's context
	job    string          // empty until the ranks have met
	size   int
	parent string // the name that a communicator made from this one gives as its parent's
}

// found names the job of a communicator that has been joined, and may renumber its ranks to suit.
func (h *heritage) found(party *bootstrap.Party, cfg Config) {
	h.job, h.size = dump.JobName(party.ID), len(h.global)
	if slices.EqualFunc(party.Members, h.global, func(m bootstrap.Member, rank int) bool { return m.JobRank == rank }) {
		if name, size := launchedJob(cfg.Job); name != "" {
			h.job, h.size = name, size
			return
		}
	}
	if !cfg.NameByJob {
		return
	}
	// Without a launcher's numbers, as under torch.multiprocessing, an earlier communicator's serve.
	for _, t := range allTrackers() {
		for _, c := range t.communicators() {
			if global := c.numbersOf(party); global != nil {
				h.job, h.size, h.global = c.job, c.size, global
				return
			}
		}
	}
}

// numbersOf returns the global ranks that c gives to a party's processes, or nil unless it has them all
// and both have one rank in each.
func (c *Comm) numbersOf(party *bootstrap.Party) (global []int) {
	ranks := map[[16]byte]int{}
	for rank, m := range c.party.Members {
		ranks[m.Process] = c.global[rank]
	}
	for _, m := range party.Members {
		rank, known := ranks[m.Process]
		if !known || !c.cfg.NameByJob || len(ranks) < c.Size() || slices.Contains(global, rank) {
			return nil
		}
		global = append(global, rank)
	}
	return global
}

// launchedJob returns a name that all processes of a launcher's job work out alike, or none.
func launchedJob(given string) (name string, size int) {
	job, _ := launcher.Detect() // an error leaves no name
	if given == "" && job.Name == "" {
		return "", 0
	}
	if given == "" {
		given = fmt.Sprintf("%q", []string{job.Name, settings.Getenv("TORCHELASTIC_RUN_ID"), settings.Getenv("SLURM_JOB_ID")})
		if job.OneHost { // machines that share a home may well use the same port
			host, _ := os.Hostname()
			given += host
		}
	}
	return dump.JobNamed(given), job.Size
}

// joiner returns the goroutine that is joining, unless it only serves a thread of another language.
func joiner(cfg Config) deadlock.Joiner {
	if cfg.NameByJob {
		return deadlock.Joiner{}
	}
	return deadlock.ThisGoroutine()
}
