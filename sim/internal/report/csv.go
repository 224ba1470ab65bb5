package report

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/tutti/tutti/internal/usertext"
	"github.com/tutti/tutti/sim/internal/outcome"
)

// The headers are SimAI's, whose spelling the scripts that read its output depend on.
const (
	totalsHeader = "File name, Expose DP comm, Expose DP_EP comm, Expose TP comm, Expose_EP_comm, Expose_PP_comm, " +
		"bubble time, total comp, total exposed comm, Total time"
	rowsHeader = "layer_name,%s,fwd compute,wg compute,ig compute,fwd exposed comm,wg exposed comm,ig exposed comm," +
		"fwd total comm,algbw,busbw,wg total comm,algbw,busbw,ig total comm,algbw,busbw\n"
	runName = "Analytical_test"
)

// WriteCSV writes SimAI's EndToEnd.csv: times in whole microseconds and bandwidths in GiB/s.
// Where SimAI divides by zero, the bandwidth is 0.
func (s *Step) WriteCSV(w io.Writer) error {
	r, e, out := s.Result, s.Result.Exposed, bufio.NewWriter(w)
	fmt.Fprintf(out, "%s\n%s", totalsHeader, cell(s.Workload.Name))
	// SimAI's total of exposed time leaves out the pipeline's.
	for _, us := range []float64{e.DP, e.DPEP, e.TP, e.EP, e.PP, r.Bubble, r.Compute, e.DP + e.DPEP + e.TP + e.EP} {
		fmt.Fprintf(out, ", %.0f (%.2f%%)", round(us), 100*share(round(us), r.Total))
	}
	fmt.Fprintf(out, ", %.0f\n"+rowsHeader, r.Total, runName)
	for _, row := range r.Rows {
		phases := []outcome.Phase{row.Forward, row.WeightGrad, row.InputGrad}
		fmt.Fprintf(out, "%s,%s", cell(row.Name), runName)
		for _, p := range phases {
			fmt.Fprintf(out, ",%.0f", p.Compute)
		}
		for _, p := range phases {
			fmt.Fprintf(out, ",%.0f", round(p.Exposed))
		}
		for _, p := range phases {
			fmt.Fprintf(out, ",%.0f,%.2f,%.2f", p.Comm, p.AlgBW/(1<<30), p.BusBW/(1<<30))
		}
		fmt.Fprintln(out)
	}
	return out.Flush()
}

// cell makes a name one field that a spreadsheet shows as text. Quotes do not stop a formula, so
// whatever could begin one gets an apostrophe. That goes for what follows a semicolon too, since
// spreadsheets in many locales split there and ignore our quotes.
func cell(name string) string {
	pieces := strings.Split(usertext.Printable(name), ";")
	for i, piece := range pieces {
		if strings.IndexAny(strings.TrimSpace(strings.ReplaceAll(piece, `"`, "")), "=+-@＝＋－＠") == 0 {
			pieces[i] = "'" + piece
		}
	}
	name = strings.Join(pieces, ";")
	if strings.ContainsAny(name, `,"`) {
		return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	return name
}
