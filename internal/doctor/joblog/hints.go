package joblog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// hints returns what may explain a failure, although healthy jobs have it too.
func (q *inquest) hints() (hints []evidence.Clue) {
	add := func(found []*finding, summary, remedy string) {
		hints = append(hints, evidence.Clue{Role: evidence.Hint, Verdict: evidence.Environment, Summary: summary, Remedy: remedy, Citations: cite(found)})
	}
	if name, values := q.unequalSetting(); name != "" {
		add(nil, fmt.Sprintf("Ranks differ in %s: %s.", name, strings.Join(values, ", ")), "Give all ranks the same value.")
	}
	if found := q.found[overP2P]; len(found) > 0 && q.stuckAtFirstCall() {
		add(found, "No collective is seen to finish, and the GPUs use peer access. If the first one hangs, PCIe ACS or the IOMMU may block that.",
			"Confirm it with NCCL_P2P_DISABLE=1; then turn ACS off or boot with iommu=pt.")
	}
	if found := q.found[overSockets]; len(found) > 0 && len(q.found[noInfiniBand]) > 0 && len(q.ranksOn) > 1 {
		add(found, "NCCL found no InfiniBand and uses sockets, which explains a slow job if it was expected.", "Check libibverbs and ibv_devinfo inside the job.")
	}
	if found := q.found[lesserXid]; len(found) > 0 && q.failed {
		xid, bus := xidOf([]byte(found[0].text))
		add(found, fmt.Sprintf("The GPU at %s reported Xid %d, which does not end a job by itself.", busName(bus), xid), "")
	}
	return hints
}

func (q *inquest) stuckAtFirstCall() bool {
	if len(q.found[ncclWarning]) > 0 || len(q.seats) == 0 || slices.ContainsFunc(q.reports, func(r *report) bool { return r.seq > 1 || r.completed > 0 }) {
		return false
	}
	return !slices.ContainsFunc(q.seats, func(s *seat) bool {
		return slices.ContainsFunc(s.members, func(m *member) bool { return m.stage == starting || m.stage == destroyed || m.collectives > 1 })
	})
}

// unequalSetting returns a variable that has several values, of those that must have one.
func (q *inquest) unequalSetting() (name string, values []string) {
	for _, name := range sharedSettings {
		seen := map[string]bool{}
		for _, l := range q.logs {
			for _, p := range l.processes {
				if value, set := p.settings[name]; set {
					seen[value] = true
				}
			}
		}
		if len(seen) > 1 {
			return name, slices.Sorted(maps.Keys(seen))[:min(len(seen), mostCitations)]
		}
	}
	return "", nil
}

// versions compares NCCL's banners.
func (q *inquest) versions() (evidence.Clue, bool) {
	c := evidence.Clue{Role: evidence.Hint, Verdict: evidence.Environment, Remedy: versionMismatch.remedy}
	var names []string
	for _, l := range q.logs {
		for _, f := range l.banners {
			if name := strings.TrimPrefix(f.text, "NCCL version "); !slices.Contains(names, name) && len(names) < mostCitations {
				names, c.Citations = append(names, name), append(c.Citations, f.citation())
			}
		}
	}
	if !q.allFinished() {
		c.Role = evidence.Cause
	}
	c.Summary = "Ranks run different versions of NCCL: " + strings.Join(names, ", ") + "."
	return c, len(names) > 1
}
