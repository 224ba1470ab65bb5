package bootstrap

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/transcript"
	"github.com/tutti/tutti/internal/transport/gate"
)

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
		"rank 1 on " + HostName() + ` could not choose a network interface: the filter "nonesuch"`: func(_ *Meeting, cfg *Config) { cfg.Interface = "nonesuch" },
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
					failed[*fault.JoinError](call, fmt.Sprintf("rank %d on %s could not use the network interface lo", odd, HostName()), want)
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
