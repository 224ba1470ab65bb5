package torchdump

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/tree"
)

// MaxRanks bounds the number of a rank.
const MaxRanks = 1 << 20

// A group is a process group that has entries in a dump.
type group struct {
	*evidence.Group
	id              int64 // pg_id: how many groups its process had made before it
	lastSeq         int64 // of its latest collective, or -1 before the first
	doneSeq         int64 // of the latest that is known to have completed
	first, last     int32 // the places of its entries
	firstNs, lastNs int64 // and their times
}

// A groupKey is unique in a process. A name alone is not: it is free again once its group is destroyed.
type groupKey struct {
	name string
	id   int64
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
		g := newGroup(name, doc.Bytes(doc.Get(pairs[i+1], "desc")))
		r.described[g.Name], dump.Rank.Groups = g, append(dump.Rank.Groups, g)
		if len(members) > 0 {
			g.Members, g.Size = members, len(members)
			if g.Purpose == evidence.WorldPurpose {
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

func newGroup(name, purpose []byte) *evidence.Group {
	if string(purpose) == "undefined" {
		purpose = nil
	}
	return &evidence.Group{Name: string(name), Purpose: string(purpose)}
}

// groupOf returns the group of an entry, given its name and description, and adds it if it is new.
func (r *Reader) groupOf(dump *Dump, names []tree.Value, id int64, place int32) *group {
	name := r.doc.Bytes(names[0])
	g := r.latest[string(name)]
	if g != nil && g.id == id {
		return g
	}
	key := groupKey{string(name), id}
	if g = r.groups[key]; g == nil {
		g = &group{Group: newGroup(name, r.doc.Bytes(names[1])), id: id, lastSeq: -1, first: place}
		r.groups[key], dump.groups = g, append(dump.groups, g)
	}
	r.latest[g.Name] = g
	return g
}

// listGroups joins the groups of the entries to those of pg_config. That has one group for each name:
// the latest with some description, which need not be the latest of all.
func (r *Reader) listGroups(dump *Dump) {
	slices.SortStableFunc(dump.groups, func(a, b *group) int { return cmp.Compare(a.id, b.id) })
	used := map[string]*evidence.Group{} // in place of the description
	for _, g := range slices.Backward(dump.groups) {
		d := r.described[g.Name]
		if d == nil || used[g.Name] != nil {
			continue
		}
		if used[g.Name] = g.Group; d.Purpose == g.Purpose || d.Purpose == "" {
			g.Members, g.Size = d.Members, d.Size
		}
	}
	for i, d := range dump.Rank.Groups {
		dump.Rank.Groups[i] = cmp.Or(used[d.Name], d)
	}
	for _, g := range dump.groups {
		if used[g.Name] != g.Group {
			dump.Rank.Groups = append(dump.Rank.Groups, g.Group)
		}
	}
}
