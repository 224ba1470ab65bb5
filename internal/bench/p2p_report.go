package bench

import (
	"fmt"
	"strings"

	"github.com/tutti/tutti/p2p"
)

// A p2pReport is the whole result of `tutti bench p2p`, as --json prints it.
type p2pReport struct {
	conditions
	Initiator p2pSide  `json:"initiator"`
	Target    p2pSide  `json:"target"`
	Path      string   `json:"path"`
	Reason    string   `json:"path_reason"`
	Fallback  bool     `json:"fallback"`
	Batch     int      `json:"batch"`
	InFlight  int      `json:"in_flight"`
	Results   []p2pRow `json:"results"`
	Wrong     int64    `json:"wrong"` // bytes

	memcpy bool
}

// A p2pSide describes an endpoint.
type p2pSide struct {
	PID    int    `json:"pid"`
	Device string `json:"device"`
	Memory string `json:"memory"`
}

// A p2pRow is the result for one size, layout and direction.
type p2pRow struct {
	Direction    string  `json:"direction"`
	Layout       string  `json:"layout"`
	BlockBytes   int     `json:"block_size"`
	Bytes        int     `json:"size"` // of a transfer
	Micros       float64 `json:"time_us"`
	PostMicros   float64 `json:"post_us"`
	Rate         float64 `json:"rate_gbs"`
	Floor        float64 `json:"floor_percent"` // twice Rate, as a share of the copy rate
	MemcpyMicros float64 `json:"memcpy_us,omitempty"`
	Speedup      float64 `json:"memcpy_speedup,omitempty"`
	Iterations   int     `json:"iterations"`
	Wrong        int64   `json:"wrong"`
}

func (w *p2pWorker) newReport(path p2p.Path) p2pReport {
	side := func(p p2p.Peer, rank int) p2pSide { return p2pSide{p.PID, p.Device.String(), w.kinds[rank]} }
	o := &w.plan.options
	r := p2pReport{
		conditions: w.conditions, Initiator: side(w.endpoint.Self(), initiator), Target: side(w.conn.Peer(), target),
		Path: string(path.Kind), Reason: path.Reason, Fallback: path.Fallback, Batch: o.Batch, InFlight: o.InFlight, memcpy: o.Memcpy,
	}
	r.Method = w.setup.stopwatch().String()
	if path.Kind == p2p.TCP || path.Kind == p2p.UCX { // which need not be what the communicator took
		r.Transport = r.Path
	}
	return r
}

func (r *p2pReport) add(row p2pRow) {
	row.Rate = float64(row.Bytes) / row.Micros / 1e3
	row.Floor, row.Speedup = 100*2*row.Rate/r.CopyRate, row.MemcpyMicros/row.Micros
	r.Results, r.Wrong = append(r.Results, row), r.Wrong+row.Wrong
}

// heading starts every line with #, which a result does not.
func (r *p2pReport) heading() string {
	var text strings.Builder
	side := func(role string, s p2pSide) {
		fmt.Fprintf(&text, "# %-10s pid %d, memory %s, device %s\n", role, s.PID, s.Memory, s.Device)
	}
	fmt.Fprintf(&text, "# tutti bench p2p: batch %d, %d in flight\n", r.Batch, r.InFlight)
	side("Initiator:", r.Initiator)
	side("Target:", r.Target)
	fallback := ""
	if r.Fallback {
		fallback = " (a fall-back)"
	}
	fmt.Fprintf(&text, "# Path: %s%s, because %s\n# Time: %s\n", r.Path, fallback, r.Reason, r.Method)
	fmt.Fprintf(&text, "# Copy rate (%s): %.0f GB/s, reads plus writes\n", r.Device, r.CopyRate)
	if r.memcpy {
		text.WriteString("# memcpy: one cuMemcpyAsync a block, within the initiator's own memory, which spares it IPC\n")
	}
	return text.String() + "#\n" +
		r.line("#", "block", "size", "layout", "op", "time", "post", "rate", "of a copy", "#wrong", "memcpy", "speed-up") +
		r.line("#", "(B)", "(B)", "", "", "(us)", "(us)", "(GB/s)", "(%)", "(B)", "(us)", "(x)")
}

// line leaves out the last two cells without --memcpy.
func (r *p2pReport) line(cells ...any) string {
	const columns = "%s%10v  %11v  %10v  %5v  %10v  %8v  %7v  %9v  %6v"
	if r.memcpy {
		return fmt.Sprintf(columns+"  %10v  %8v\n", cells...)
	}
	return fmt.Sprintf(columns+"\n", cells[:len(cells)-2]...)
}

func (r *p2pReport) latest() string {
	f := r.Results[len(r.Results)-1]
	return r.line(" ", f.BlockBytes, f.Bytes, f.Layout, f.Direction, fit(f.Micros, 10), fit(f.PostMicros, 8), fit(f.Rate, 7),
		fmt.Sprintf("%.1f", f.Floor), f.Wrong, fit(f.MemcpyMicros, 10), fmt.Sprintf("%.1f", f.Speedup))
}

func (r *p2pReport) ending() string { return "# Wrong bytes : " + verdict(r.Wrong) + "\n" }
