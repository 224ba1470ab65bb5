package jobgen

import (
	"fmt"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

const ranksPerHost = 4

// Host returns the name of a rank's host.
func Host(rank int) string { return fmt.Sprint("node", rank/ranksPerHost) }

// GPU returns the name of a rank's GPU on its host.
func GPU(rank int) string { return fmt.Sprint(rank % ranksPerHost) }

// A recorder shares what repeats, as the readers do.
type recorder struct {
	*job
	shapes map[shapeKey]*evidence.Shape
	sites  map[int]*evidence.Site
}

type shapeKey struct {
	request
	ranks int64
}

// record returns what the readers would make of the job's files.
func (j *job) record(hung bool) *evidence.Job {
	out := &evidence.Job{Size: j.Ranks(), Live: j.Fault == Snapshot && j.Origin == evidence.TuttiDump}
	if j.Origin == evidence.GlooDump && j.DP < j.Ranks() { // it gives the size of one group, and not which
		out.Size = 0
	}
	r := recorder{j, map[shapeKey]*evidence.Shape{}, map[int]*evidence.Site{}}
	var skewNs int64
	for rank := range j.programs {
		if rank%ranksPerHost == 0 {
			skewNs = j.random.Int64N(int64(20 * time.Millisecond))
		}
		nowNs := startNs + timeoutNs
		if j.Fault == Snapshot {
			nowNs = j.moment(rank)
		}
		out.Ranks = append(out.Ranks, r.rank(rank, nowNs, skewNs, hung))
	}
	switch {
	case j.Fault != Death:
	case j.Origin == evidence.TuttiDump:
		out.Ranks[j.Culprit].Fate, out.Ranks[j.Culprit].Error = evidence.Died, "SIGKILL"
	case j.Origin != evidence.CallLog:
		j.damage(out, j.Culprit, []Loss{Lost, Lost, Cut}[j.random.IntN(3)])
	}
	return out
}

// moment returns when a rank of a moving job is recorded. PyTorch's records have no date, so they
// can be told from those of a hang only if one is well behind: the culprit's is, by a step or more.
func (j *job) moment(rank int) int64 {
	step := min(j.Step, j.Steps-3)
	if rank != j.Culprit && j.Origin != evidence.TuttiDump {
		step += 2
	}
	calls := slices.DeleteFunc(slices.Clone(j.programs[rank]), func(c call) bool { return c.step != step })
	return calls[j.random.IntN(len(calls))].endedNs + j.random.Int64N(2*computeNs) - computeNs
}

func (r recorder) rank(number int, nowNs, skewNs int64, hung bool) *evidence.Rank {
	out := &evidence.Rank{Number: number, Origin: r.Origin, File: fmt.Sprint("rank_", number)}
	gloo := r.Origin == evidence.GlooDump
	groups := map[*group]*evidence.Group{}
	for _, g := range r.groups[number] {
		d := &evidence.Group{Name: g.name, Purpose: g.purpose, Members: g.members, Size: len(g.members), TimeoutNs: timeoutNs}
		if gloo {
			d.Members, d.Size = nil, 0
		} else if r.Origin != evidence.NCCLDump {
			d.Purpose, d.TimeoutNs = "", 0
		}
		groups[g] = d
	}
	gaveUp := gloo && r.Fault != Snapshot && r.random.IntN(3) == 0
	for _, c := range r.programs[number] {
		if c.issuedNs == 0 || c.issuedNs > nowNs {
			break
		}
		if gloo && c.kind != evidence.Collective {
			continue
		}
		call := evidence.Call{Group: groups[c.group], Shape: r.shape(c), Site: r.site(c), Seq: c.seq, IssuedNs: c.issuedNs + skewNs}
		switch ended := c.endedNs != 0 && c.endedNs <= nowNs; {
		case r.Origin == evidence.CallLog:
			call.IssuedNs = 0
		case gloo && (ended || gaveUp):
			call.State = evidence.Retired
		case ended:
			call.State, call.EndedNs = evidence.Done, c.endedNs+skewNs
		default:
			call.State = evidence.Pending
		}
		out.Calls = append(out.Calls, call)
	}
	if extra := len(out.Calls) - r.Ring; r.Ring > 0 && extra > 0 && r.Origin != evidence.CallLog {
		out.Calls, out.Wrapped = out.Calls[extra:], true
	}
	for i := range out.Calls {
		out.Calls[i].Place = int32(i)
	}
	for _, g := range r.groups[number] {
		if !gloo || slices.ContainsFunc(out.Calls, func(c evidence.Call) bool { return c.Group == groups[g] }) {
			out.Groups = append(out.Groups, groups[g])
		}
	}
	if r.Origin == evidence.TuttiDump || r.Origin == evidence.CallLog {
		out.Host, out.GPU = Host(number), GPU(number)
	}
	if r.Origin == evidence.TuttiDump {
		if out.AsOfNs, out.Fate = nowNs+skewNs, evidence.Running; !hung && r.Fault != Snapshot {
			out.Fate = evidence.Finished
		}
	}
	return out
}

func (r recorder) shape(c call) *evidence.Shape {
	key := shapeKey{c.request, int64(len(c.group.members))}
	if key.line = 0; r.shapes[key] != nil {
		return r.shapes[key]
	}
	s := &evidence.Shape{Kind: c.kind, Op: c.op, Type: c.dtype, Peer: evidence.Unknown, Tag: evidence.Unknown}
	part, whole := [][]int64{{c.count}}, [][]int64{{c.count * key.ranks}}
	switch c.op {
	case "barrier":
		s.Type = ""
	case "all_gather":
		s.Inputs, s.Outputs = part, whole
	case "reduce_scatter":
		s.Inputs, s.Outputs = whole, part
	case "send":
		s.Inputs, s.Peer = part, c.peer
	case "recv":
		s.Outputs, s.Peer = part, c.peer
	default:
		s.Inputs, s.Outputs = part, part
	}
	r.shapes[key] = s
	return s
}

func (r recorder) site(c call) *evidence.Site {
	if r.Sites && r.sites[c.line] == nil {
		r.sites[c.line] = &evidence.Site{Frames: []evidence.Frame{{Function: "train", File: "train.py", Line: c.line}}}
	}
	return r.sites[c.line]
}

// damage loses a rank's file, or its end.
func (j *job) damage(out *evidence.Job, rank int, loss Loss) {
	i := slices.IndexFunc(out.Ranks, func(r *evidence.Rank) bool { return r.Number == rank })
	if r := out.Ranks[i]; loss == Cut {
		r.Calls, r.Cut = r.Calls[:j.random.IntN(max(len(r.Calls), 1))], true
	} else {
		out.Ranks = slices.Delete(out.Ranks, i, i+1)
	}
}
