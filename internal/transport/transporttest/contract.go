package transporttest

import (
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tutti/tutti/internal/transport"
)

const (
	eager = transport.EagerBytes
	// huge is more than any buffers between two ranks hold.
	huge = 48 << 20
	// aWhile is how long a test watches for something that must not happen.
	aWhile = 30 * time.Millisecond
)

// Contract tests a transport. It counts the process's goroutines and descriptors, so no other test
// may run meanwhile.
func Contract(t *testing.T, factory Factory) {
	tests := []struct {
		name string
		run  func(*testing.T, Factory)
	}{
		{"Sizes", testSizes},
		{"Order", testOrder},
		{"BothWays", testBothWays},
		{"BothDial", testBothDial},
		{"ManyPeers", testManyPeers},
		{"IPv6", testIPv6},
		{"Lazy", testLazy},
		{"Eager", testEager},
		{"DonePayloadMayChange", testDonePayloadMayChange},
		{"Backlog", testBacklog},
		{"Lanes", testLanes},
		{"NoAllocation", testNoAllocation},
		{"Arrivals", testArrivals},
		{"SleepLasts", testSleepLasts},
		{"Wake", testWake},
		{"AbandonReceive", testAbandonReceive},
		{"AbandonSend", testAbandonSend},
		{"AbandonAndFree", testAbandonAndFree},
		{"CloseDelivers", testCloseDelivers},
		{"CloseIsBounded", testCloseIsBounded},
		{"SendToClosed", testSendToClosed},
		{"Unreachable", testUnreachable},
		{"Killed", testKilled},
	}
	// A library may keep descriptors from its first use on.
	if !inChild() {
		t.Run("First", func(t *testing.T) { greet(NewWorld(t, factory, 2)) })
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			goroutines, descriptors := goleak.IgnoreCurrent(), countDescriptors(t)
			t.Cleanup(func() {
				goleak.VerifyNone(t, goroutines)
				if now := countDescriptors(t); now > descriptors {
					t.Errorf("%d descriptors were left open", now-descriptors)
				}
			})
			test.run(t, factory)
		})
	}
}

// greet has ranks 0 and 1 exchange a message, and returns them.
func greet(ranks []*Rank) (a, b *Rank) {
	Each(ranks[:2], func(rank int, r *Rank) {
		op := r.Post(1-rank, rank, 1)
		r.Expect(1-rank, 1-rank, 1)
		r.Finish(op)
	})
	return ranks[0], ranks[1]
}
