package cpu

import "time"

const (
	settlingRounds = 2 // after a change, until both shelves have had the new kind of store
	trialRounds    = settlingRounds + 3
	leastRounds    = 6 * trialRounds // for which trials pay
	roundsPerTrial = 64
)

// A storeChooser decides whether a combine's parts bypass the cache on their way to the shelf. That is
// about a quarter slower if the reader's core shares a cache with the writer's, and as much faster if
// not. Ranks move between cores, and a virtual machine hides where those are, so a long step tries
// both now and then. All ranks try the same in the same rounds. No result depends on the choice.
type storeChooser struct {
	streaming bool
	began     time.Duration
	spent     [2]time.Duration // in the timed rounds of each kind: cached, and streaming
}

// begin chooses for one of a step's rounds, which starts at the given time.
func (c *storeChooser) begin(round, rounds int, now time.Duration) {
	at := round % roundsPerTrial
	if last := at - 1; last < 0 {
		c.spent = [2]time.Duration{}
	} else if last < 2*trialRounds && last%trialRounds >= settlingRounds {
		c.spent[last/trialRounds] += now - c.began
	}
	switch c.began = now; {
	case rounds < leastRounds:
		c.streaming = false
	case at < 2*trialRounds:
		c.streaming = at >= trialRounds
	default:
		c.streaming = c.spent[1] < c.spent[0]
	}
}
