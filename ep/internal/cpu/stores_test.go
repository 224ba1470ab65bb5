package cpu

import (
	"testing"
	"time"
)

func TestStoresFollowWhatIsFaster(t *testing.T) {
	var c storeChooser
	var now time.Duration
	// streamed runs a step in which rounds take the given times, and counts those that stream.
	streamed := func(rounds int, cached, streaming time.Duration) (n int) {
		for round := range rounds {
			if c.begin(round, rounds, now); c.streaming {
				n, now = n+1, now+streaming
			} else {
				now += cached
			}
		}
		now += time.Hour // between steps
		return n
	}
	const long = 2 * roundsPerTrial
	if n := streamed(long, 5, 4); n != long-2*trialRounds {
		t.Errorf("%d of %d rounds stream where that is faster", n, long)
	}
	if n := streamed(long, 4, 5); n != 2*trialRounds {
		t.Errorf("%d of %d rounds stream where that is slower", n, long)
	}
	if n := streamed(leastRounds-1, 5, 4); n != 0 {
		t.Errorf("%d rounds of a short step stream", n)
	}
}
