package tuttidump

import (
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/dump"
)

// A File is the evidence in one dump.
type File struct {
	*evidence.Job
	JobName string // dumps that differ in it are of different jobs, and must not be analysed together
}

// Read reads the dump in a file. With an error it returns what came before the damage, if anything.
func Read(name string, r io.Reader) (*File, error) {
	d, err := Parse(r)
	if d == nil {
		return nil, err
	}
	f := &File{new(evidence.Job), d.Job}
	Add(f.Job, d, name).Cut = err != nil
	return f, err
}

var (
	fates = map[string]evidence.Fate{
		dump.Running: evidence.Running, dump.Finished: evidence.Finished, dump.Quit: evidence.Finished,
		dump.GaveUp: evidence.GaveUp, dump.Died: evidence.Died,
	}
	// A name that is missing here, as one of a later version may be, gives evidence.Issued.
	states = map[string]evidence.State{
		dump.Pending: evidence.Pending, dump.Done: evidence.Done, dump.Failed: evidence.Failed,
		dump.Refused: evidence.Failed, dump.Withdrawn: evidence.Failed, dump.Captured: evidence.Retired,
	}
)

// Add adds a dump to the evidence of its job, citing it as a file, and returns its rank there.
func Add(job *evidence.Job, d *dump.Dump, file string) *evidence.Rank {
	r := &evidence.Rank{
		Number: d.Rank, Host: d.Host, GPU: d.GPU, PID: d.PID, Origin: evidence.TuttiDump, File: file,
		Wrapped: d.Dropped > 0, AsOfNs: d.TakenNs, Fate: fates[d.Fate], Error: d.Error,
		Lost: lostBy(d), Fatal: d.Fatal, Stopped: d.Stopped,
		Calls: make([]evidence.Call, 0, len(d.Calls)),
	}
	if d.Fate == dump.Quit {
		r.Error = "it aborted its communicator"
	}
	if d.Cause == dump.Timeout {
		r.Awaited = d.Blamed
	}
	groups, overcome := map[string]*evidence.Group{}, map[string]bool{}
	for _, g := range d.Groups {
		if overcome[g.Name] = g.Overcome; g.Overcome { // its failure would be taken for the cause of a later one
			continue
		}
		groups[g.Name] = &evidence.Group{
			Name: g.Name, Members: g.Members, Size: len(g.Members), Broken: proofs[g.Cause] != "" && g.Cause != dump.Deadlock,
			Left: g.State != dump.Open, Recovery: g.Recovery, RecoveryNs: g.RecoveryNs,
		}
		r.Groups = append(r.Groups, groups[g.Name])
	}
	shapes := map[shapeKey]*evidence.Shape{}
	for i := range d.Calls {
		c := &d.Calls[i]
		// A transfer that was withdrawn matters only if the rank has done nothing since.
		harmless := c.State == dump.Withdrawn && (i < len(d.Calls)-1 || d.Fate == dump.Finished || d.Fate == dump.Running)
		if harmless || waitsForNobody(c) || overcome[c.Group] {
			continue
		}
		if groups[c.Group] == nil {
			groups[c.Group] = &evidence.Group{Name: c.Group}
			r.Groups = append(r.Groups, groups[c.Group])
		}
		key := keyOf(c, groups[c.Group].Size)
		if shapes[key] == nil {
			shapes[key] = key.shape()
		}
		r.Calls = append(r.Calls, evidence.Call{
			Group: groups[c.Group], Shape: shapes[key], Seq: max(int64(c.Seq), 0), IssuedNs: c.IssuedNs, EndedNs: c.EndedNs,
			Place: int32(i), State: states[c.State], Async: !c.Blocking,
			Aside: c.Memory == "host" && (!c.Blocking || !c.Started), // nobody waits for it, or a thread has done so all along
		})
	}
	job.Ranks, job.Size = append(job.Ranks, r), max(job.Size, d.Size)
	if clue, ok := clueOf(d, file); ok {
		job.Clues = append(job.Clues, clue)
	}
	return r
}

// lostBy returns the members of the groups that a rank has overcome who are in none of its later or open ones.
func lostBy(d *dump.Dump) []int {
	lost := map[int]bool{}
	open := slices.DeleteFunc(slices.Clone(d.Groups), func(g dump.Group) bool { return g.Overcome || g.State != dump.Open })
	for _, g := range slices.Concat(d.Groups, open) {
		if !g.Overcome && len(lost) == 0 {
			continue
		}
		for _, member := range g.Members {
			if delete(lost, member); g.Overcome {
				lost[member] = true
			}
		}
	}
	delete(lost, d.Rank)
	return slices.Sorted(maps.Keys(lost))
}

// waitsForNobody reports whether a call is one-sided, and not a wait that is known to lack its signal.
func waitsForNobody(c *dump.Call) bool {
	return c.Op == "put" || c.Op == "get" || c.Op == "signal" || (c.Op == "wait_signal" && (c.State == dump.Done || c.Memory != "host"))
}

type shapeKey struct {
	op, elementType, reduction string
	count                      int64 // negative if unknown
	peer, tag, size            int
}

func keyOf(c *dump.Call, size int) shapeKey {
	k := shapeKey{c.Op, c.Type, c.Reduction, int64(c.Count), evidence.Unknown, c.Tag, size}
	if c.Peer != nil && *c.Peer >= 0 && (*c.Peer < size || size == 0) {
		k.peer = *c.Peer
	}
	if c.State == dump.Refused {
		k.count = -1
	}
	return k
}

func (k shapeKey) shape() *evidence.Shape {
	s := &evidence.Shape{Op: k.op, Type: k.elementType, Reduction: k.reduction, Peer: k.peer, Tag: evidence.Unknown}
	var block, whole [][]int64
	if k.count >= 0 {
		block = [][]int64{{k.count}}
	}
	if k.count >= 0 && k.size > 0 {
		whole = [][]int64{{k.count * int64(k.size)}}
	}
	switch k.op {
	case "all_reduce", "reduce", "broadcast":
		s.Inputs, s.Outputs = block, block
	case "all_gather":
		s.Inputs, s.Outputs = block, whole
	case "reduce_scatter":
		s.Inputs, s.Outputs = whole, block
	case "all_to_all":
		s.Inputs, s.Outputs = whole, whole
	case "gather":
		s.Inputs = block
	case "scatter":
		s.Outputs = block
	case "all_gather_v", "all_to_all_v":
		s.Op, s.Uneven = strings.TrimSuffix(k.op, "_v"), true
	case "send":
		s.Kind, s.Tag, s.Inputs = evidence.Send, k.tag, block
	case "recv":
		s.Kind, s.Tag, s.Outputs = evidence.Recv, k.tag, block
	case "wait_signal":
		s.Kind, s.Tag, s.Type = evidence.Recv, evidence.SignalTag, ""
	}
	return s
}

// proofs are the failures that Tutti has traced to their cause. In the others the rank is only a witness.
var proofs = map[string]evidence.Verdict{
	dump.Mismatch: evidence.Mismatch, dump.Refusal: evidence.Mismatch, dump.Deadlock: evidence.Deadlock,
	dump.Device: evidence.Environment, dump.Unreachable: evidence.Environment,
}

func clueOf(d *dump.Dump, file string) (clue evidence.Clue, ok bool) {
	if d.Fate != dump.GaveUp {
		return clue, false
	}
	clue = evidence.Clue{
		Role: evidence.Symptom, Verdict: evidence.Undecided, Culprits: d.Blamed, Summary: strings.TrimPrefix(d.Error, "tutti: "),
		Citations: []evidence.Citation{{File: file, Entry: evidence.Unknown, Rank: d.Rank, Text: d.Error}},
	}
	if i := strings.LastIndex(clue.Summary, "; "); i >= 0 { // as Tutti words its errors
		clue.Summary, clue.Remedy = clue.Summary[:i], clue.Summary[i+2:]
	}
	if verdict, proven := proofs[d.Cause]; proven {
		clue.Role, clue.Verdict = evidence.Cause, verdict
	}
	if d.Cause == dump.Unreachable { // each side of a split network blames the other
		clue.Culprits = nil
	}
	return clue, true
}
