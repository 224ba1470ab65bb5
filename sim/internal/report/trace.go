package report

import (
	"fmt"
	"io"

	"github.com/tutti/tutti/internal/perfetto"
	"github.com/tutti/tutti/internal/usertext"
	"github.com/tutti/tutti/sim/internal/outcome"
)

// WriteTrace writes the timeline with a process for each stage.
func (s *Step) WriteTrace(w io.Writer) error {
	trace := perfetto.NewWriter(w, map[string]any{"workload": usertext.Printable(s.Workload.Name), "truncated": s.Result.Timeline.Truncated})
	for _, lane := range s.Result.Timeline.Lanes {
		process := trace.Process(fmt.Sprintf("stage %d (rank %d)", lane.Stage, lane.Rank))
		compute, reduction := process.Track("compute"), process.Track("gradient reduction")
		for _, span := range lane.Spans {
			drawn := perfetto.Span{Name: span.Kind.String(), Category: span.Kind.String(), Start: round(span.Start), End: round(span.End)}
			if span.Microbatch >= 0 {
				drawn.Name = fmt.Sprint(drawn.Name, " ", span.Microbatch)
				drawn.Args = map[string]any{"micro_batch": span.Microbatch, "chunk": span.Chunk}
			}
			switch {
			case drawn.End <= drawn.Start:
			case span.Kind == outcome.Reduce:
				reduction.Add(drawn)
			default:
				compute.Add(drawn)
			}
		}
	}
	return trace.Close()
}
