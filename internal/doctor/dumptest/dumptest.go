// Package dumptest writes dumps as PyTorch's flight recorder does, for tests of their readers.
package dumptest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// A Dict keeps its order, as Python's do. It holds keys and values in turn.
type Dict []any

// With returns a copy in which each of the keys has a new value.
func (d Dict) With(pairs ...any) Dict {
	d = slices.Clone(d)
	for i := 0; i < len(pairs); i += 2 {
		at := 0
		for at < len(d) && d[at] != pairs[i] {
			at += 2
		}
		d = slices.Replace(d, at, min(at+2, len(d)), pairs[i], pairs[i+1])
	}
	return d
}

// MarshalJSON sorts the keys, as PyTorch does.
func (d Dict) MarshalJSON() ([]byte, error) {
	fields := map[string]any{}
	for i := 0; i < len(d); i += 2 {
		fields[d[i].(string)] = d[i+1]
	}
	return json.Marshal(fields)
}

// StartNs is when the first entry was made. It is odd and above 2^53, so a double cannot hold it.
const StartNs = 1_800_000_000_000_000_001

// Entry returns the record'th entry of a dump: a completed collective on 256 floats in the default group.
func Entry(record int, name string) Dict {
	created := StartNs + record*1_000_000
	return Dict{
		"frames", []any{
			Dict{"name", "all_reduce", "filename", "/venv/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py", "line", 2900},
			Dict{"name", "step", "filename", "/app/train.py", "line", 40 + record%3},
		},
		"record_id", record, "pg_id", 0, "process_group", []any{"0", "default_pg"}, "thread_name", "python", "thread_id", "1400",
		"collective_seq_id", record + 1, "p2p_seq_id", 0, "op_id", record + 1, "profiling_name", name, "time_created_ns", created,
		"input_sizes", []any{[]any{256}}, "input_dtypes", []any{"Float"}, "output_sizes", []any{[]any{256}}, "output_dtypes", []any{"Float"},
		"state", "completed", "time_discovered_started_ns", nil, "time_discovered_completed_ns", created + 500_000,
		"retired", true, "timeout_ms", 600_000, "is_p2p", false,
	}
}

// Pending returns an entry as it is before it has ended.
func Pending(entry Dict) Dict {
	return entry.With("state", "scheduled", "retired", false, "time_discovered_completed_ns", nil)
}

// AllReduces returns count completed entries.
func AllReduces(count int) (entries []any) {
	for record := range count {
		entries = append(entries, Entry(record, "nccl:all_reduce"))
	}
	return entries
}

// Dump returns the dump of a rank in a job of world ranks.
func Dump(world int, entries ...any) Dict {
	ranks := make([]string, world)
	for rank := range ranks {
		ranks[rank] = fmt.Sprint(rank)
	}
	return Dict{
		"version", "2.10", "pg_config", Dict{"0", Dict{"name", "0", "desc", "default_pg", "ranks", "[" + strings.Join(ranks, ", ") + "]"}},
		"comm_lib_version", "2.28.9", "pg_status", Dict{}, "entries", append([]any{}, entries...),
	}
}

// JSON encodes a value.
func JSON(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// Pickle encodes a value in protocol 2, with each string stored once.
func Pickle(value any) []byte {
	return append(appendValue([]byte("\x80\x02"), value, map[string]uint32{}), '.')
}

func appendValue(out []byte, value any, memo map[string]uint32) []byte {
	items := func(begin string, values []any, end byte) []byte {
		out = append(out, begin...)
		for _, item := range values {
			out = appendValue(out, item, memo)
		}
		return append(out, end)
	}
	switch v := value.(type) {
	case nil:
		return append(out, 'N')
	case bool:
		return append(out, map[bool]byte{true: 0x88, false: 0x89}[v])
	case int:
		return binary.LittleEndian.AppendUint64(append(out, 0x8a, 8), uint64(v))
	case string:
		if index, ok := memo[v]; ok {
			return binary.LittleEndian.AppendUint32(append(out, 'j'), index)
		}
		memo[v] = uint32(len(memo))
		out = append(binary.LittleEndian.AppendUint32(append(out, 'X'), uint32(len(v))), v...)
		return binary.LittleEndian.AppendUint32(append(out, 'r'), memo[v])
	case []any:
		return items("](", v, 'e')
	case Dict:
		return items("}(", v, 'u')
	}
	panic(fmt.Sprintf("cannot pickle a %T", value))
}
