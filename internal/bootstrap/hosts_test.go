package bootstrap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/launcher"
	"github.com/tutti/tutti/internal/tcpstore"
	"github.com/tutti/tutti/internal/tcpstore/storetest"
	"github.com/tutti/tutti/internal/transcript"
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

func TestAbsentRankIsNamedOnEveryHost(t *testing.T) {
	inClusters(t, "id "+farClusters, func(t *testing.T, c cluster) {
		hosts := []int{0, 1, 2, 1}
		var calls []*call
		var attempts []*attempt
		for _, rank := range []int{0, 1, 3} {
			a := newAttempt(t.Context(), c.meeting(rank, 4, hosts[rank]), c.config(rank, hosts[rank], Config{}))
			calls, attempts = append(calls, beginWith(t, a.run)), append(attempts, a)
		}
		for _, a := range attempts {
			eventually(t, "the others arrive", func() bool { return slices.Equal(a.awaitedRanks(), []int{2}) })
		}
		calls[1].cancel()
		for _, call := range calls {
			failed[*fault.TimeoutError](call, "rank 1 gave up", "waiting for rank 2;")
		}
	})
}

func TestConflictsAcrossMachines(t *testing.T) {
	for want, change := range map[string]func(*Meeting, *Config){
		"world size: rank 1 has 3":        func(m *Meeting, _ *Config) { m.Size = 3 },
		"protocol version: rank 1 has 77": func(m *Meeting, _ *Config) { m.version = 77 },
		`COLOUR: rank 1 has "blue"`:       func(_ *Meeting, cfg *Config) { cfg.Agree = map[string]string{"COLOUR": "blue"} },
		"rank 1 on " + hostName() + ` could not choose a network interface: the filter "nonesuch"`: func(_ *Meeting, cfg *Config) { cfg.Interface = "nonesuch" },
	} {
		t.Run(want, func(t *testing.T) {
			inClusters(t, "far-port", func(t *testing.T, c cluster) {
				m, cfg := c.meeting(1, 2, 1), Config{}
				change(&m, &cfg)
				for _, call := range []*call{begin(t, lingering(c.at(0, 2), 0), Config{}), begin(t, m, cfg)} {
					failed[*fault.JoinError](call, want)
				}
			})
		})
	}
	inClusters(t, "far-id far-port", func(t *testing.T, c cluster) {
		leader := begin(t, lingering(c.meeting(0, 3, 0), 0), c.config(0, 0, Config{}))
		for _, call := range []*call{c.begin(t, 1, []int{0, 1, 1}, Config{}), c.begin(t, 1, []int{0, 2, 2}, Config{}), leader} {
			failed[*fault.JoinError](call, "rank 1 was claimed twice")
		}
	})
}

func TestFailingCardFailsEveryRank(t *testing.T) {
	for want, card := range map[string]func(gate.Interface) ([]byte, error){
		"no UCX; install it": func(gate.Interface) ([]byte, error) {
			return []byte("half a card"), &fault.JoinError{Problem: "no UCX", Remedy: "install it"}
		},
		"its address has 8193 bytes": func(gate.Interface) ([]byte, error) { return make([]byte, MaxCardBytes+1), nil },
	} {
		inClusters(t, "id far-port", func(t *testing.T, c cluster) {
			for odd := range 2 {
				var calls []*call
				hosts := []int{0, 1, 0, 1}
				for rank := range hosts {
					var cfg Config
					if rank == odd {
						cfg.Card = card
					}
					calls = append(calls, c.begin(t, rank, hosts, cfg))
				}
				for _, call := range calls {
					failed[*fault.JoinError](call, fmt.Sprintf("rank %d on %s could not use the network interface lo", odd, hostName()), want)
				}
			}
		})
	}
}

func TestGivingUpWhileLanding(t *testing.T) {
	inClusters(t, "id far-port", func(t *testing.T, c cluster) {
		hosts, entered, release := []int{0, 1, 1}, make(chan struct{}), make(chan struct{})
		slow := c.begin(t, 2, hosts, Config{Card: func(gate.Interface) ([]byte, error) {
			close(entered)
			<-release
			return nil, nil
		}})
		leader, quitter := c.begin(t, 0, hosts, Config{}), c.begin(t, 1, hosts, Config{})
		<-entered
		quitter.cancel()
		failed[*fault.TimeoutError](leader, "rank 1 gave up")
		close(release)
		failed[*fault.TimeoutError](slow, "rank 1 gave up")
		failed[*fault.TimeoutError](quitter, "rank 1 gave up")
	})
}

// relay passes connections on to an address, and records what crosses it. Calling cut ends them.
func relay(t *testing.T, to string) (address string, seen *transcript.Buffer, cut func()) {
	listener, seen := must(net.Listen("tcp", "127.0.0.1:0")), new(transcript.Buffer)
	ctx, cut := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	pass := func(dst, src net.Conn) {
		defer interruptWith(ctx, src)()
		_, _ = io.Copy(io.MultiWriter(seen, dst), src)
		_ = dst.Close()
	}
	workers.Go(func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			if out, err := net.Dial("tcp", to); err != nil {
				_ = in.Close()
			} else {
				workers.Go(func() { pass(in, out) })
				workers.Go(func() { pass(out, in) })
			}
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		workers.Wait()
	})
	return listener.Addr().String(), seen, cut
}

func TestNeitherSecretNorKeyIsSent(t *testing.T) {
	checkLeaks(t)
	address, cfg := freeAddress(), Config{Secret: "a secret of some length"}
	through, seen, _ := relay(t, address)
	leader := cluster{atPublicPort(address), true}.begin(t, 0, []int{0, 1}, cfg)
	key := cluster{atPublicPort(through), true}.begin(t, 1, []int{0, 1}, cfg).joined().Key
	if wire := seen.String(); key != leader.joined().Key || !strings.Contains(wire, "1 lo") || strings.Contains(wire, cfg.Secret) || strings.Contains(wire, string(key[:8])) {
		t.Errorf("the key is %x, and the wire carried %q", key, wire)
	}
	if key := deriveKey("a", "b", nil); key == deriveKey("", "b", nil) || key == deriveKey("a", "", nil) {
		t.Error("the key does not depend on both the secret and the id")
	}
}

func TestLostConnectionDuringJoin(t *testing.T) {
	checkLeaks(t)
	address, hosts := freeAddress(), []int{0, 1, 2, 3}
	through, _, cut := relay(t, address)
	c := cluster{atPublicPort(address), true}
	calls := []*call{c.begin(t, 0, hosts, Config{}), c.begin(t, 1, hosts, Config{})}
	cluster{atPublicPort(through), true}.begin(t, 2, hosts, Config{})
	awaitOnly(t, c.at, 3)
	cut()
	for _, call := range calls {
		failed[*fault.PeerError](call, "rank 2 died")
	}
}

func TestStrangersAtAPublicPort(t *testing.T) {
	checkLeaks(t)
	address, hosts, ours := freeAddress(), []int{0, 1}, Config{Secret: "ours"}
	c := cluster{atPublicPort(address), true}
	m := c.meeting(0, 2, 0)
	m.limits.silence = time.Hour // so that waiting for any stray would fail the test
	leader := begin(t, m, ours)
	gatheringAt(t, c.at, ours.Secret)

	valid := string(encode(&claim{Version: protocolVersion, Rank: 1}))
	huge := frameMagic + string(rune(kindClaim)) + "\xff\xff\xff\x7f"
	for _, text := range []string{"", valid[:3], valid[:20], valid, huge, string(encode(start)), "GET / HTTP/1.0\r\n\r\n"} {
		for _, greeting := range []string{"", tcpstore.Greeting} {
			conn := must(net.Dial("tcp", address))
			defer func() { _ = conn.Close() }()
			_, _ = io.WriteString(conn, greeting+text)
		}
	}
	failed[*fault.JoinError](c.begin(t, 1, hosts, Config{Secret: "theirs"}), "another job")
	otherStep := c.meeting(1, 2, 1)
	otherStep.venue = portVenue{launcher.Point{Address: address, Token: "another step"}, true}
	failed[*fault.JoinError](begin(t, otherStep, ours), "another job")
	partiesOf([]*call{c.begin(t, 1, hosts, ours), leader})
}

func TestLoopbackPortAdmitsNobodyOverTCP(t *testing.T) {
	checkLeaks(t)
	address := freeAddress()
	begin(t, atPort(address)(0, 2), Config{})
	gatheringAt(t, atPort(address), "")
	failed[*fault.TimeoutError](cluster{atPublicPort(address), true}.begin(t, 1, []int{0, 1}, Config{Timeout: 2 * tick}), "waiting for rank 0")
}

func TestUnreachableLeader(t *testing.T) {
	checkLeaks(t)
	address, id := freeAddress(), newID([]netip.Addr{loopback})
	for address, at := range map[string]place{address: atPublicPort(address), fmt.Sprint("127.0.0.1:", id.port(0)): atID(id)} {
		a := newAttempt(t.Context(), cluster{at, true}.meeting(1, 2, 1), Config{})
		c := beginWith(t, a.run)
		eventually(t, "a refusal", func() bool { return a.obstacle.Load() != nil })
		c.cancel()
		failed[*fault.TimeoutError](c, "rank 1 cannot reach rank 0 at "+address+" from interface lo (127.0.0.1)", "refused")
	}
}

func TestIDMovesOnFromATakenPort(t *testing.T) {
	checkLeaks(t)
	id := newID([]netip.Addr{loopback})
	if holder, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", id.port(0))); err == nil {
		defer stopListening(holder)
	}
	c := cluster{atID(id), true}
	m := c.meeting(1, 2, 1)
	m.limits = limits{linger: tick, silence: 4 * tick}
	partiesOf([]*call{c.begin(t, 0, []int{0, 1}, Config{}), begin(t, m, Config{})})
}

func TestIDCarriesAddresses(t *testing.T) {
	addresses := []netip.Addr{netip.MustParseAddr("fd00::1")}
	for i := range 12 {
		addresses = append(addresses, netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}))
	}
	id, derived := newID(addresses), DeriveID([]byte("seed"))
	if got := id.addresses(); !slices.Equal(got, slices.Concat(addresses[1:11], addresses[:1])) || derived.addresses() != nil {
		t.Errorf("got %v and %v", got, derived.addresses())
	}
	m := FromID(id, 1, 2)
	m.ownAddresses = func() []netip.Addr { return addresses[:9] }
	if got := newAttempt(t.Context(), m, Config{}).elsewhere(&id, addresses[10]); !slices.Equal(got, []netip.Addr{addresses[10], addresses[9]}) {
		t.Errorf("a guest would try %v", got)
	}
}

func TestUnresolvedNameIsRetried(t *testing.T) {
	checkLeaks(t)
	var log transcript.Buffer
	tries := make(chan struct{})
	m := atPublicPort("job-0.ranks.test.:29600")(1, 2)
	m.resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		select {
		case tries <- struct{}{}:
		case <-ctx.Done():
		}
		return nil, errors.New("no name server")
	}}
	c := begin(t, m, Config{Log: log.Logger()})
	for range 100 { // one lookup asks several times
		<-tries
	}
	c.cancel()
	failed[*fault.TimeoutError](c, "cannot reach rank 0 at job-0.ranks.test.:29600", "lookup")
	if strings.Count(log.String(), "cannot resolve job-0.ranks.test.:29600 (from TUTTI_MASTER) yet") != 1 {
		t.Errorf("want one warning, got %q", log.String())
	}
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
