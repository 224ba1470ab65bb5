package bootstrap

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/launcher"
	"github.com/tutti/tutti/internal/tcpstore/storetest"
	"github.com/tutti/tutti/internal/transport/gate"
)

var loopback = netip.MustParseAddr("127.0.0.1")

func atPublicPort(address string) place {
	return func(rank, size int) Meeting {
		return newMeeting(portVenue{launcher.Point{Address: address, Source: "TUTTI_MASTER"}, true}, "", rank, size)
	}
}

// A cluster places ranks on hosts. With machines set, every host but 0 plays another machine, whose
// ranks must use TCP, and loopback plays the network.
type cluster struct {
	at       place
	machines bool
}

func (c cluster) meeting(rank, size, host int) Meeting {
	m := c.at(rank, size)
	switch {
	case c.machines && host == 0:
		m.ownAddresses = func() []netip.Addr { return []netip.Addr{loopback} }
	case c.machines:
		m.machine = fmt.Sprint("machine ", host)
	}
	return m
}

func (c cluster) config(rank, host int, cfg Config) Config {
	if c.machines {
		cfg.Interface = "lo"
	} else {
		cfg.HostID = fmt.Sprint("host ", host)
	}
	if cfg.Card == nil {
		cfg.Card = func(on gate.Interface) ([]byte, error) { return fmt.Append(nil, rank, " ", on.Name), nil }
	}
	return cfg
}

func (c cluster) begin(t *testing.T, rank int, hosts []int, cfg Config) *call {
	return begin(t, c.meeting(rank, len(hosts), hosts[rank]), c.config(rank, hosts[rank], cfg))
}

func (c cluster) beginAll(t *testing.T, hosts []int, cfg Config) []*call {
	calls := make([]*call, len(hosts))
	for rank := range slices.Backward(calls) {
		calls[rank] = c.begin(t, rank, hosts, cfg)
	}
	return calls
}

func partiesOf(calls []*call) (parties []*Party) {
	for _, c := range calls {
		parties = append(parties, c.joined())
	}
	return parties
}

func inClusters(t *testing.T, kinds string, test func(t *testing.T, c cluster)) {
	clusters := map[string]func(t *testing.T) cluster{
		"id":       func(*testing.T) cluster { return cluster{at: byID()} },
		"store":    func(*testing.T) cluster { return cluster{at: byStore()} },
		"job":      func(*testing.T) cluster { return cluster{at: byJob()} },
		"port":     func(*testing.T) cluster { return cluster{at: byPort()} },
		"tcpstore": func(t *testing.T) cluster { return cluster{at: atPort(storetest.Serve(t))} },

		"far-id":       func(*testing.T) cluster { return cluster{atID(newID([]netip.Addr{loopback})), true} },
		"far-store":    func(*testing.T) cluster { return cluster{byStore(), true} },
		"far-port":     func(*testing.T) cluster { return cluster{atPublicPort(freeAddress()), true} },
		"far-tcpstore": func(t *testing.T) cluster { return cluster{atPublicPort(storetest.Serve(t)), true} },
		"far-ipv6": func(t *testing.T) cluster {
			listener, err := net.Listen("tcp", "[::1]:0")
			if err != nil {
				t.Skip("no IPv6: ", err)
			}
			defer stopListening(listener)
			return cluster{atPublicPort(listener.Addr().String()), true}
		},
	}
	for _, name := range strings.Fields(kinds) {
		t.Run(name, func(t *testing.T) {
			checkLeaks(t)
			test(t, clusters[name](t))
		})
	}
}

const (
	farClusters = "far-id far-store far-port far-tcpstore far-ipv6"
	allClusters = "id store job port tcpstore " + farClusters
)

func atID(id ID) place { return func(rank, size int) Meeting { return FromID(id, rank, size) } }

// perRank gives each rank of a host one byte, and ends the segment with their number.
var perRank = Config{
	SegmentBytes: func(local int) int { return local + 1 },
	Prepare:      func(segment []byte, local int) { segment[local] += byte(local) },
}

func checkHosts(t *testing.T, parties []*Party, hostOf []int) {
	t.Helper()
	for rank, p := range parties {
		if p.Rank != rank || !slices.Equal(p.HostOf, hostOf) || !slices.Equal(p.Local, localRanks(hostOf, rank)) || len(p.Members) != len(hostOf) {
			t.Fatalf("rank %d is rank %d among %v, on hosts %v", rank, p.Rank, p.Local, p.HostOf)
		}
		if p.ID == 0 || p.ID != parties[0].ID || p.Key == (gate.Key{}) || p.Key != parties[0].Key {
			t.Fatalf("rank %d has id %x and key %x", rank, p.ID, p.Key)
		}
		p.Segment[slices.Index(p.Local, rank)] = byte(rank)
	}
	for rank, p := range parties {
		var want []byte
		for _, local := range p.Local {
			want = append(want, byte(local))
		}
		if !bytes.Equal(p.Segment, append(want, byte(len(want)))) {
			t.Errorf("rank %d among %v sees %v", rank, p.Local, p.Segment)
		}
	}
}
