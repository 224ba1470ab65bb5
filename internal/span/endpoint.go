package span

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"sync"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/tcp"
	"github.com/tutti/tutti/internal/transport/ucx"
)

// An Endpoint is where a rank of one communicator can be reached. It exists before the ranks have met.
type Endpoint struct {
	gate    *gate.Gate
	network transport.Network
}

// Listen returns an endpoint, which must be closed or given to New.
func Listen(on gate.Interface, rank, size int, s settings.Settings, log *slog.Logger) (*Endpoint, error) {
	g, err := gate.Listen(on)
	if err != nil {
		return nil, err
	}
	if s.Transport != "ucx" {
		return &Endpoint{g, tcp.New(g, rank, size, log, tcp.DialTimeout(s.HeartbeatTimeout))}, nil
	}
	network, err := ucx.New(g, rank, size, ucx.Config{Library: s.UCXLibrary, DialTimeout: s.HeartbeatTimeout, Log: log})
	if err != nil {
		g.Close()
		return nil, err
	}
	return &Endpoint{g, network}, nil
}

// Close frees an endpoint that no engine has. It may be nil.
func (e *Endpoint) Close() {
	if e != nil {
		e.network.Close(0)
		e.gate.Close()
	}
}

// A card is what other ranks must know of an endpoint.
type card struct {
	Gate    netip.AddrPort
	Network []byte `json:",omitempty"`
	Kernel  string // equal on hosts that share their cores
}

var thisKernel = sync.OnceValue(func() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%.8x", sha256.Sum256(boot))
})

// Card returns what New needs of every rank.
func (e *Endpoint) Card() []byte {
	encoded, _ := json.Marshal(card{e.gate.Address(), e.network.Address(), thisKernel()}) // nothing in it can fail to
	return encoded
}

func readCards(encoded [][]byte, global []int) ([]card, error) {
	cards := make([]card, len(encoded))
	for rank := range cards {
		if err := json.Unmarshal(encoded[rank], &cards[rank]); err != nil {
			return nil, &fault.JoinError{
				Problem: fmt.Sprintf("the address of rank %d is unreadable", global[rank]), Err: err,
				Remedy: "run the same version of Tutti on all hosts",
			}
		}
	}
	return cards, nil
}

// OnThisMachine returns the ranks that run on this kernel, whatever hosts they count as.
func OnThisMachine(encoded [][]byte) (ranks []int) {
	for rank := range encoded {
		if c := new(card); json.Unmarshal(encoded[rank], c) == nil && c.Kernel == thisKernel() {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
