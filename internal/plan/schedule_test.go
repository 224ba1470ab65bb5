package plan

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// describe gives a line for each step. A chunk's number is followed by i for FromInput and b for Busy.
func describe(s Schedule) (lines []string) {
	for _, step := range s.Steps {
		var words []string
		add := func(format string, m Message) {
			text := fmt.Sprintf(format, m.Peer)
			if m.Local {
				text = "local " + text
			}
			for _, part := range m.Parts {
				text += fmt.Sprint(" ", part.Chunk) + map[bool]string{true: "i"}[part.FromInput] + map[bool]string{true: "b"}[part.Busy]
			}
			if m.Contiguous && len(m.Parts) > 1 {
				text += " whole"
			}
			words = append(words, text)
		}
		for _, m := range step.Sends {
			add("to %d", m)
		}
		for _, m := range step.Receives {
			switch {
			case !m.Combine:
				add("from %d", m)
			case m.PeerFirst:
				add("%d+own", m)
			default:
				add("own+%d", m)
			}
		}
		lines = append(lines, strings.Join(words, "; "))
	}
	if s.Unwritten != nil {
		lines = append(lines, fmt.Sprint("copy ", s.Unwritten))
	}
	if s.RereadsInput {
		lines = append(lines, "rereads")
	}
	return lines
}

// Check shows that the flags suffice. These cases show that they ask for no needless wait or copy.
func TestSchedules(t *testing.T) {
	for _, c := range []struct {
		plan Plan
		rank int
		want []string
	}{
		{DoublingAllReduce(1), 0, []string{"copy [{0 0}]"}},
		{DoublingAllReduce(3), 0, []string{"own+2 0i", "to 1 0; own+1 0b", "to 2 0"}},
		{DoublingAllReduce(3), 1, []string{"to 0 0i; 0+own 0ib"}},
		{DoublingAllReduce(3), 2, []string{"to 0 0i", "from 0 0i"}},
		{HalvingAllReduce(4), 1, []string{
			"to 3 2i 3i whole; own+3 0i 1i whole", "to 0 0; 0+own 1", "to 0 1; from 0 0", "to 3 0 1 whole; from 3 2i 3i whole",
		}},
		{BruckAllGather(5), 3, []string{
			"to 2 3i; from 4 4i", "to 1 3i 4; from 0 0i 1i whole", "to 4 3i; from 2 2i", "copy [{0 3}]",
		}},
		{BruckAllToAll(4), 0, []string{"to 1 1i 3i; from 3 3ib 1ib", "to 2 2i 1; from 2 2ib 1b", "copy [{0 0}]"}},
		{PairwiseAllToAll(3), 0, []string{"to 1 1i; from 2 2i", "to 2 2i; from 1 1i", "copy [{0 0}]", "rereads"}},
		{BinomialScatter(6, 3), 5, []string{"from 3 5i 0i", "to 0 0"}},
		{DirectGather(3, 1), 1, []string{"from 2 2i; from 0 0i", "copy [{0 1}]"}},
		{DoubleTreeAllReduce(3, 1), 1, []string{"to 2 0i; 0+own 0i; own+2 0", "to 0 0; to 2 0; from 2 0i"}},
	} {
		if got := describe(c.plan.Schedule(c.rank)); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%v, rank %d of %d:\ngot  %q\nwant %q", c.plan.Collective, c.rank, c.plan.Ranks, got, c.want)
		}
	}
}
