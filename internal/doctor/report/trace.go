package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/perfetto"
)

// maxTraceCalls is about what a viewer opens with ease. Beyond it, each rank's latest calls are kept.
const maxTraceCalls = 400_000

type traceFacts struct {
	Verdict  evidence.Verdict `json:"verdict"` // first, for Recognize
	Detail   string           `json:"detail"`
	OriginNs string           `json:"origin_unix_ns"` // as text, since it is above 2^53
	LeftOut  int              `json:"calls_left_out"`
}

type traceArgs struct {
	Call  string `json:"call"`
	State string `json:"state"`
	Site  string `json:"site,omitempty"`
}

// WriteTrace writes a process for each rank and a track for each of its groups. A call lasts from
// when it was issued to when it was seen to end, or to the end of the trace if it is pending. One
// that ended at an unknown time is an instant, and one with no time at all is left out.
func (c *Case) WriteTrace(w io.Writer) error {
	ranks := slices.SortedStableFunc(slices.Values(c.Job.Ranks), func(a, b *evidence.Rank) int { return cmp.Compare(a.Number, b.Number) })
	kept, leftOut := latestCalls(ranks)
	var origin, horizon int64
	for i, calls := range kept {
		for _, call := range calls {
			origin = min(cmp.Or(origin, call.IssuedNs), call.IssuedNs)
			horizon = max(horizon, call.IssuedNs, call.EndedNs, ranks[i].AsOfNs)
		}
	}
	horizon += max((horizon-origin)/20, 1000) // so that the last call shows, if it is pending
	micros := func(ns int64) float64 { return float64(ns-origin) / 1e3 }

	trace := perfetto.NewWriter(w, traceFacts{c.Diagnosis.Verdict, clip(c.Diagnosis.Detail, 2000), fmt.Sprint(origin), leftOut})
	shapes, sites := remember(shapeLine), remember(siteLine)
	titles := c.rankTitles()
	var process perfetto.Process
	for i, rank := range ranks {
		if i == 0 || ranks[i-1].Number != rank.Number {
			process = trace.Process(titles[rank.Number])
		}
		track := remember(func(g *evidence.Group) *perfetto.Track { return process.Track(groupName(g)) })
		for _, call := range kept[i] {
			span := perfetto.Span{Name: opName(call.Shape), Category: stateNames[call.State], Start: micros(call.IssuedNs), End: micros(call.EndedNs),
				Args: traceArgs{fmt.Sprintf("#%d %s", call.Seq, shapes(call.Shape)), stateNames[call.State], sites(call.Site)}}
			if call.State == evidence.Pending || call.State == evidence.Failed {
				span.Name = fmt.Sprintf("%s #%d (%s)", span.Name, call.Seq, span.Category)
				span.End = micros(cmp.Or(call.EndedNs, horizon))
			}
			track(call.Group).Add(span)
		}
	}
	return trace.Close()
}

func latestCalls(ranks []*evidence.Rank) (kept [][]*evidence.Call, leftOut int) {
	kept = make([][]*evidence.Call, len(ranks))
	for i, rank := range ranks {
		for j := range slices.Backward(rank.Calls) {
			call := &rank.Calls[j]
			if call.IssuedNs > 0 && (len(kept[i]) < max(maxTraceCalls/len(ranks), 1)) {
				kept[i] = append(kept[i], call)
			}
		}
		slices.Reverse(kept[i])
		leftOut += len(rank.Calls) - len(kept[i])
	}
	return kept, leftOut
}

// rankTitles gives each rank a title such as "rank 3 (host node7, GPU 3): culprit".
func (c *Case) rankTitles() map[int]string {
	titles := map[int]string{}
	for _, rank := range c.Job.Ranks {
		title := fmt.Sprint("rank ", rank.Number)
		if where := whereabouts(rank.Host, rank.GPU); where != "" {
			title += " (" + where + ")"
		}
		if len(title) > len(titles[rank.Number]) {
			titles[rank.Number] = title
		}
	}
	for _, culprit := range c.Diagnosis.Culprits {
		titles[culprit.Rank] += ": culprit"
	}
	return titles
}

// remember makes f compute each result once.
func remember[K comparable, V any](f func(K) V) func(K) V {
	results := map[K]V{}
	return func(key K) V {
		result, ok := results[key]
		if !ok {
			result = f(key)
			results[key] = result
		}
		return result
	}
}
