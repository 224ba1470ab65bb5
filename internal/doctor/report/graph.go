package report

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// The wait graph has at most so many columns of so many boxes, whatever the job's size.
const (
	graphColumns = 4
	graphRows    = 4

	boxWidth, boxHeight = 228, 62
	gapX, gapY          = 72, 22
)

// A graph is laid out for SVG. Arrows mean "waits for", and lead to the root on the right.
type graph struct {
	Width, Height int
	Boxes         []*box
	Arrows        []arrow
}

// A box is ranks that are held up alike.
type box struct {
	X, Y                int
	Title, Call, Remark string
	Full                string // for the tooltip
	Culprit             bool

	ranks  []int
	waits  []*evidence.Wait
	depth  int // arrows from here to the root
	folded *box
}

type arrow struct {
	Path  string
	Class string // "cycle", "aside" or empty
}

func (c *Case) graph() *graph {
	d := &c.Diagnosis
	if len(d.Waits) == 0 {
		return nil
	}
	boxes, homes := findBoxes(d)
	measureDepths(boxes, homes)
	columns := make([][]*box, graphColumns)
	for _, b := range boxes {
		b.depth = min(b.depth, graphColumns-1)
		columns[b.depth] = append(columns[b.depth], b)
	}
	columns = slices.DeleteFunc(columns, func(column []*box) bool { return len(column) == 0 })
	tallest := 0
	for i := range columns {
		columns[i] = foldColumn(columns[i])
		tallest = max(tallest, len(columns[i]))
	}
	g := &graph{Width: len(columns) * (boxWidth + gapX), Height: tallest*(boxHeight+gapY) + gapY}
	for depth, column := range columns {
		for i, b := range column {
			b.X = 2 + (len(columns)-1-depth)*(boxWidth+gapX)
			b.Y = gapY/2 + (2*i+tallest-len(column))*(boxHeight+gapY)/2
			c.describe(b)
			g.Boxes = append(g.Boxes, b)
		}
	}
	g.connect(d, homes)
	return g
}

var numbers = regexp.MustCompile(`\d+`)

// gist is the same for the like calls of sibling groups.
func (b *box) gist() string {
	if len(b.waits) == 0 {
		return fmt.Sprint(b.Culprit)
	}
	return fmt.Sprint(b.Culprit, numbers.ReplaceAllString(b.waits[0].Label, ""))
}

// foldColumn merges the boxes of a column that is too tall: first the like ones, then the last.
func foldColumn(column []*box) (kept []*box) {
	if len(column) <= graphRows {
		return column
	}
	like := map[string]*box{}
	for _, b := range column {
		into := like[b.gist()]
		if into == nil && len(kept) < graphRows {
			like[b.gist()], kept = b, append(kept, b)
			continue
		}
		into = cmp.Or(into, kept[len(kept)-1])
		into.ranks, into.waits, into.Culprit = append(into.ranks, b.ranks...), append(into.waits, b.waits...), into.Culprit || b.Culprit
		b.folded = into
	}
	return kept
}

func (c *Case) describe(b *box) {
	b.Title, b.Full = rankList(b.ranks, 26), rankList(b.ranks, 400)
	own := slices.DeleteFunc(slices.Clone(c.Job.Ranks), func(r *evidence.Rank) bool { return r.Number != b.ranks[0] })
	if len(b.waits) == 0 {
		if b.Call = "waits for no rank"; len(b.ranks) == 1 {
			b.Call = cmp.Or(noteOn(own), b.Call)
		}
		return
	}
	call, group, _ := strings.Cut(b.waits[0].Label, " in ")
	// In a mismatch, a culprit is in another operation than the one that names the wait.
	if rank, i := findCall(own, b.waits[0].Call); rank != nil && b.Culprit && b.waits[0].Call.Kind == evidence.Collective {
		call = fmt.Sprintf("%s #%d", opName(rank.Calls[i].Shape), rank.Calls[i].Seq)
	}
	b.Call, b.Remark, b.Full = "in "+clip(call, 31), clip(group, 34), b.Full+" in "+clip(b.waits[0].Label, 200)
	if len(b.waits) > 1 {
		b.Remark = clip(group, 21) + fmt.Sprintf(", and %d more", len(b.waits)-1)
	}
}

func (g *graph) connect(d *evidence.Diagnosis, homes map[int]*box) {
	drawn := func(rank int) *box {
		if b := homes[rank]; b != nil {
			return cmp.Or(b.folded, b)
		}
		return nil
	}
	onCycle := map[[2]*box]bool{}
	for i, rank := range d.Cycle {
		onCycle[[2]*box{drawn(rank), drawn(d.Cycle[(i+1)%len(d.Cycle)])}] = true
	}
	targets := map[*box]map[*box]bool{}
	for _, from := range g.Boxes {
		targets[from] = map[*box]bool{}
		for _, wait := range from.waits {
			for _, rank := range wait.Awaited {
				targets[from][drawn(rank)] = true
			}
		}
	}
	// implied reports whether other arrows lead rightwards from one box to another.
	var implied func(from, to *box) bool
	implied = func(from, to *box) bool {
		return slices.ContainsFunc(g.Boxes, func(via *box) bool {
			return from.X < via.X && via.X < to.X && targets[from][via] && (targets[via][to] || implied(via, to))
		})
	}
	for _, from := range g.Boxes {
		for _, to := range g.Boxes {
			a := arrow{Path: g.route(from, to)}
			switch {
			case !targets[from][to]:
				continue
			case onCycle[[2]*box{from, to}]:
				a.Class = "cycle"
			case implied(from, to):
				continue
			case to.X != from.X+boxWidth+gapX:
				a.Class = "aside"
			}
			g.Arrows = append(g.Arrows, a)
		}
	}
}

// route draws arrows towards the root above those that lead back, so that a pair stays apart.
func (g *graph) route(from, to *box) string {
	const upper, lower = boxHeight/2 - 9, boxHeight/2 + 11
	curve := func(x1, y1, bend1, bend2, x2, y2 int) string {
		return fmt.Sprintf("M%d %dC%d %d %d %d %d %d", x1, y1, x1+bend1, y1, x2+bend2, y2, x2, y2)
	}
	switch right := from.X + boxWidth; {
	case to.X-from.X == boxWidth+gapX:
		return curve(right, from.Y+upper, gapX/2, -gapX/2, to.X-1, to.Y+upper)
	case to.X == from.X:
		return curve(right, from.Y+lower+8, gapX/2, gapX/2, right+1, to.Y+upper-8)
	case from.X-to.X == boxWidth+gapX:
		return curve(from.X, from.Y+lower, -gapX/2, gapX/2, to.X+boxWidth+1, to.Y+lower)
	}
	// The way to a far column runs in the gaps, and under all boxes.
	start, end, out := from.X, to.X+boxWidth+1, -gapX/4
	if to.X > from.X {
		start, end, out = from.X+boxWidth, to.X-1, gapX/4
	}
	return fmt.Sprintf("M%d %dh%dV%dH%dV%dH%d", start, from.Y+lower, out, g.Height-gapY/2, end-out, to.Y+lower, end)
}
