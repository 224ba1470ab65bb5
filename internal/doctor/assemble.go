package doctor

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/joblog"
	"github.com/tutti/tutti/internal/doctor/report"
	"github.com/tutti/tutti/internal/doctor/torchdump"
)

var errNameless = errors.New("its rank cannot be told: PyTorch puts that only in the file's name, so name it like trace_3")

// assemble makes one job of what the files held.
func assemble(perFile [][]*finding, logs *joblog.Collector) (*report.Case, error) {
	found := slices.Concat(perFile...)
	c := &report.Case{Job: &evidence.Job{}}
	world := 0
	for _, f := range found {
		if f.torch != nil {
			world, c.Job.Size = max(world, f.torch.World), max(c.Job.Size, f.torch.World, f.torch.AtLeast)
		}
	}
	oneJob(found, c)
	numberDumps(found, world)
	ranks, conflict := oneDumpEach(found, c)
	c.Job.Ranks = ranks
	readable := false
	for _, f := range found {
		switch {
		case f.torch != nil:
			if f.err == nil || len(f.torch.Rank.Calls) > 0 {
				c.Dumps, readable = c.Dumps+1, true
			}
		case f.tutti != nil:
			c.Job.Ranks, c.Job.Clues = append(c.Job.Ranks, f.tutti.Ranks...), append(c.Job.Clues, f.tutti.Clues...)
			c.Job.Size, c.Job.Live = max(c.Job.Size, f.tutti.Size), c.Job.Live || f.tutti.Live
			c.Dumps, readable = c.Dumps+1, true
		case f.log:
			c.Logs, readable = c.Logs+1, true
		}
	}
	placeNameless(found, world, c)
	if world == 0 && slices.ContainsFunc(ranks, func(rank *evidence.Rank) bool { return rank.Number >= c.Job.Size }) {
		c.Job.Size = 0 // gloo had given the size of a smaller group
	}
	for _, f := range found {
		if f.err != nil || f.skipped != skippedEmpty && f.skipped != skippedReport {
			c.Inputs = append(c.Inputs, f.name)
		}
		if f.err != nil {
			c.Problems = append(c.Problems, report.Remark{File: f.name, Cause: f.err.Error()})
		} else if f.skipped != "" {
			c.Skipped = append(c.Skipped, report.Remark{File: f.name, Cause: f.skipped, Named: f.named})
		}
	}
	if !readable {
		return c, ErrNothing
	}
	generations := torchdump.Align(dumpsInUse(found, c.Job))
	logs.Superseded = generations.Superseded
	c.Notes = slices.Concat(c.Notes, generations.Notes, logs.AddTo(c.Job))
	return c, conflict
}

// dumpsInUse returns PyTorch's dumps of a job's ranks.
func dumpsInUse(found []*finding, job *evidence.Job) (dumps []*torchdump.Dump) {
	inUse := map[*evidence.Rank]bool{}
	for _, rank := range job.Ranks {
		inUse[rank] = true
	}
	for _, f := range found {
		if f.torch != nil && inUse[f.torch.Rank] {
			dumps = append(dumps, f.torch)
		}
	}
	return dumps
}

// numberDumps gives each PyTorch dump the rank in its name. A file of no known kind that is named
// like them is a dump that its rank did not live to write; it counts as one that was cut at once.
func numberDumps(found []*finding, world int) {
	origins := map[string]evidence.Origin{} // by pattern
	for _, f := range found {
		if f.torch != nil && (len(f.torch.Rank.Calls) > 0 || f.err == nil) {
			origins[parseName(f.name).pattern()] = f.torch.Rank.Origin
		}
	}
	names, files := map[string][]name{}, map[string][]*finding{}
	for _, f := range found {
		n := parseName(f.name)
		origin, related := origins[n.pattern()]
		if f.torch == nil && (!related || f.log || f.tutti != nil) {
			continue
		}
		if f.torch == nil {
			if f.err == nil {
				f.err = fmt.Errorf("it is named like the dumps beside it, but cannot be used: %s", f.skipped)
			}
			f.torch = &torchdump.Dump{Rank: &evidence.Rank{Cut: true}}
		}
		if related && len(f.torch.Rank.Calls) == 0 {
			f.torch.Rank.Origin = origin
		}
		names[n.family()], files[n.family()] = append(names[n.family()], n), append(files[n.family()], f)
	}
	for family, members := range files {
		for i, rank := range ranksOf(names[family]) {
			members[i].torch.Rank.Number, members[i].torch.Rank.File = rank, members[i].name
		}
	}
	for _, f := range found {
		if f.torch != nil && world > 0 && f.torch.Rank.Number >= world {
			f.err = fmt.Errorf("its name says rank %d, but the job has %d ranks; name each dump by its global rank, from 0", f.torch.Rank.Number, world)
			f.torch = nil
		}
	}
}

// placeNameless gives a dump with no rank in its name, as from stdin, the only rank that has none.
func placeNameless(found []*finding, world int, c *report.Case) {
	var nameless []*finding
	taken := map[int]bool{}
	size := c.Job.Size
	for _, f := range found {
		if f.torch != nil && f.torch.Rank.Number == evidence.Unknown {
			nameless = append(nameless, f)
		} else if f.torch != nil {
			taken[f.torch.Rank.Number], size = true, max(size, f.torch.Rank.Number+1)
		}
	}
	if world == 0 && len(taken) > 0 {
		size = max(size, len(taken)+1)
	}
	if len(nameless) != 1 || size != len(taken)+1 || len(nameless[0].torch.Rank.Calls) == 0 {
		for _, f := range nameless {
			if f.err == nil {
				f.err = errNameless
			}
		}
		return
	}
	rank := nameless[0].torch.Rank
	rank.Number, rank.File = 0, nameless[0].name
	for taken[rank.Number] {
		rank.Number++
	}
	c.Job.Ranks = append(c.Job.Ranks, rank)
	c.Notes = append(c.Notes, fmt.Sprintf("%s has no rank in its name, and was taken for rank %d, which has no other dump.", rank.File, rank.Number))
}
