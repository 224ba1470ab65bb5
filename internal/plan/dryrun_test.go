package plan

import (
	"iter"
	"slices"
	"strings"
	"testing"
)

func when(condition bool, flag *bool) *bool {
	if condition {
		return flag
	}
	return nil
}

// Every flag that an engine relies on is flipped, one at a time, in every algorithm.
func TestCheckFindsEveryWrongFlag(t *testing.T) {
	t.Parallel()
	type site struct {
		Collective
		*Message
		*Part
		isSend bool
	}
	for name, pick := range map[string]func(at site) *bool{
		"source of a send":  func(at site) *bool { return when(at.isSend, &at.FromInput) },
		"own operand":       func(at site) *bool { return when(!at.isSend && at.Combine, &at.FromInput) },
		"combining":         func(at site) *bool { return when(!at.isSend, &at.Combine) },
		"wait for the send": func(at site) *bool { return when(at.Busy && at.Collective != AllToAll, &at.Busy) },
		"order of operands": func(at site) *bool { return when(at.Busy && at.Combine, &at.PeerFirst) },
	} {
		tried := 0
		for c, a := range everyAlgorithm() {
			if c == Barrier {
				continue // which has no data
			}
			p := Build(c, a, 6, 2)
			schedules := schedulesOf(p)
			for rank, s := range schedules {
				for m, isSend := range messagesOf(s) {
					for i := range m.Parts {
						if flag := pick(site{c, m, &m.Parts[i], isSend}); flag != nil {
							tried++
							*flag = !*flag
							if checkSchedules(p, schedules) == nil {
								t.Errorf("%v by %v, rank %d: passed with the wrong %s in %+v", c, a, rank, name, *m)
							}
							*flag = !*flag
						}
					}
				}
			}
			if err := checkSchedules(p, schedules); err != nil {
				t.Fatalf("%v by %v fails when restored: %v", c, a, err)
			}
		}
		if tried == 0 {
			t.Errorf("no plan has a %s to spoil", name)
		}
	}
}

// messagesOf yields a schedule's messages, and whether each is a send.
func messagesOf(s Schedule) iter.Seq2[*Message, bool] {
	return func(yield func(*Message, bool) bool) {
		for _, step := range s.Steps {
			for side, messages := range [][]Message{step.Sends, step.Receives} {
				for i := range messages {
					if !yield(&messages[i], side == 0) {
						return
					}
				}
			}
		}
	}
}

func TestCheckFindsEveryMissingStep(t *testing.T) {
	for c, a := range everyAlgorithm() {
		p := Build(c, a, 6, 2)
		schedules := schedulesOf(p)
		for rank, s := range schedules {
			for i := range s.Steps {
				schedules[rank].Steps = slices.Delete(slices.Clone(s.Steps), i, i+1)
				if checkSchedules(p, schedules) == nil {
					t.Errorf("%v by %v passed without step %d of rank %d", c, a, i, rank)
				}
			}
			schedules[rank] = s
		}
	}
}

func TestCheckFindsFaultsInSchedules(t *testing.T) {
	twoRings := RingAllReduce([][]int{{0, 1, 2}, {0, 1, 2}})
	sendFirst := func(s []Schedule) {
		for rank := range s {
			step := s[rank].Steps[0]
			s[rank].Steps = []Step{{Sends: step.Sends}, {Receives: step.Receives}}
		}
	}
	for _, c := range []struct {
		want  string
		plan  Plan
		spoil func(s []Schedule)
	}{
		{"on channel 1 from rank 0 for one of 1 on channel 0", twoRings, func(s []Schedule) { slices.Reverse(s[0].Steps[0].Sends) }},
		{"a message of 1 chunks", HalvingAllReduce(4), func(s []Schedule) { m := &s[0].Steps[0].Sends[0]; m.Parts = m.Parts[:1] }},
		{"deadlock in lock step", DoublingAllReduce(2), sendFirst}, // which buffering would hide
		{"ends as garbage", BruckAllGather(3), func(s []Schedule) { s[1].Unwritten = nil }},
		{"in place: channel 0: chunk", PairwiseAllToAll(3), func(s []Schedule) { s[1].RereadsInput = false }},
		{"in place: step 0: rank 0 writes chunk 0 while", DoublingAllReduce(2), func(s []Schedule) { s[0].Steps[0].Receives[0].Parts[0].Busy = false }},
		{"different orders", DoublingAllReduce(2), func(s []Schedule) { s[1].Steps[0].Receives[0].PeerFirst = false }},
	} {
		schedules := schedulesOf(c.plan)
		c.spoil(schedules)
		if err := checkSchedules(c.plan, schedules); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}

// everyoneSums has each rank add all the other inputs to its own, which brackets each sum differently.
type everyoneSums struct{ pairwise }

func (e everyoneSums) Sends(list []Transfer, step, position int) []Transfer {
	return append(list, Transfer{Peer: wrap(position+step+1, e.positions), FromInput: true})
}

func (e everyoneSums) Receives(list []Transfer, step, position int) []Transfer {
	return append(list, Transfer{Peer: wrap(position-step-1, e.positions)})
}

func TestCheckFindsFaultsInPlans(t *testing.T) {
	withRoot := func(p Plan, root int) Plan { p.Root = root; return p }
	withoutPhase := func(p Plan, i int) Plan {
		p.Channels[0].Phases = slices.Delete(p.Channels[0].Phases, i, i+1)
		return p
	}
	hierarchy := func(between Plan) Plan { return Hierarchical([]int{0, 1, 0, 1}, between, 0) }
	for _, c := range []struct {
		want string
		plan Plan
	}{
		{"different orders", oneChannel(AllReduce, 3, 0, 1, Phase{Pattern: everyoneSums{pairwise{3}}, Combine: true})},
		{"twice", oneChannel(AllReduce, 3, 0, 1, Phase{Pattern: circle{positions: 3}, Combine: true})},
		{"rank 1 leaves without hearing from rank 0", oneChannel(Barrier, 5, 0, 1, Phase{Pattern: binomial{positions: 5}})},
		{"rank 0 leaves without hearing from rank 2", withoutPhase(hierarchy(DisseminationBarrier(2)), 0)},
		{"rank 2 leaves without hearing from rank 0", withoutPhase(hierarchy(DisseminationBarrier(2)), 2)},
		{"ends as", withoutPhase(hierarchy(BruckAllGather(2)), 0)},
		{"ends as", withoutPhase(DoublingAllReduce(5), 2)},
		{"ends as", withRoot(BinomialGather(5, 1), 2)},
		{"ends as", withRoot(DirectScatter(5, 1), 2)},
		{"the root 5 is no rank", withRoot(BinomialReduce(5, 1), 5)},
	} {
		if err := Check(c.plan); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}
