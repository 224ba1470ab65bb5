package span

import "github.com/tutti/tutti/internal/gossip"

// Gossip returns the overlay, through which ranks can still talk after a failure.
func (e *Engine) Gossip() *gossip.Node { return e.news.node }
