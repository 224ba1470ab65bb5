package recorder

import (
	"testing"

	"github.com/tutti/tutti/internal/call"
)

func TestALogKeepsTheLatestCollectivesApartFromTransfers(t *testing.T) {
	log := new(Log)
	if _, ok := log.LastCollective(); ok {
		t.Error("an empty log has a last collective")
	}
	const first, last = 1<<32 - Depth, 1<<32 + 5
	entry := func(kind call.Kind, seq uint64) Entry {
		return Entry{ID: call.ID{Comm: 9, Generation: 2, Seq: seq}, Signature: call.Signature{Kind: kind, Count: seq}}
	}
	for seq := uint64(first); seq <= last; seq++ {
		log.Record(new(entry(call.Gather, seq)))
		log.Record(new(entry(call.Send, seq+1)))
	}
	for seq := uint64(first); seq <= last+1; seq++ {
		got, ok := log.Collective(seq)
		if kept := seq > last-Depth && seq <= last; ok != kept || (ok && got != entry(call.Gather, seq)) {
			t.Fatalf("collective %d is %+v, %v", seq, got, ok)
		}
	}
	if got, _ := log.LastCollective(); got.ID.Seq != last {
		t.Errorf("the last collective is %+v", got)
	}
}
