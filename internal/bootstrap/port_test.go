package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/launcher"
	"github.com/tutti/tutti/internal/tcpstore"
	"github.com/tutti/tutti/internal/transcript"
)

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
