package bootstrap

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/transport/gate"
)

func TestJoinAcrossHosts(t *testing.T) {
	inClusters(t, allClusters, func(t *testing.T, c cluster) {
		hosts, hostOf := []int{0, 7, 0, 3, 7, 7}, []int{0, 1, 0, 2, 1, 1}
		cfg := perRank
		cfg.Secret = "s"
		parties := partiesOf(c.beginAll(t, hosts, cfg))
		checkHosts(t, parties, hostOf)
		for rank, p := range parties {
			if got := string(bytes.Join(p.Cards, []byte(","))); got != "0 lo,1 lo,2 lo,3 lo,4 lo,5 lo" || !p.Interface.Addr.IsLoopback() {
				t.Errorf("rank %d on %v has the cards %s", rank, p.Interface, got)
			}
			if !slices.Equal(p.Members, parties[0].Members) || p.Members[rank].PID == 0 {
				t.Errorf("rank %d has the members %v", rank, p.Members)
			}
			for other, q := range parties {
				if !c.machines && (p.Family == q.Family) != (hosts[rank] == hosts[other]) {
					t.Errorf("ranks %d and %d have the families %x and %x", rank, other, p.Family, q.Family)
				}
			}
		}
	})
}

func TestNoPortOutlivesAJoinAcrossHosts(t *testing.T) {
	checkLeaks(t)
	address, id := freeAddress(), newID([]netip.Addr{loopback})
	for address, at := range map[string]place{address: atPublicPort(address), fmt.Sprint("127.0.0.1:", id.port(0)): atID(id)} {
		partiesOf(cluster{at, true}.beginAll(t, []int{0, 1}, Config{}))
		stopListening(must(net.Listen("tcp", address)))
	}
}

func TestJoiningAgainAcrossHosts(t *testing.T) {
	inClusters(t, "store job port tcpstore far-store far-port far-tcpstore", func(t *testing.T, c cluster) {
		const rounds = 4
		hosts := []int{0, 1, 1}
		keys := make([][rounds]gate.Key, len(hosts))
		var ranks sync.WaitGroup
		for rank, host := range hosts {
			ranks.Go(func() {
				for round := range rounds {
					p, err := c.meeting(rank, len(hosts), host).Join(t.Context(), c.config(rank, host, Config{Timeout: forever}))
					if err != nil {
						t.Error(err)
						return
					}
					defer p.Close()
					keys[rank][round] = p.Key
				}
			})
		}
		if ranks.Wait(); keys[1] != keys[0] || keys[2] != keys[0] || len(slices.Compact(keys[0][:])) != rounds {
			t.Errorf("the rounds were mixed up: %x", keys)
		}
	})
}

func TestOneHostNeedsNoCard(t *testing.T) {
	inClusters(t, "id tcpstore", func(t *testing.T, c cluster) {
		cfg := Config{Card: func(gate.Interface) ([]byte, error) { return nil, errors.New("called") }}
		for _, p := range partiesOf(c.beginAll(t, []int{4, 4}, cfg)) {
			if !slices.Equal(p.HostOf, []int{0, 0}) || !slices.Equal(p.Local, []int{0, 1}) || p.Cards != nil || p.Key != (gate.Key{}) {
				t.Errorf("got %+v", p)
			}
		}
	})
}

func TestManyHosts(t *testing.T) {
	inClusters(t, "far-port", func(t *testing.T, c cluster) {
		hosts := make([]int, 256)
		for rank := range hosts {
			hosts[rank] = rank
		}
		checkHosts(t, partiesOf(c.beginAll(t, hosts, perRank)), hosts)
	})
}

func TestLargestCards(t *testing.T) {
	inClusters(t, "job far-port", func(t *testing.T, c cluster) {
		card, hosts := bytes.Repeat([]byte{7}, MaxCardBytes), append(make([]int, 39), 1) // more than a socket's buffer
		for _, p := range partiesOf(c.beginAll(t, hosts, Config{Card: func(gate.Interface) ([]byte, error) { return card, nil }})) {
			if !bytes.Equal(p.Cards[39], card) {
				t.Error("a card was damaged")
			}
		}
	})
}

func TestFromParts(t *testing.T) {
	checkLeaks(t)
	join := func(id ID, hosts ...int) []*Party {
		cfg, calls := perRank, []*call{}
		cfg.Card = func(gate.Interface) ([]byte, error) { return nil, errors.New("called") }
		for rank := range hosts {
			calls = append(calls, begin(t, FromParts(id, rank, hosts), cfg))
		}
		return partiesOf(calls)
	}
	parties := join(NewID(), 5, 2, 5, 9)
	checkHosts(t, parties, []int{0, 1, 0, 2})
	if m := parties[2].Members; m[0].PID == 0 || m[1] != (Member{JobRank: -1}) {
		t.Errorf("got the members %v", m)
	}
	if other := join(NewID(), 0, 1)[0]; other.ID == parties[0].ID || other.Key == parties[0].Key {
		t.Error("two ids gave one party")
	}
	if p := join(NewID(), 3, 3)[1]; p.Key != (gate.Key{}) || len(p.Local) != 2 {
		t.Errorf("one host gave %+v", p)
	}
	failed[*fault.JoinError](begin(t, FromParts(NewID(), 2, []int{0, 1}), Config{}), "rank 2 is out of range")
	alone := begin(t, FromParts(NewID(), 0, []int{0, 1, 0}), Config{Timeout: tick, Global: []int{10, 11, 12}})
	failed[*fault.TimeoutError](alone, "rank 10 gave up", "waiting for rank 12;")
}

func TestWatchCoversTheLocalRanks(t *testing.T) {
	j := namedJob(t, 4)
	onHost := func(host string, rank int) *child {
		j.variables = append(j.variables, "TUTTI_HOST_ID="+host)
		return j.child(rank)
	}
	remote, local, _ := onHost("a", 0), onHost("b", 3), onHost("a", 1)
	p := begin(t, j.at(2, 4), Config{SegmentBytes: fixed(childSegmentBytes), HostID: "b"}).joined()
	local.joinedWith(p)
	wantText(t, remote.do("result"), fmt.Sprintf("joined %x", p.ID))
	local.do("watch")
	deaths := watchDeaths(p)
	remote.kill()
	local.kill()
	wantDeaths(t, deaths, 3)
}
