package report

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

func TestGraphLeadsToTheCulprit(t *testing.T) {
	g := stuck(8, 1, "x").graph()
	slices.SortFunc(g.Boxes, func(a, b *box) int { return a.X - b.X })
	if got := each(g.Boxes, func(b *box) string { return b.Title }); !slices.Equal(got, []string{"ranks 4-7", "ranks 0, 2, 3", "rank 1"}) ||
		len(g.Arrows) != 2 || !g.Boxes[2].Culprit {
		t.Errorf("boxes %q, arrows %v", got, g.Arrows)
	}
}

func TestGraphOfManyWaitsStaysSmallAndLosesNoRank(t *testing.T) {
	const world = 1024
	for name, awaited := range map[string]func(int) int{"ring": func(r int) int { return (r + 1) % world }, "tree": func(r int) int { return r / 9 }} {
		c := &Case{Job: &evidence.Job{}}
		for rank := range world {
			c.Diagnosis.Waits = append(c.Diagnosis.Waits, evidence.Wait{Label: string(rune('a' + rank%7)), Waiting: []int{rank}, Awaited: []int{awaited(rank)}})
		}
		g, ranks := c.graph(), 0
		for _, b := range g.Boxes {
			ranks += len(b.ranks)
		}
		if ranks != world || len(g.Boxes) > graphColumns*graphRows {
			t.Errorf("the %s has %d ranks in %d boxes", name, ranks, len(g.Boxes))
		}
	}
}

func TestGridFoldsAlikeRanks(t *testing.T) {
	c := stuck(64, 2, "x")
	c.Job.Ranks, c.Job.Ranks[9].Cut = c.Job.Ranks[:63], true
	g := c.grid()
	got := each(g.Rows, func(r *row) string {
		return fmt.Sprint(r.Label, each(r.cells, func(c cell) cell { return c & (cited | stateMask) }), r.Note)
	})
	want := []string{"rank 1[1 1 7 7]", "rank 0[1 1 12 7]", "ranks 2, 3[1 1 4 7]", "ranks 4-8, 10-62[1 1 1 4]", "rank 9[1 1 1 4]damaged record", "rank 63[0 0 0 0]no record"}
	if !slices.Equal(got, want) || g.Focus != 2 {
		t.Errorf("got %q with the focus at %d, want %q", got, g.Focus, want)
	}
}

func TestGridKeepsAnEarlyFaultInView(t *testing.T) {
	c := stuck(4, maxColumns, "x")
	c.Diagnosis.Focus.Seq = 10
	if g := c.grid(); len(g.Columns) != maxColumns || g.Hidden != maxColumns-1 || g.Columns[g.Focus][2] != 10 {
		t.Errorf("%d columns and %d hidden, with the focus at %d", len(g.Columns), g.Hidden, g.Focus)
	}
}

func TestGridFoldsRanksThatDifferOnlyInSizes(t *testing.T) {
	c := stuck(128, 2, "x")
	for _, rank := range c.Job.Ranks {
		rank.Calls[0].Shape = &evidence.Shape{Op: "all_reduce", Inputs: [][]int64{{int64(rank.Number / 4)}}}
	}
	rows := c.grid().Rows
	if last := rows[len(rows)-1]; len(rows) != 4 || last.Label != "ranks 4-127" || *last.Example != 4 || rows[2].Example != nil {
		t.Errorf("the last of %d rows is %+v", len(rows), last)
	}
}

func TestACulpritIsShownInItsOwnCall(t *testing.T) {
	c := stuck(8, 1, "x")
	d := &c.Diagnosis
	c.Job.Ranks[0].Calls[0].Shape, d.Culprits[0].Rank = &evidence.Shape{Op: "broadcast"}, 0
	slices.Reverse(d.Waits)
	if first := c.graph().Boxes[0]; !first.Culprit || first.Call != "in broadcast #1" || nearestWaits(d)[0].Call != *d.Focus {
		t.Errorf("%+v", first)
	}
}

func TestTransfersLineUpByTheCollectivesAroundThem(t *testing.T) {
	c := stuck(8, 2, "x")
	receive := func(rank *evidence.Rank, at int, seq int64) {
		rank.Calls = slices.Insert(rank.Calls, at, evidence.Call{Group: rank.Groups[0], Seq: seq, State: evidence.Issued,
			Shape: &evidence.Shape{Kind: evidence.Recv, Op: "recv"}})
	}
	receive(c.Job.Ranks[4], 2, 1)
	receive(c.Job.Ranks[5], 2, 70)
	receive(c.Job.Ranks[5], 0, 69)
	g := c.grid()
	got := fmt.Sprint(each(g.Rows[4:6], func(r *row) []cell { return each(r.cells, func(c cell) cell { return c & stateMask }) }))
	if want := "[[0 1 1 3 1 4] [3 1 1 3 1 4]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLanesWithNoPurposeAreToldApart(t *testing.T) {
	for rows, want := range map[int]string{2: "[4-rank groups 2-rank groups]", 4: "[set 1 of 4-rank groups set 2 of 4-rank groups]"} {
		job := new(evidence.Job)
		for rank := range 4 * rows {
			r := &evidence.Rank{Number: rank, Origin: evidence.TuttiDump}
			for _, g := range []*evidence.Group{{Name: fmt.Sprint("row", rank/4), Size: 4}, {Name: fmt.Sprint("column", rank%4), Size: rows}} {
				r.Calls = append(r.Calls, evidence.Call{Group: g, Seq: 1, Shape: &evidence.Shape{Op: "barrier"}})
			}
			job.Ranks = append(job.Ranks, r)
		}
		if got := fmt.Sprint((&Case{Job: job}).grid().Lanes); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAWaitClaimsOnlyWhatIsKnown(t *testing.T) {
	for allThere, want := range map[bool]string{false: "rank 0 waits in x", true: "rank 0 waits in x, which every member has reached"} {
		if got := waitLine(evidence.Wait{Label: "x", Waiting: []int{0}, AllThere: allThere}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
