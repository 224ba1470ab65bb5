package recorder

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dump"
)

// ErrLayout is the error for a flight that another version of Tutti has written.
var ErrLayout = errors.New("its flight recorder is of another version of Tutti; use that version's tutti command")

// Dump returns what the flight holds now.
func (f *Flight) Dump() *dump.Dump {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.tape.dump(func() cover { return cover{f.cover.Header, slices.Clone(f.cover.Groups)} })
}

// snapshot reads a tape that another process may be writing, or may have scribbled on as it crashed.
func (t *tape) snapshot() (d *dump.Dump, err error) {
	if atomic.LoadUint64(&t.layout) != layout {
		return nil, ErrLayout
	}
	d = t.dump(func() (c cover) {
		var text []byte
		for try, settled := 0, false; !settled && try < 100; try++ {
			edition := t.edition.Load()
			current := &t.covers[edition%2]
			text = slices.Clone(current.text[:min(current.length, uint64(len(current.text)))])
			settled = t.edition.Load() == edition
		}
		err = json.Unmarshal(text, &c)
		return c
	})
	if err != nil {
		return nil, fmt.Errorf("its flight recorder is damaged: %w", err)
	}
	return d, nil
}

// dump reads the cover after the calls, so that it names all their groups.
func (t *tape) dump(readCover func() cover) *dump.Dump {
	skipped := t.ring.skipped.Load()
	records, head := t.ring.read()
	c, taken := readCover(), takeFix(t.counted != 0)
	d := &dump.Dump{Header: c.Header, Calls: make([]dump.Call, 0, len(records))}
	markOvercome(c.Groups, records)
	names := map[uint32]string{}
	for _, g := range c.Groups {
		d.Groups, names[g.Index] = append(d.Groups, g.Group), g.Name
	}
	for i := range records {
		if r := &records[i]; names[r.Group] != "" {
			d.Calls = append(d.Calls, r.describe(names[r.Group], t.start, taken))
		}
	}
	d.TakenNs = taken.unixNs
	d.Fate, d.Failure = fateOf(c.Groups)
	// The latest numbers may be claimed and not yet written, which is no loss.
	if len(d.Calls) < len(records) || head > Depth {
		d.Dropped = max(head-skipped, uint64(len(d.Calls))) - uint64(len(d.Calls))
	}
	return d
}

// markOvercome finds the failed and aborted groups that no longer matter: since then the rank has made
// another, or has taken the error from a call that it waited for and finished a later collective.
func markOvercome(groups []coverGroup, records []Record) {
	var newest uint32
	for _, g := range groups {
		newest = max(newest, g.Index)
	}
	var wentOn Ticks
	for i := range records {
		if r := &records[i]; r.State() == Done && !r.Signature.Kind.IsTransfer() {
			wentOn = max(wentOn, r.Issued)
		}
	}
	for i := range groups {
		g := &groups[i]
		caught := func(r Record) bool {
			return r.Group == g.Index && r.State() == Failed && r.Waiter != 0 && r.Ended < wentOn
		}
		g.Overcome = (g.Error != "" || g.State == dump.Aborted) && (g.Ended < newest || slices.ContainsFunc(records, caught))
	}
}

// fateOf says what the rank's communicators show of it.
func fateOf(groups []coverGroup) (fate string, failure dump.Failure) {
	open, aborted := false, false
	for _, g := range groups {
		if g.Overcome {
			continue
		}
		open, aborted = open || g.State == dump.Open, aborted || g.State == dump.Aborted
		if failure.Error == "" || (failure.Cause == dump.Departure && g.Cause != "") {
			failure = g.Failure // a departure is most often only a consequence
		}
	}
	switch {
	case failure.Error != "":
		return dump.GaveUp, failure
	case open:
		return dump.Running, failure
	case aborted:
		return dump.Quit, failure
	}
	return dump.Finished, failure
}

// The names that dumps use for good, whatever becomes of the values.
var stateNames = map[State]string{
	Pending: dump.Pending, Done: dump.Done, Failed: dump.Failed, Refused: dump.Refused, Withdrawn: dump.Withdrawn, Captured: dump.Captured,
}

func (r *Record) describe(group string, start, taken fix) dump.Call {
	s, state := r.Signature, r.State()
	c := dump.Call{
		Group: group, Seq: r.Seq, Op: s.Identifier(), Count: s.Count, Memory: "host", State: stateNames[state],
		Blocking: r.Waiter != 0, Started: r.Manner()&Blocking == 0, IssuedNs: unixNs(r.Issued, start, taken),
	}
	if state != Pending {
		c.EndedNs = unixNs(r.Ended, start, taken)
	}
	if s.Memory != call.Host {
		c.Memory = "gpu"
	}
	if r.Manner()&OnStream != 0 {
		c.Stream = fmt.Sprintf("%#x", r.Stream)
	}
	if state == Refused { // whose signature may be half made
		c.Op, c.Count = call.Signature{Kind: s.Kind}.Identifier(), 0
		return c
	}
	if s.Kind != call.Barrier && s.Kind != call.Custom {
		c.Type = s.Type.String()
	} else {
		c.Count = 0
	}
	if s.Kind.Reduces() {
		c.Reduction = s.Op.String()
	}
	if s.Kind.IsTransfer() {
		c.Tag = int(r.Tag)
	}
	if (s.Kind.IsTransfer() || s.Kind.Rooted()) && s.Root != call.AnyRank {
		c.Peer = new(int(s.Root))
	}
	return c
}
