package gpu

import (
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/gpu/work"
)

// define tells the engine of an operation, and first of its PTX, unless it knows them.
func (c *client) define(op *work.Operation) {
	c.defining.Lock()
	defer c.defining.Unlock()
	if c.defined[op.ID] {
		return
	}
	for rest := op.PTX; !c.defined[op.Module] && rest != ""; {
		n := min(len(rest), wire.MaxPacketBytes/8) // JSON can make six bytes of one
		c.send(wire.Message{Kind: wire.Load, Key: op.Module, PTX: rest[:n]})
		rest = rest[n:]
	}
	bare := *op
	bare.PTX = ""
	c.send(wire.Message{Kind: wire.Define, Operation: &bare})
	c.defined[op.ID], c.defined[op.Module] = true, true
}
