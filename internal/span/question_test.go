package span

import (
	"testing"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/roster"
)

// The root package's tests cover results and failures. These cover what no healthy peer sends.

var refusal = roster.Testimony{
	Entry:  recorder.Entry{ID: call.ID{Seq: 7}, Signature: call.Signature{Kind: call.Reduce, Root: 1, Count: 3}, Refused: true},
	Reason: "the buffer is short",
}

func TestATestimonySurvivesTheWire(t *testing.T) {
	if got, ok := decodeTestimony(encodeTestimony(refusal, true), 2); !ok || got != refusal {
		t.Errorf("got %+v", got)
	}
	if _, ok := decodeTestimony(encodeTestimony(refusal, true), 1); ok {
		t.Error("a root outside the communicator passed")
	}
}

func FuzzMessagesOfPeers(f *testing.F) {
	f.Add(encodeTestimony(refusal, true))
	f.Add(question{Number: 1}.encode())
	f.Add(question{Topic: aboutTransfer, Kind: call.Send, Peer: -5}.encode())
	f.Add([]byte(`{"Gate": "[::1]:80", "Network": "AAAA"}`))
	r := roster.New(make([]byte, roster.Bytes(2, 1)), roster.Config{Global: []int{0, 1}, Local: []int{0}})
	r.Record(&call.Call{Seq: 1, Signature: call.Signature{Kind: call.Barrier}})
	f.Fuzz(func(t *testing.T, data []byte) {
		if answer := (&news{roster: r}).answer(data); len(answer) > 0 {
			if own, _ := decodeTestimony(answer, 2); own.ID.Seq != 1 {
				t.Errorf("it answered with a call that it never made: %+v", own)
			}
		}
		if theirs, ok := decodeTestimony(data, 2); ok { // the verdicts must be able to name whatever passes
			_ = r.RefusedBy(1, theirs).Error()
			_ = call.Compare(1, []call.Signature{refusal.Signature, theirs.Signature}, r.Global)
		}
		_, _ = readCards([][]byte{data}, r.Global)
	})
}
