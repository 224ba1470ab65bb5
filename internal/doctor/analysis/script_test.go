package analysis_test

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A script writes a job by hand: one line of words for each rank, or "-" if it left no record.
//
// A call is [group.]op[peer][/count][:type][state][&][+seconds], as in "b.send2/8?". Every group has
// all ranks, and "a" is the default one. The states are ? pending, ^ started and ! failed; others
// have ended. & marks a call as non-blocking, and +seconds is the time since the one before. The words
// finished, died, running, cut and wrapped describe the record, and max the reduction of the next call.
type script []string

var word = regexp.MustCompile(`^(?:(\w)\.)?([a-z_]+)(\d*)(?:/(\d+))?(?::(\w+))?([?^!]?)(&?)(?:\+(\d+))?$`)

var (
	operations = map[string]string{"ar": "all_reduce", "ag": "all_gather", "bc": "broadcast", "aa": "all_to_all"}
	fates      = map[string]evidence.Fate{"finished": evidence.Finished, "died": evidence.Died, "running": evidence.Running}
	states     = map[string]evidence.State{"": evidence.Done, "?": evidence.Pending, "^": evidence.Pending, "!": evidence.Failed}
	kinds      = map[string]evidence.Kind{"send": evidence.Send, "recv": evidence.Recv}
)

func number(text string, otherwise int) int {
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	return otherwise
}

func (s script) job(origin evidence.Origin) *evidence.Job {
	job := &evidence.Job{Size: len(s)}
	for rank, line := range s {
		if line != "-" {
			job.Ranks = append(job.Ranks, s.record(origin, rank))
		}
	}
	return job
}

func (s script) record(origin evidence.Origin, rank int) *evidence.Rank {
	r := &evidence.Rank{Number: rank, Origin: origin, File: "rank_" + strconv.Itoa(rank), AsOfNs: int64(time.Hour)}
	groups, seqs := map[string]*evidence.Group{}, map[[2]any]int64{}
	reduction := ""
	for _, text := range strings.Fields(s[rank]) {
		if fate, ok := fates[text]; ok || text == "cut" || text == "wrapped" || text == "max" {
			r.Fate, r.Cut, r.Wrapped = max(r.Fate, fate), r.Cut || text == "cut", r.Wrapped || text == "wrapped"
			reduction = map[string]string{"max": "max"}[text]
			continue
		}
		m := word.FindStringSubmatch(text)
		name := map[bool]string{true: "a", false: m[1]}[m[1] == ""]
		if groups[name] == nil {
			groups[name] = s.group(origin, name)
			r.Groups = append(r.Groups, groups[name])
		}
		size := [][]int64{{int64(number(m[4], 8))}}
		shape := &evidence.Shape{Kind: kinds[m[2]], Op: m[2], Inputs: size, Outputs: size, Type: m[5], Peer: number(m[3], evidence.Unknown), Tag: evidence.Unknown}
		if op := operations[m[2]]; op != "" {
			shape.Op = op
		}
		switch shape.Op {
		case "all_reduce":
			if shape.Reduction, reduction = reduction, ""; shape.Reduction == "" {
				shape.Reduction = "sum"
			}
		case "all_to_all":
			shape.Outputs = [][]int64{{8}}
		}
		counter := [2]any{name, shape.Kind == evidence.Collective}
		seqs[counter]++
		r.AsOfNs += int64(time.Duration(number(m[8], 0))*time.Second + time.Microsecond)
		c := evidence.Call{
			Group: groups[name], Shape: shape, Seq: seqs[counter], IssuedNs: r.AsOfNs, Place: int32(len(r.Calls)),
			State: states[m[6]], Started: m[6] == "^", Async: m[7] != "",
		}
		if c.State == evidence.Done && origin == gloo {
			c.State = evidence.Retired
		} else if origin == callLog {
			c.State = evidence.Issued
		}
		r.Calls = append(r.Calls, c)
	}
	return r
}

func (s script) group(origin evidence.Origin, name string) *evidence.Group {
	g := &evidence.Group{Name: name, TimeoutNs: int64(time.Minute)}
	if name == "a" {
		g.Purpose = "default_pg"
	}
	for rank := 0; rank < len(s) && origin != gloo; rank++ {
		g.Members, g.Size = append(g.Members, rank), rank+1
	}
	return g
}
