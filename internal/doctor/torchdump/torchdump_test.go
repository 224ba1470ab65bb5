package torchdump_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/doctor/dumptest"
	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/torchdump"
	"github.com/tutti/tutti/internal/doctor/tree"
)

func read(data []byte) (*torchdump.Dump, error) {
	return new(torchdump.Reader).Read(bytes.NewReader(data))
}

func mustRead(t *testing.T, data []byte) *torchdump.Dump {
	t.Helper()
	dump, err := read(data)
	if err != nil || !torchdump.Recognize(data) {
		t.Fatalf("recognised: %v; %v", torchdump.Recognize(data), err)
	}
	return dump
}

func TestEveryFormReadsAlike(t *testing.T) {
	dump := dumptest.Dump(2, dumptest.AllReduces(3)...)
	var pretty bytes.Buffer
	if err := json.Indent(&pretty, dumptest.JSON(dump), "", "\t"); err != nil {
		t.Fatal(err)
	}
	forms := map[string][]byte{
		"pickle": dumptest.Pickle(dump), "JSON": dumptest.JSON(dump),
		"pretty JSON":    bytes.ReplaceAll(append([]byte("\n"), pretty.Bytes()...), []byte("\n"), []byte("\r\n")),
		"listed members": dumptest.Pickle(dump.With("pg_config", dumptest.Dict{"0", dumptest.Dict{"desc", "default_pg", "ranks", []any{0, 1}}})),
	}
	for _, name := range []string{"protocol2.pickle", "protocol5.pickle"} { // the same calls, by Python's pickle.dumps
		data, err := os.ReadFile("testdata/" + name)
		if err != nil {
			t.Fatal(err)
		}
		forms[name] = data
	}
	group := &evidence.Group{Name: "0", Purpose: "default_pg", Members: []int{0, 1}, Size: 2, TimeoutNs: 600e9}
	want := evidence.Call{
		Group: group, Seq: 3, Place: 2, State: evidence.Done, IssuedNs: 1800000000002000001, EndedNs: 1800000000002500001,
		Shape: &evidence.Shape{Op: "all_reduce", Inputs: [][]int64{{256}}, Outputs: [][]int64{{256}}, Type: "float32", Peer: evidence.Unknown, Tag: evidence.Unknown},
		Site: &evidence.Site{Frames: []evidence.Frame{
			{Function: "all_reduce", File: "/venv/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py", Line: 2900},
			{Function: "step", File: "/app/train.py", Line: 42},
		}},
	}
	for name, data := range forms {
		got := mustRead(t, data)
		rank := got.Rank
		if got.World != 2 || rank.Origin != evidence.NCCLDump || rank.Cut || rank.Wrapped || len(rank.Calls) != 3 || !reflect.DeepEqual(rank.Calls[2], want) {
			t.Errorf("%s: %+v", name, rank)
		} else if rank.Calls[0].Shape != rank.Calls[2].Shape || rank.Groups[0] != rank.Calls[0].Group {
			t.Errorf("%s: what repeats is not shared", name)
		}
	}
}

func TestOperations(t *testing.T) {
	for name, want := range map[string]string{
		"nccl:all_reduce_barrier":   "0 barrier [] []  -1 false",
		"nccl:_all_gather_base":     "0 all_gather [[2 3]] [[12]] bfloat16 -1 false",
		"nccl:_reduce_scatter_base": "0 reduce_scatter [[2 3]] [[12]] bfloat16 -1 false",
		"gloo:all_to_all":           "0 all_to_all [[2 3]] [[12]] bfloat16 -1 true",
		"nccl:gather":               "0 gather [[2 3]] [] bfloat16 -1 false",
		"nccl:scatter":              "0 scatter [] [[12]] int64 -1 false",
		"nccl:send 0->13":           "1 send [[2 3]] [] bfloat16 13 false",
		"nccl:recv 1<-7":            "2 recv [] [[12]] int64 7 false",
		"":                          "0  [[2 3]] [[12]] bfloat16 -1 false",
		"xccl:novel":                "0 novel [[2 3]] [[12]] bfloat16 -1 false",
	} {
		entry := dumptest.Entry(0, name).With("input_sizes", []any{[]any{2, 3}}, "input_dtypes", []any{"BFloat16"},
			"output_sizes", []any{[]any{12}}, "output_dtypes", []any{"Long"})
		s := mustRead(t, dumptest.Pickle(dumptest.Dump(2, entry))).Rank.Calls[0].Shape
		if got := fmt.Sprintf("%d %s %v %v %s %d %v", s.Kind, s.Op, s.Inputs, s.Outputs, s.Type, s.Peer, s.Uneven); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestGloo(t *testing.T) {
	entry := dumptest.Pending(dumptest.Entry(7, "gloo:all_reduce"))
	dump := mustRead(t, dumptest.JSON(dumptest.Dump(0, entry.With("retired", true), entry.With("collective_seq_id", 9)).
		With("pg_config", dumptest.Dict{"", dumptest.Dict{"desc", "", "ranks", "[0, 1, 2]"}})))
	if rank := dump.Rank; dump.World != 0 || dump.AtLeast != 3 || rank.Origin != evidence.GlooDump || !rank.Wrapped || len(rank.Groups) != 1 || rank.Groups[0].Members != nil ||
		rank.Calls[0].State != evidence.Retired || rank.Calls[1].State != evidence.Pending {
		t.Errorf("%d ranks, %+v", dump.World, rank)
	}
}

func TestABatchHasTheStateOfItsLastEntry(t *testing.T) {
	part := func(name string, collective, transfer int) dumptest.Dict {
		return dumptest.Pending(dumptest.Entry(0, "nccl:"+name)).With("collective_seq_id", collective, "p2p_seq_id", transfer)
	}
	end := func(collective, transfer int) dumptest.Dict {
		return part("coalesced", collective, transfer).With("state", "completed")
	}
	var got []string
	for _, call := range mustRead(t, dumptest.Pickle(dumptest.Dump(2,
		part("send 0->1", 0, 1), // alone, and still pending
		part("send 0->1", 0, 2), part("recv 0<-1", 0, 2), end(0, 2).With("is_p2p", true),
		part("_broadcast_oop", 1, 2), part("_broadcast_oop", 1, 2), end(1, 2),
		end(2, 2), // its parts were not recorded
		part("recv 0<-1", 2, 3), part("coalesced", 2, 3).With("state", "started"),
	))).Rank.Calls {
		got = append(got, fmt.Sprint(call.Shape.Op, " ", call.Seq, call.State == evidence.Done, call.Async)+map[bool]string{true: " started"}[call.Started])
	}
	want := []string{"send 1 false false", "send 2 true true", "recv 2 true true", "broadcast 1 true false", "coalesced 2 true false", "recv 3 false true started"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestACutDumpYieldsItsWholeEntries(t *testing.T) {
	dump := dumptest.Dump(2, dumptest.AllReduces(3)...)
	resaved, err := os.ReadFile("testdata/protocol5.pickle")
	if err != nil {
		t.Fatal(err)
	}
	for _, data := range [][]byte{dumptest.Pickle(dump), dumptest.JSON(dump), resaved} {
		whole, most := mustRead(t, data).Rank.Calls, 0
		for length := 2; length < len(data); length++ {
			got, err := read(data[:length])
			if !errors.Is(err, tree.ErrCut) || got == nil {
				t.Fatalf("%q: %v", data[:length], err)
			}
			calls := got.Rank.Calls
			if len(calls) < most || len(calls) < len(whole) && !got.Rank.Cut {
				t.Fatalf("%d of %d bytes give %d calls after %d; cut: %v", length, len(data), len(calls), most, got.Rank.Cut)
			}
			most = len(calls)
			for i, call := range calls {
				if call.Group = whole[i].Group; !reflect.DeepEqual(call, whole[i]) { // the members may be lost
					t.Fatalf("%d of %d bytes give %+v", length, len(data), call)
				}
			}
		}
		if most != len(whole) {
			t.Errorf("all but the last byte give %d calls", most)
		}
	}
}

func TestADamagedEntryEndsTheRecord(t *testing.T) {
	for field, value := range map[string]any{
		"process_group": "0", "collective_seq_id": -1, "profiling_name": "<b>nccl:all_reduce</b>", "state": "lost", "input_sizes": []any{[]any{"x"}}, "retired": nil,
	} {
		entries := dumptest.AllReduces(3)
		entries[1] = dumptest.Pending(dumptest.Entry(1, "nccl:all_reduce")).With(field, value)
		got, err := read(dumptest.JSON(dumptest.Dump(2, entries...)))
		if err == nil || !strings.Contains(err.Error(), "entry 1: ") || !strings.Contains(err.Error(), field) || len(got.Rank.Calls) != 1 || !got.Rank.Cut {
			t.Errorf("%s: %v", field, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	members := func(ranks string) dumptest.Dict {
		return dumptest.Dump(2).With("pg_config", dumptest.Dict{"0", dumptest.Dict{"ranks", ranks}})
	}
	for _, c := range []struct {
		dump any
		want string
	}{
		{dumptest.Dump(2).With("version", "3.0"), `its format is "3.0"`},
		{dumptest.Dump(2).With("entries", 5), "no list of entries"},
		{[]any{"pg_config"}, "no list of entries"},
		{members("[0, 99999999999]"), `the ranks of group "0"`},
		{members("0-3"), `the ranks of group "0"`},
	} {
		if _, err := read(dumptest.Pickle(c.dump)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestEntriesThatWereLeftOutAreNotCallsNeverMade(t *testing.T) {
	for last, want := range map[string]bool{"-1": false, "12": true} {
		dump := dumptest.Dump(2).With("entries", nil, "pg_status", dumptest.Dict{"0", dumptest.Dict{"last_enqueued_collective", last}})
		if rank := mustRead(t, dumptest.JSON(dump)).Rank; rank.Wrapped != want {
			t.Errorf("after call %s: %+v", last, rank)
		}
	}
}

func FuzzRead(f *testing.F) {
	dump := dumptest.Dump(2, dumptest.Entry(0, "nccl:send 0->1"), dumptest.Entry(1, "nccl:coalesced"))
	f.Add(dumptest.Pickle(dump))
	f.Add(dumptest.JSON(dump))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := read(data)
		if got == nil {
			if err == nil {
				t.Fatal("neither a dump nor an error")
			}
			return
		}
		for _, call := range got.Rank.Calls {
			if call.Shape == nil || call.Seq < 0 || !slices.Contains(got.Rank.Groups, call.Group) {
				t.Fatalf("%+v", call)
			}
		}
	})
}

func BenchmarkRead(b *testing.B) {
	dump := dumptest.Dump(1024, dumptest.AllReduces(2000)...)
	for name, data := range map[string][]byte{"pickle": dumptest.Pickle(dump), "json": dumptest.JSON(dump)} {
		b.Run(name, func(b *testing.B) {
			var reader torchdump.Reader
			b.SetBytes(int64(len(data)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := reader.Read(bytes.NewReader(data)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
