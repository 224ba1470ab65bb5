package report

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/usertext"
)

// meanings explains each verdict.
var meanings = map[evidence.Verdict]string{
	evidence.Healthy:     "no fault shows in these inputs",
	evidence.Missing:     "a rank died, or never made a call",
	evidence.Mismatch:    "ranks made calls that do not agree",
	evidence.Deadlock:    "ranks wait for each other",
	evidence.Environment: "hardware, the network, limits or settings",
	evidence.Undecided:   "the inputs do not settle the cause",
}

// clip makes text printable, and at most limit characters long.
func clip(text string, limit int) string {
	text = strings.Join(strings.Fields(text[:min(len(text), 8*limit)]), " ")
	runes := []rune(usertext.Printable(text))
	if len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return string(runes)
}

// clipPath is clip for a path, whose end matters most.
func clipPath(path string, limit int) string {
	runes := []rune(usertext.Printable(path))
	if len(runes) > limit {
		return "…" + string(runes[len(runes)-limit+1:])
	}
	return string(runes)
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	digits := fmt.Sprint(n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits + " " + noun + "s"
}

// rankList names ranks in about limit characters.
func rankList(ranks []int, limit int) string {
	text := fault.Ranks(slices.Sorted(slices.Values(ranks)))
	if len(text) <= limit {
		return text
	}
	first := strings.TrimPrefix(text, "ranks ")
	first = first[:max(strings.Index(first, ","), strings.LastIndex(first[:min(len(first), limit-len("1,024 ranks: , …"))], ","), 0)]
	return counted(len(ranks), "rank") + ": " + first + ", …"
}

// whereabouts is such as "host node7, GPU 3", or empty.
func whereabouts(host, gpu string) string {
	var parts []string
	if host != "" {
		parts = append(parts, "host "+clip(host, 64))
	}
	if gpu != "" {
		parts = append(parts, "GPU "+clip(gpu, 48))
	}
	return strings.Join(parts, ", ")
}

// culpritLine names a few culprits one by one, and many together with their hosts.
func culpritLine(culprits []evidence.Culprit) string {
	var each, hosts []string
	var ranks []int
	for _, c := range culprits {
		ranks, each = append(ranks, c.Rank), append(each, fmt.Sprint("rank ", c.Rank))
		if where := whereabouts(c.Host, c.GPU); where != "" {
			each[len(each)-1] += " (" + where + ")"
		}
		if c.Host != "" {
			hosts = append(hosts, clip(c.Host, 64))
		}
	}
	if len(culprits) <= 3 {
		return strings.Join(each, ", ")
	}
	slices.Sort(hosts)
	switch hosts = slices.Compact(hosts); {
	case len(hosts) == 0:
		return rankList(ranks, 80)
	case len(hosts) > 3:
		hosts = append(hosts[:3], fmt.Sprintf("and %d more", len(hosts)-3))
	}
	return rankList(ranks, 60) + " on " + strings.Join(hosts, ", ")
}

// place is such as "job.log:120" or "trace_3, entry 6 (rank 3)".
func place(c evidence.Citation) string {
	text := clipPath(c.File, 70)
	if c.Line > 0 {
		text += fmt.Sprint(":", c.Line)
	} else if c.Entry != evidence.Unknown && text != "" {
		text += fmt.Sprint(", entry ", c.Entry)
	}
	switch {
	case c.Rank == evidence.Unknown:
		return text
	case text == "":
		return fmt.Sprint("rank ", c.Rank)
	}
	return fmt.Sprintf("%s (rank %d)", text, c.Rank)
}

var (
	framework = regexp.MustCompile(`(^|[/\\])(torch|tutti)[/\\]|^<(frozen|string|eval)`)
	installed = regexp.MustCompile(`[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python[\d.]+[/\\]`)
	ofTorch   = regexp.MustCompile(`[/\\]torch[/\\](distributed|nn|autograd|utils|_\w+)[/\\.]`)
)

// callSite picks the frame that the user can act on: the innermost of their own, or else the
// innermost of a library above PyTorch. It is nil if there is no stack.
func callSite(site *evidence.Site) *evidence.Frame {
	if site == nil || len(site.Frames) == 0 {
		return nil
	}
	grade := func(f evidence.Frame) int {
		switch {
		case !strings.HasSuffix(f.File, ".py") && !strings.Contains(f.File, "ipython"):
			return 0
		case ofTorch.MatchString(f.File) || installed.MatchString(f.File) && framework.MatchString(f.File):
			return 1
		case installed.MatchString(f.File):
			return 2
		}
		return 3
	}
	best := slices.MaxFunc(site.Frames, func(a, b evidence.Frame) int { return grade(a) - grade(b) })
	return &best
}

func siteLine(site *evidence.Site) string {
	frame := callSite(site)
	if frame == nil {
		return ""
	}
	return frameLine(*frame, 56)
}

func frameLine(f evidence.Frame, limit int) string {
	return fmt.Sprintf("%s:%d in %s", clipPath(f.File, limit), f.Line, clip(f.Function, limit))
}

func waitLine(w evidence.Wait) string {
	verb := " wait in "
	if len(w.Waiting) == 1 {
		verb = " waits in "
	}
	text := rankList(w.Waiting, 36) + verb + clip(w.Label, 60)
	switch {
	case len(w.Awaited) > 0:
		return text + " for " + rankList(w.Awaited, 36)
	case w.AllThere:
		return text + ", which every member has reached"
	}
	return text
}

func cycleLine(cycle []int) string {
	const most = 12
	var steps []string
	for _, rank := range cycle[:min(len(cycle), most)] {
		steps = append(steps, fmt.Sprint(rank))
	}
	if len(cycle) > most {
		steps = append(steps, fmt.Sprintf("%d more", len(cycle)-most))
	}
	return fmt.Sprintf("rank %s → %d; each waits for the next", strings.Join(steps, " → "), cycle[0])
}

func lateLine(t evidence.Tardy) string {
	lag := time.Duration(t.LagNs)
	unit := time.Duration(1)
	for lag/unit >= 1000 {
		unit *= 10
	}
	return fmt.Sprintf("rank %d came last to %d of %d collectives, typically by %v", t.Rank, t.Last, t.Of, lag.Round(unit))
}

// groupName is such as "group 2 (tp)".
func groupName(g *evidence.Group) string {
	if g.Purpose == "" {
		return "group " + clip(g.Name, 40)
	}
	return "group " + clip(g.Name, 40) + " (" + clip(g.Purpose, 40) + ")"
}

// shapeLine is such as "all_reduce float32[4×256]".
func shapeLine(s *evidence.Shape) string {
	text := opName(s)
	tensors := s.Inputs
	if len(tensors) == 0 {
		tensors = s.Outputs
	}
	if s.Type != "" || len(tensors) > 0 {
		text += " " + clip(s.Type, 40)
	}
	if len(tensors) > 0 && !s.Uneven {
		dimensions := fmt.Sprint(tensors[0][:min(len(tensors[0]), 8)])
		text += strings.ReplaceAll(dimensions, " ", "×")
		if len(tensors) > 1 {
			text += fmt.Sprintf(" and %d more", len(tensors)-1)
		}
	}
	if s.Reduction != "" {
		text += ", " + clip(s.Reduction, 20)
	}
	if s.Peer != evidence.Unknown {
		text += fmt.Sprintf(", %s group rank %d", [...]string{evidence.Collective: "rooted at", evidence.Send: "to", evidence.Recv: "from"}[s.Kind], s.Peer)
	}
	return text
}

func opName(s *evidence.Shape) string {
	if s.Op == "" {
		return "call"
	}
	return clip(s.Op, 40)
}

var stateNames = [...]string{
	evidence.Issued: "issued", evidence.Pending: "pending", evidence.Retired: "retired", evidence.Done: "done", evidence.Failed: "failed",
}
