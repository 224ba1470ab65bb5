package recorder

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/transport/shm"
)

func newFlight(t testing.TB) (*Flight, uint32) {
	f, err := New("job", 1, 2)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	return f, f.Join("world", []int{0, 1})
}

func (f *Flight) make(group uint32, seq uint64) call.Mark {
	k := call.Call{Seq: seq, Signature: call.Signature{Kind: call.AllReduce, Count: seq}, Tag: int(seq)}
	f.Begin(new(Batch), group, &k, Blocking, 0)
	return k.Mark
}

func TestARecordIsACacheLine(t *testing.T) {
	if got := shm.SizeOf[Record](1); got != 64 {
		t.Errorf("it has %d bytes", got)
	}
}

func TestEveryKindHasANameForDumps(t *testing.T) {
	for kind := call.AllReduce; kind.String() != fmt.Sprintf("operation(%d)", uint8(kind)); kind++ {
		if (call.Signature{Kind: kind}).Identifier() == "" {
			t.Errorf("%v has none", kind)
		}
	}
}

func TestAPendingCallOutlastsTheRing(t *testing.T) {
	f, group := newFlight(t)
	stuck := f.make(group, 1)
	const last = 3 * Depth
	for seq := uint64(2); seq <= last; seq++ {
		f.End(f.make(group, seq), Done)
	}
	d := f.Dump()
	if first := d.Calls[0]; first.Seq != 1 || first.State != dump.Pending || len(d.Calls) != Depth || d.Dropped != last-Depth {
		t.Fatalf("%d calls and %d dropped, from %+v", len(d.Calls), d.Dropped, first)
	}
	for i, c := range d.Calls[1:] {
		if c.Seq != uint64(last-Depth+2+i) {
			t.Fatalf("call %d is number %d", i+1, c.Seq)
		}
	}
	if f.End(stuck, Done); f.Dump().Calls[0].Seq == 1 {
		t.Error("it stays once it has ended, with a gap after it")
	}
}

func TestTheEndOfADroppedCallTouchesNoOther(t *testing.T) {
	f, group := newFlight(t)
	var marks []call.Mark
	for seq := range uint64(2 * Depth) {
		marks = append(marks, f.make(group, seq+1))
	}
	held, _ := f.Records()
	for _, mark := range marks {
		if !slices.ContainsFunc(held, func(r Record) bool { return r.Mark() == mark }) {
			f.End(mark, Failed)
		}
	}
	if after, _ := f.Records(); len(held) != Depth || !slices.Equal(after, held) {
		t.Errorf("%d records have changed", len(held))
	}
}

func TestAReaderSeesOnlyWholeRecords(t *testing.T) {
	f, group := newFlight(t)
	var writers sync.WaitGroup
	var stop atomic.Bool
	defer writers.Wait()
	defer stop.Store(true)
	for range 2 {
		writers.Go(func() {
			for seq := uint64(1); !stop.Load(); seq++ {
				f.End(f.make(group, seq), Done)
			}
		})
	}
	for seen := 0; seen < 20*Depth; {
		d, err := Read(f.File())
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range d.Calls {
			if seen++; c.Count != c.Seq {
				t.Fatalf("%+v is made of two calls", c)
			}
		}
	}
}

func TestFates(t *testing.T) {
	lost, differ := &fault.PeerError{Peer: 3}, &fault.MismatchError{Odd: []int{2}}
	failAndGoOn := func(f *Flight, world uint32, waits bool) {
		part := f.Join("part", []int{1})
		mark := f.make(part, 1)
		if !waits {
			f.Await(mark, 0)
		}
		f.Fail(part, differ)
		f.End(mark, Failed)
		f.End(f.make(world, 1), Done)
	}
	for _, c := range []struct {
		want  string
		story func(f *Flight, world uint32)
	}{
		{"running  []", func(*Flight, uint32) {}},
		{"finished  []", func(f *Flight, world uint32) { f.Leave(world, dump.Closed) }},
		{"quit  []", func(f *Flight, world uint32) { f.Leave(world, dump.Aborted) }},
		{"gave_up departure [3]", func(f *Flight, world uint32) {
			f.Fail(world, lost)
			f.Leave(world, dump.Closed)
		}},
		{"gave_up mismatch [2]", func(f *Flight, world uint32) {
			part := f.Join("part", []int{1})
			f.Fail(world, lost)
			f.Fail(part, differ)
		}},
		{"running  []", func(f *Flight, world uint32) {
			f.Fail(world, lost)
			f.Join("recovered", []int{1})
			f.Leave(world, dump.Aborted)
		}},
		{"running  []", func(f *Flight, world uint32) { failAndGoOn(f, world, true) }},
		{"gave_up mismatch [2]", func(f *Flight, world uint32) { failAndGoOn(f, world, false) }}, // it has yet to learn of that
	} {
		f, world := newFlight(t)
		c.story(f, world)
		if d := f.Dump(); fmt.Sprint(d.Fate, " ", d.Cause, " ", d.Blamed) != c.want {
			t.Errorf("got %+v, want %s", d.Header, c.want)
		}
	}
}

func TestOnlyTheLatestGroupsAreRemembered(t *testing.T) {
	f, _ := newFlight(t)
	for i := range 3 * maxLeft {
		group := f.Join(fmt.Sprint(i), []int{1})
		f.End(f.make(group, 1), Done)
		f.Leave(group, dump.Closed)
	}
	d, err := Read(f.File())
	if err != nil || len(d.Groups) != 1+maxLeft || d.Groups[0].Name != "world" || len(d.Calls) != maxLeft || d.Dropped != 2*maxLeft {
		t.Errorf("%v: %d groups, %d calls and %d dropped", err, len(d.Groups), len(d.Calls), d.Dropped)
	}
}

func TestWhatIsNoFlightIsRefused(t *testing.T) {
	plain, err := os.Create(t.TempDir() + "/plain")
	if err = errors.Join(err, plain.Truncate(int64(Bytes))); err != nil {
		t.Fatal(err)
	}
	defer plain.Close() //nolint:errcheck // nothing was written
	other, _ := newFlight(t)
	other.tape.layout++
	for _, file := range []*os.File{plain, other.File()} {
		if _, err := Read(file); !errors.Is(err, ErrLayout) {
			t.Errorf("%s gives %v", file.Name(), err)
		}
	}
	scribbled, _ := newFlight(t)
	for i := 8; i < Bytes; i++ {
		scribbled.memory[i] = byte(i * 37)
	}
	if _, err := Read(scribbled.File()); err == nil {
		t.Error("memory full of noise was read")
	}
}

func TestOverlappingCallsShowASecondThread(t *testing.T) {
	f, group := newFlight(t)
	var batch Batch
	calls := make([]call.Call, 2)
	for i := range calls {
		f.Begin(&batch, group, &calls[i], Blocking, 0)
	}
	if records, _ := f.Records(); Concurrent(records) {
		t.Error("one batch counts as two threads")
	}
	f.make(group, 3)
	if records, _ := f.Records(); !Concurrent(records) {
		t.Error("a call during another does not")
	}
}

func TestRecordingDoesNotAllocate(t *testing.T) {
	f, group := newFlight(t)
	if n := testing.AllocsPerRun(100, func() { f.End(f.make(group, 1), Done) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// BenchmarkRecord times all that a call spends on its rank's flight. A long one reads the clock twice.
func BenchmarkRecord(b *testing.B) {
	for _, c := range []struct {
		name  string
		count uint64
	}{{"brief", 2}, {"long", 1 << 20}} {
		b.Run(c.name, func(b *testing.B) {
			f, group := newFlight(b)
			k := call.Call{Signature: call.Signature{Kind: call.AllReduce, Count: c.count}}
			for range b.N {
				f.Begin(new(Batch), group, &k, Blocking, 0)
				f.End(k.Mark, Done)
			}
		})
	}
}
