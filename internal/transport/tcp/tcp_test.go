package tcp

import (
	"testing"

	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/transporttest"
)

func factory(g *gate.Gate, rank, size int) (transport.Network, error) {
	return New(g, rank, size, nil), nil
}

func TestContract(t *testing.T) { transporttest.Contract(t, factory) }
