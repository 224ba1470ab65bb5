package gossip

import (
	"bytes"
	"time"
)

// A Status is what this rank knows of another.
type Status struct {
	Statement []byte // its latest, or nil
	Gone      bool
	// Doubtful marks a rank that is Gone only for all that this one can tell. It may be running yet,
	// beyond a cut in the network.
	Doubtful bool
}

// State replaces this rank's statement, which every rank comes to know. Statements go in the journal,
// so whoever learns of a rank's goodbye has all that the rank had said or heard.
func (n *Node) State(statement []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.learn(frame{kind: kindStatement, rank: n.cfg.Rank, id: n.statements[n.cfg.Rank].id + 1, payload: bytes.Clone(clip(statement))})
}

func (n *Node) considerStatement(f frame) (urgent bool) {
	if f.id <= n.statements[f.rank].id {
		return false
	}
	if n.statements == nil {
		n.statements = map[int]frame{}
	}
	n.statements[f.rank] = f
	n.record(f)
	return true
}

// Survey returns the status of every rank at one instant. The statements must not be changed.
func (n *Node) Survey() []Status {
	n.mu.Lock()
	defer n.mu.Unlock()
	// Ranks that gave this one up while it was paused, and then moved on, can look as if they had died.
	overslept := n.cfg.Timeout > 0 && time.Since(n.born)-n.clock.now() > n.cfg.Timeout/2
	all := make([]Status, n.size())
	for rank := range all {
		all[rank].Statement = n.statements[rank].payload
		if n.left(rank) || n.unreachable[rank] {
			all[rank].Gone = true
			all[rank].Doubtful = overslept || n.unreachable[rank] || n.fates[rank].standing != departed
		}
	}
	return all
}
