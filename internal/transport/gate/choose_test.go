package gate

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/netnstest"
)

func addr(text string) netip.Addr {
	a, _ := netip.ParseAddr(text) // invalid if empty
	return a
}

func TestChoice(t *testing.T) {
	all := []Interface{
		{"lo", addr("127.0.0.1")}, {"lo", addr("::1")},
		{"docker0", addr("192.0.2.1")},
		{"eth10", addr("fe80::1%eth10")}, {"eth10", addr("2001:db8::1")}, {"eth10", addr("192.0.2.10")},
		{"eth1", addr("192.0.2.11")},
		{"ib0", addr("192.0.2.20")},
	}
	for _, c := range []struct{ filter, toward, source, want string }{
		{"", "", "", "ib0 (192.0.2.20)"},
		{"^ib", "", "", "eth1 (192.0.2.11)"},
		{"^=ib0,eth1", "", "", "eth10 (192.0.2.10)"},
		{"^ib,eth", "", "", "docker0"},
		{"^ib,eth,docker", "", "", "lo (127.0.0.1)"},
		{"=eth1", "192.0.2.99", "192.0.2.10", "eth1 ("},
		{"eth1", "192.0.2.99", "192.0.2.10", "eth10 (192.0.2.10)"},
		{"wl, eth,", "2001:db8::9", "", "eth10 (2001:db8::1)"},
		{"", "192.0.2.99", "192.0.2.1", "docker0"},
		{"", "127.0.1.1", "127.0.0.1", "lo (127.0.0.1)"},
		{"eth", "::1", "::1", "eth10 (2001:db8::1)"},
		{"", "fe80::2%eth10", "fe80::1%eth10", "eth10 (fe80::1%eth10)"},
		{"=eth", "", "", `tutti: join: the filter "=eth" matches none of the interfaces lo (127.0.0.1), `},
	} {
		on, err := choose(all, c.filter, addr(c.toward), addr(c.source), map[string]bool{"eth1": true})
		if got := fmt.Sprint(cmp.Or[any](err, on)); !strings.HasPrefix(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestChooseFollowsTheRoutes(t *testing.T) {
	network := netnstest.New(t, 2)
	ip := func(script string) {
		cmd := network.Command(0, "ip", "-batch", "-")
		cmd.Stdin = strings.NewReader(script)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	check := func(filter string, toward netip.Addr, want string) {
		t.Helper()
		var got string
		for deadline := time.Now().Add(longWait); !strings.Contains(got, want); time.Sleep(time.Millisecond) { // a carrier takes a moment
			if time.Now().After(deadline) {
				t.Fatalf("%q toward %v: got %s, not %s", filter, toward, got, want)
			}
			network.Do(0, func() {
				on, err := Choose(filter, toward)
				got = fmt.Sprint(cmp.Or[any](err, on))
			})
		}
	}
	elsewhere := addr("203.0.113.9")
	check("", netip.Addr{}, "eth0 (198.51.100.1)")
	check("", network.Addr6(1), "eth0 (2001:db8::1)")
	check("", addr("::ffff:127.0.0.1"), "lo (127.0.0.1)")
	check("", elsewhere, "has a route to 203.0.113.9")
	check("eth", elsewhere, "eth0 (198.51.100.1)")

	ip("link add wan up type veth peer name far\nlink set far up\naddress add 192.0.2.1/24 dev wan\nroute add default dev wan\n")
	check("", elsewhere, "wan (192.0.2.1)")
	check("", netip.Addr{}, "wan (192.0.2.1)")
	check("", network.Addr(1), "eth0 (198.51.100.1)")
}
