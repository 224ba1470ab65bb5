package ucx

import (
	"cmp"
	"os"
	"testing"

	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/transporttest"
)

var testLibrary = cmp.Or(os.Getenv("TUTTI_UCX_LIBRARY"), defaultLibrary)

func unavailable(tb testing.TB, reason error) {
	tb.Helper()
	if os.Getenv("REQUIRE_CLUSTER") == "1" {
		tb.Fatal(reason)
	}
	tb.Skip(reason)
}

// over returns a factory for networks that use only these of UCX's transports.
func over(tb testing.TB, transports string, cfg Config) transporttest.Factory {
	tb.Helper()
	if _, err := load(testLibrary); err != nil {
		unavailable(tb, err)
	}
	tb.Setenv("UCX_TLS", transports)
	cfg.Library = testLibrary
	return func(g *gate.Gate, rank, size int) (transport.Network, error) { return New(g, rank, size, cfg) }
}

func TestContract(t *testing.T) {
	for _, transports := range []string{"tcp", "sm"} {
		t.Run(transports, func(t *testing.T) { transporttest.Contract(t, over(t, transports, Config{})) })
	}
}
