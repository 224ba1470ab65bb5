// Package torchdump reads the dumps of PyTorch's flight recorder, as pickles or JSON, from NCCL or gloo.
package torchdump

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/pickle"
	"github.com/tutti/tutti/internal/doctor/tree"
)

// telltales are keys of which a dump has one near its start, in whatever order it was saved.
var telltales = []string{"pg_config", "pg_status", "profiling_name", "comm_lib_version", "nccl_version", "nccl_comm_state"}

// Recognize reports whether head begins a dump.
func Recognize(head []byte) bool {
	quote := ""
	if bytes.HasPrefix(bytes.TrimSpace(head), []byte("{")) {
		quote = `"`
	} else if !pickle.Recognize(head) {
		return false
	}
	return slices.ContainsFunc(telltales, func(key string) bool { return bytes.Contains(head, []byte(quote+key+quote)) })
}

// A Dump is one process's record.
type Dump struct {
	Rank    *evidence.Rank // its Number is Unknown, since a dump does not hold it
	World   int            // the number of ranks, or 0 if the dump does not tell
	AtLeast int            // a number of ranks that the job is known to reach

	groups   []*group        // those that have entries, by id
	enqueued map[int64]int64 // the last call of each group that the process ever used, by id
}

// A Reader reads dumps one after another. It reuses its memory, and what it returns shares the
// shapes, stacks and lists of members that repeat. The zero value is ready.
type Reader struct {
	data   bytes.Buffer
	pickle pickle.Parser
	json   tree.JSON
	doc    tree.Tree

	key      []byte
	shapes   map[string]*evidence.Shape
	sites    map[string]*evidence.Site
	members  map[string][]int
	frameIDs map[string]uint32 // from 1
	frames   []evidence.Frame

	// These hold for one dump.
	described  map[string]*evidence.Group // by pg_config
	groups     map[groupKey]*group
	latest     map[string]*group // of the last entry with each name
	keys       [32]knownKey
	frameCache []uint32 // the id of each dictionary that has served as a frame
}

// Read reads a dump. From one that is cut or damaged it returns what can be trusted, if anything,
// together with the error.
func (r *Reader) Read(input io.Reader) (*Dump, error) {
	r.data.Reset()
	_, readErr := r.data.ReadFrom(io.LimitReader(input, tree.MaxBytes+1))
	if readErr != nil && !errors.Is(readErr, io.ErrUnexpectedEOF) {
		return nil, readErr
	}
	var err error
	if data := r.data.Bytes(); pickle.Recognize(data) {
		err = r.pickle.Parse(&r.doc, data)
	} else {
		err = r.json.Parse(&r.doc, data)
	}
	cut := errors.Is(err, tree.ErrCut)
	if err != nil && !cut {
		return nil, err
	}
	dump, err := r.convert(cut)
	if err == nil && cut {
		err = tree.ErrCut
	}
	return dump, err
}

func (r *Reader) convert(cut bool) (*Dump, error) {
	doc := &r.doc
	entries, config := doc.Get(doc.Root, "entries"), doc.Get(doc.Root, "pg_config")
	if !cut && entries.Kind() != tree.List && (entries.Kind() != tree.Null || config.Kind() != tree.Dict) {
		return nil, errors.New("it is not a flight-recorder dump: it has no list of entries")
	}
	if version := doc.Bytes(doc.Get(doc.Root, "version")); len(version) > 0 && !bytes.HasPrefix(version, []byte("2.")) {
		return nil, fmt.Errorf("its format is %.20q, and only 2.x is known, which PyTorch writes from 2.4 on", version)
	}
	if r.shapes == nil {
		r.shapes, r.sites, r.members = map[string]*evidence.Shape{}, map[string]*evidence.Site{}, map[string][]int{}
		r.frameIDs, r.described = map[string]uint32{}, map[string]*evidence.Group{}
		r.groups, r.latest = map[groupKey]*group{}, map[string]*group{}
	}
	clear(r.described)
	clear(r.groups)
	clear(r.latest)
	clear(r.keys[:])
	r.frameCache = slices.Grow(r.frameCache[:0], doc.Containers())[:doc.Containers()]
	clear(r.frameCache)

	dump := &Dump{Rank: &evidence.Rank{Number: evidence.Unknown, Origin: evidence.NCCLDump}}
	if err := r.readGroups(dump, config); err != nil {
		return nil, err
	}
	// The entries are known to be whole if something follows them.
	top := doc.Pairs(doc.Root)
	dump.Rank.Cut = cut && (entries.Kind() != tree.List || entries == top[len(top)-1])
	err := r.readEntries(dump, doc.List(entries))
	r.listGroups(dump)
	if enqueuedAny := r.readCounters(dump); len(dump.Rank.Calls) == 0 && !dump.Rank.Cut {
		dump.Rank.Wrapped = enqueuedAny // the entries were left out
	}
	return dump, err
}

// readCounters reads pg_status, and reports whether it shows any call.
func (r *Reader) readCounters(dump *Dump) bool {
	statuses := r.doc.Pairs(r.doc.Get(r.doc.Root, "pg_status"))
	dump.enqueued = map[int64]int64{}
	for i := 1; i < len(statuses); i += 2 {
		if last, _ := r.integer(r.doc.Get(statuses[i], "last_enqueued_collective")); last > 0 {
			id, _ := r.integer(statuses[i-1])
			dump.enqueued[id] = last
		}
	}
	return len(dump.enqueued) > 0
}

// integer also takes digits in a string, as JSON dumps have for some fields.
func (r *Reader) integer(v tree.Value) (n int64, ok bool) {
	if v.Kind() != tree.String {
		return r.doc.Int(v)
	}
	n, err := strconv.ParseInt(string(r.doc.Bytes(v)), 10, 64)
	return n, err == nil
}
