package netnstest

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestFaults(t *testing.T) {
	const hosts = 3
	n := New(t, hosts)
	for _, addr := range []func(int) netip.Addr{n.Addr, n.Addr6} {
		at := func(host int) netip.AddrPort { return netip.AddrPortFrom(addr(host), 4000) }
		for host := range hosts {
			var listener net.Listener
			var err error
			n.Do(host, func() { listener, err = net.Listen("tcp", at(host).String()) })
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = listener.Close() })
		}
		check := func(cut ...string) {
			t.Helper()
			for _, pair := range [][2]int{{0, 1}, {1, 2}, {2, 0}} {
				isCut, patience := slices.Contains(cut, fmt.Sprint(pair)), 30*time.Second
				if isCut {
					patience = 50 * time.Millisecond
				}
				n.Do(pair[0], func() {
					conn, err := net.DialTimeout("tcp", at(pair[1]).String(), patience)
					if err == nil {
						_ = conn.Close()
					}
					if isCut != (err != nil) || isCut && !os.IsTimeout(err) {
						t.Errorf("with %v cut, host %d dialled %v: %v", cut, pair[0], at(pair[1]), err)
					}
				})
			}
		}
		check()
		n.Cut(1)
		check("[0 1]", "[1 2]")
		n.Heal()
		n.Split([]int{0}, []int{2})
		check("[2 0]")
		n.Heal()
		check()
	}
}

func TestCommandRunsOnItsHostAndTheMachineIsUntouched(t *testing.T) {
	before, _ := net.Interfaces()
	n := New(t, 2)
	output, err := n.Command(1, "ip", "address").CombinedOutput()
	if err != nil || !strings.Contains(string(output), n.Addr(1).String()) || strings.Contains(string(output), n.Addr(0).String()) {
		t.Errorf("%v: %s", err, output)
	}
	if after, _ := net.Interfaces(); fmt.Sprint(before) != fmt.Sprint(after) {
		t.Errorf("the machine had %v, and has %v", before, after)
	}
}
