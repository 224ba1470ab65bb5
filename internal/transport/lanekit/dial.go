package lanekit

import (
	"context"
	"net"
	"time"

	"github.com/tutti/tutti/internal/transport/gate"
)

// Dial is g.Dial with a timeout, where 0 means none.
func Dial(ctx context.Context, g *gate.Gate, peer int, service gate.Service, timeout time.Duration) (*net.TCPConn, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return g.Dial(ctx, peer, service)
}
