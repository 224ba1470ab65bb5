package torchdump

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/tree"
)

// MaxRanks bounds the number of a rank.
const MaxRanks = 1 << 20

// A group is a process group while a dump is read.
type group struct {
	*evidence.Group
	lastSeq int64 // of its latest collective, or -1 before its first entry
}

func (r *Reader) readGroups(dump *Dump, config tree.Value) error {
	doc := &r.doc
	pairs := doc.Pairs(config)
	for i := 0; i < len(pairs) && !doc.Open(pairs[i+1]); i += 2 {
		name := doc.Bytes(pairs[i])
		members, ok := r.readMembers(doc.Get(pairs[i+1], "ranks"))
		if !ok {
			return fmt.Errorf("pg_config: the ranks of group %.40q are not a list of numbers from 0 to %d", name, MaxRanks-1)
		}
		// gloo files every group under the empty name, so what is left there gives the size of any one of them.
		if len(name) == 0 {
			dump.Rank.Origin, dump.AtLeast = evidence.GlooDump, len(members)
			continue
		}
		g := r.group(dump.Rank, name, doc.Bytes(doc.Get(pairs[i+1], "desc")))
		if len(members) > 0 {
			g.Members, g.Size = members, len(members)
			if g.Purpose == "default_pg" {
				dump.World = slices.Max(members) + 1
			}
		}
	}
	return nil
}

// readMembers takes a list, or more usually a string such as "[0, 2]".
func (r *Reader) readMembers(v tree.Value) (members []int, ok bool) {
	text := r.doc.Bytes(v)
	if members, ok := r.members[string(text)]; ok {
		return members, true
	}
	if len(text) > 0 && json.Unmarshal(text, &members) != nil {
		return nil, false
	}
	for _, item := range r.doc.List(v) {
		rank, ok := r.integer(item)
		if !ok {
			return nil, false
		}
		members = append(members, int(rank))
	}
	if slices.ContainsFunc(members, func(rank int) bool { return rank < 0 || rank >= MaxRanks }) {
		return nil, false
	}
	if len(text) > 0 {
		r.members[string(text)] = members
	}
	return members, true
}

// group returns the rank's group of a name, and adds it if it is new.
func (r *Reader) group(rank *evidence.Rank, name, purpose []byte) *group {
	g := r.groups[string(name)]
	if g == nil {
		g = &group{Group: &evidence.Group{Name: string(name), Purpose: string(purpose)}, lastSeq: -1}
		if g.Purpose == "undefined" {
			g.Purpose = ""
		}
		r.groups[g.Name] = g
		rank.Groups = append(rank.Groups, g.Group)
	}
	return g
}
