package torchdump

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/tree"
)

const maxEntries = 1 << 20

// The fields of an entry that matter.
const (
	otherField = iota
	recordField
	groupField
	groupIDField
	nameField
	framesField
	collectiveSeqField
	transferSeqField
	transferField
	inputsField
	outputsField
	inTypesField
	outTypesField
	stateField
	retiredField
	createdField
	completedField
	timeoutField
	fieldCount
)

var fieldOf = map[string]uint8{
	"record_id": recordField, "process_group": groupField, "pg_id": groupIDField, "profiling_name": nameField, "frames": framesField,
	"collective_seq_id": collectiveSeqField, "p2p_seq_id": transferSeqField, "is_p2p": transferField,
	"input_sizes": inputsField, "output_sizes": outputsField, "input_dtypes": inTypesField, "output_dtypes": outTypesField,
	"state": stateField, "retired": retiredField, "time_created_ns": createdField, "time_discovered_completed_ns": completedField,
	"timeout_ms": timeoutField,
}

// An entry holds each field, or null.
type entry [fieldCount]tree.Value

// A knownKey spares a look-up, since entries have the same keys in the same places.
type knownKey struct {
	key   tree.Value
	field uint8
}

func (r *Reader) fields(v tree.Value) (e entry) {
	pairs := r.doc.Pairs(v)
	for i := 0; i+1 < len(pairs); i += 2 {
		known := &r.keys[i/2%len(r.keys)]
		if known.key != pairs[i] {
			*known = knownKey{pairs[i], fieldOf[string(r.doc.Bytes(pairs[i]))]}
		}
		e[known.field] = pairs[i+1]
	}
	return e
}

// readEntries keeps the calls before the first entry that is damaged.
func (r *Reader) readEntries(dump *Dump, entries []tree.Value) error {
	rank := dump.Rank
	if len(entries) > maxEntries {
		rank.Cut = true
		return fmt.Errorf("it has more entries than the limit of %d", maxEntries)
	}
	rank.Calls = make([]evidence.Call, 0, min(len(entries), 1<<16))
	for i, v := range entries {
		unfinished := rank.Cut && i == len(entries)-1
		if unfinished && r.doc.Open(v) {
			break
		}
		e := r.fields(v)
		if i == 0 {
			record, _ := r.integer(e[recordField])
			rank.Wrapped = record > 0
		}
		if name := r.doc.Bytes(e[nameField]); bytes.HasPrefix(name, []byte("gloo:")) {
			rank.Origin = evidence.GlooDump
		} else if len(name) > 0 && i == 0 {
			rank.Origin = evidence.NCCLDump
		}
		if err := r.addCall(dump, &e, int32(i)); err != nil && !unfinished {
			rank.Cut = true
			return fmt.Errorf("entry %d: %w", i, err)
		}
	}
	return nil
}

func (r *Reader) addCall(dump *Dump, e *entry, place int32) error {
	rank := dump.Rank
	shape, err := r.shape(e)
	if err != nil {
		return err
	}
	names := r.doc.List(e[groupField])
	if len(names) != 2 || names[0].Kind() != tree.String {
		return errors.New("process_group is not a name and a description")
	}
	seqField, seqValue := "collective_seq_id", e[collectiveSeqField]
	if shape.Kind != evidence.Collective {
		seqField, seqValue = "p2p_seq_id", e[transferSeqField]
	}
	seq, ok := r.integer(seqValue)
	if !ok || seq < 0 {
		return errors.New(seqField + " is not a sequence number")
	}
	state, err := r.state(e)
	if err != nil {
		return err
	}
	id, _ := r.integer(e[groupIDField])
	g := r.groupOf(dump, names, id, place)
	call := evidence.Call{Group: g.Group, Shape: shape, Site: r.site(e[framesField]), Seq: seq, Place: place, State: state}
	call.Started = string(r.doc.Bytes(e[stateField])) == "started"
	if ms, _ := r.integer(e[timeoutField]); 0 < ms && ms < math.MaxInt64/int64(time.Millisecond) {
		g.TimeoutNs = ms * int64(time.Millisecond) // the latest, since a job may shorten it once it has started
	}
	call.IssuedNs, _ = r.integer(e[createdField])
	call.EndedNs, _ = r.integer(e[completedField])
	g.last, g.firstNs, g.lastNs = place, cmp.Or(g.firstNs, call.IssuedNs), call.IssuedNs

	// A batch of collectives counts as one. Its first part stands for it.
	last := len(rank.Calls) - 1
	inBatch := shape.Kind == evidence.Collective && seq == g.lastSeq && last >= 0 && rank.Calls[last].Group == g.Group
	if shape.Op == batchEnd {
		transfer, _ := r.integer(e[transferField])
		if endBatch(rank.Calls, &call) || transfer != 0 || seq <= g.lastSeq || g.lastSeq < 0 && rank.Wrapped {
			return nil
		}
	} else if inBatch && rank.Calls[last].Shape.Kind == evidence.Collective && rank.Origin == evidence.NCCLDump {
		return nil
	}
	if shape.Kind == evidence.Collective {
		if g.lastSeq = seq; call.State == evidence.Done {
			g.doneSeq = seq
		}
	}
	rank.Calls = append(rank.Calls, call)
	return nil
}

// endBatch handles the entry that follows a coalesced batch. PyTorch updates its state, and never
// those of the parts. It reports whether there were any parts.
func endBatch(calls []evidence.Call, end *evidence.Call) (found bool) {
	for i := len(calls) - 1; i >= 0; i-- {
		part, last := &calls[i], &calls[len(calls)-1]
		transfer := part.Shape.Kind != evidence.Collective
		if part.Group != end.Group || part.Async || part.Seq != last.Seq || !transfer && (found || part.Seq != end.Seq) {
			break
		}
		part.State, part.Started, part.EndedNs = end.State, end.Started, end.EndedNs
		part.Async, found = transfer, true
	}
	return found
}

func (r *Reader) state(e *entry) (evidence.State, error) {
	switch state := r.doc.Bytes(e[stateField]); string(state) {
	case "completed":
		return evidence.Done, nil
	case "scheduled", "started":
	default:
		return 0, fmt.Errorf("the state %.20q is not scheduled, started or completed", state)
	}
	retired, ok := r.doc.Int(e[retiredField])
	switch {
	case !ok:
		return 0, errors.New("retired is not true or false")
	case retired != 0:
		return evidence.Retired, nil
	}
	return evidence.Pending, nil
}
