package gossip

import (
	"fmt"
	"testing"
	"time"
)

func TestALastStatementComesBeforeItsRanksGoodbye(t *testing.T) {
	c := started(t, 16, time.Hour)
	c.ranks[3].State([]byte("first"))
	c.ranks[3].State([]byte("last"))
	c.ranks[3].leave(Aborted)
	for _, m := range c.running() {
		var status Status
		c.until(m, "the goodbye", func() bool { status = m.Survey()[3]; return status.Gone })
		if string(status.Statement) != "last" || status.Doubtful {
			t.Errorf("rank %d knows %+v", m.cfg.Rank, status)
		}
	}
}

func TestADeathIsCertainUnlessThisRankWasPausedForLong(t *testing.T) {
	c := started(t, 3, time.Hour)
	c.ranks[2].crash(false)
	c.allHear("2 died ")
	paused := c.ranks[1]
	paused.mu.Lock()
	paused.born = paused.born.Add(-time.Hour) // time that its clock has not counted
	paused.mu.Unlock()
	if got := fmt.Sprint(c.ranks[0].Survey()[2].Doubtful, paused.Survey()[2].Doubtful); got != "false true" {
		t.Errorf("the death is in doubt: %s", got)
	}
}
