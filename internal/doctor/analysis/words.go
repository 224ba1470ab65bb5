package analysis

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/fault"
)

const dumpAgain = "Dump all ranks again while the job hangs. If the calls are the same as now, it is not moving."

func collect(numbers []int) string {
	return fmt.Sprintf("Collect the dumps and the output of %s: each host keeps its own.", ranks(numbers))
}

func sameCalls(culprits []int) string {
	return fmt.Sprintf("Find the branch that only %s took, at or just before the call cited: all members of a group must make the same calls in the same order.",
		ranks(distinct(culprits)))
}

// ranks names ascending ranks in less than a line.
func ranks(numbers []int) string {
	const longest = 48
	text := fault.Ranks(numbers)
	if len(text) <= longest {
		return text
	}
	return fmt.Sprintf("%s, ... (%d in all)", text[:strings.LastIndex(text[:longest-12], ",")], len(numbers))
}

func capital(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

func verb(numbers []int, singular, plural string) string {
	if len(numbers) == 1 {
		return singular
	}
	return plural
}

func be(numbers []int) string { return verb(numbers, "is", "are") }

func sentences(parts ...string) string { return strings.TrimSpace(strings.Join(parts, " ")) }

func rounded(d time.Duration) time.Duration {
	if d < 10*time.Second {
		return d.Round(10 * time.Millisecond)
	}
	return d.Round(time.Second)
}

func (g *group) label() string {
	label := "group " + g.name
	if g.purpose == evidence.WorldPurpose {
		label = "the default group"
	} else if g.purpose != "" && g.purpose != g.name {
		label += " (" + g.purpose + ")"
	}
	if g.aside {
		label += " of gloo"
	}
	return label
}

func (c call) key() *evidence.CallKey {
	return &evidence.CallKey{Group: c.group.name, Seq: c.Seq, Kind: c.Shape.Kind}
}

// name is the operation, with the other end if it is a transfer.
func (c call) name() string {
	name := c.Shape.Op
	switch {
	case name == "":
		return "call"
	case c.transfer() && c.track.peer >= 0:
		name += fmt.Sprintf(" %s rank %d", map[evidence.Kind]string{evidence.Send: "to", evidence.Recv: "from"}[c.Shape.Kind], c.track.peer)
		if c.track.tag > 0 {
			name += fmt.Sprintf(" with tag %d", c.track.tag)
		}
	}
	return name
}

// label says which call it is, such as "all_reduce #7 in group 2 (tp)".
func (c call) label() string {
	if c.transfer() || c.Seq <= 0 {
		return c.name() + " in " + c.group.label()
	}
	return fmt.Sprintf("%s #%d in %s", c.name(), c.Seq, c.group.label())
}

// place says which call it is without its operation, which ranks may disagree on.
func (c call) place() string {
	if c.transfer() {
		return "a transfer in " + c.group.label()
	}
	return fmt.Sprintf("call #%d in %s", c.Seq, c.group.label())
}

// what says what the call asks for, such as "all_reduce (256 float32, sum)".
func (c call) what() string {
	f := c.form
	size := f.dtype
	if f.count >= 0 && c.Shape.Op != "barrier" {
		size = sentences(fmt.Sprint(f.count), map[bool]string{true: "elements", false: f.dtype}[f.dtype == ""])
	}
	parts := []string{size, f.reduction}
	if f.root >= 0 {
		parts = append(parts, fmt.Sprintf("root %d", f.root))
	}
	if parts = slices.DeleteFunc(parts, func(s string) bool { return s == "" }); len(parts) == 0 {
		return c.name()
	}
	return fmt.Sprintf("%s (%s)", c.name(), strings.Join(parts, ", "))
}

// wanted names the call that a wait lacks.
func (w *wait) wanted() string {
	c := w.call
	switch c.Shape.Kind {
	case evidence.Send:
		return fmt.Sprintf("the recv from rank %d in %s", c.rank.number, c.group.label())
	case evidence.Recv:
		if c.Shape.Tag == evidence.SignalTag {
			return fmt.Sprintf("the signal to rank %d in %s", c.rank.number, c.group.label())
		}
		return fmt.Sprintf("the send to rank %d in %s", c.rank.number, c.group.label())
	}
	return c.label()
}

// toll says who waits for the given ranks: in one call, and behind it.
func (v *view) toll(w *wait, awaited []int) string {
	direct := w.waiting
	if len(direct) == 0 {
		direct = w.queued
	}
	text := fmt.Sprintf("%s %s for %s in %s", capital(ranks(direct)), verb(direct, "waits", "wait"), verb(awaited, "it", "them"), w.call.label())
	if longest, _ := w.age(); v.running && longest >= patience {
		text += fmt.Sprintf(" (%v so far)", rounded(longest))
	}
	others := v.where(func(r *rank) bool { return len(r.waits) > 0 && !holds(direct, r.number) && !holds(awaited, r.number) })
	if len(others) > 0 {
		text += fmt.Sprintf(", and %s %s held up in other calls", ranks(others), be(others))
	}
	return text + "."
}

// cite points to a call, unless the finding does already.
func (f *finding) cite(c call, remark string) {
	citation := evidence.Citation{File: c.record.File, Entry: int(c.Place), Rank: c.rank.number, Site: c.Site}
	if isLog(c.record) {
		citation.Line, citation.Entry = int(c.Place), evidence.Unknown
	}
	if slices.ContainsFunc(f.citations, func(old evidence.Citation) bool { old.Text = ""; return old == citation }) {
		return
	}
	number := ""
	if !c.transfer() && c.Seq > 0 {
		number = fmt.Sprintf(" #%d", c.Seq)
	}
	citation.Text = sentences(strings.Replace(c.what(), c.name(), c.name()+number, 1), "in", c.group.label(), remark)
	f.citations = append(f.citations, citation)
}

// citeEnd points to a rank's last call, if it has one.
func (f *finding) citeEnd(r *rank) {
	if n := len(r.calls); n > 0 {
		f.cite(r.calls[n-1], "is its last recorded call")
	}
}

func (f *finding) citeWait(w *wait) {
	c := w.call
	if len(w.calls) > 0 {
		c = w.calls[0]
	}
	f.focus = c.key()
	f.cite(c, "did not finish")
}

func (f *finding) citeStray(s *stray) {
	f.cite(s.rank.calls[s.at], "breaks the pattern")
	f.cite(s.expected, "is the usual call at that point")
}
