// Package netnstest makes hosts for tests: network namespaces on a bridge, with faults on demand.
//
// The bridge has a namespace of its own, so the machine's interfaces, routes and firewall stay as
// they are, and no packet can leave. The namespaces have no names: only this process's descriptors
// and the commands in them keep them alive, and those die with it. So even a crash leaves nothing.
//
// It needs root and the programs ip, nft and nsenter (Debian's iproute2, nftables and util-linux).
package netnstest

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// Interface is the name of each host's interface to the bridge. Its only other one is "lo".
const Interface = "eth0"

const maxHosts = 250

// A Network is hosts, numbered from 0, that can reach each other and nothing else. They share the
// machine's file system, process ids and host name, but not its abstract Unix sockets.
type Network struct {
	t      testing.TB
	bridge *os.File
	hosts  []*os.File
}

// New makes a network that lasts until the test ends. Without the privilege or the programs it skips
// the test, or fails it if REQUIRE_CLUSTER is 1.
func New(t testing.TB, hosts int) *Network {
	t.Helper()
	if hosts < 1 || hosts > maxHosts {
		t.Fatalf("a network has 1 to %d hosts, not %d", maxHosts, hosts)
	}
	n := &Network{t: t}
	if err := n.build(hosts); err != nil {
		if os.Getenv("REQUIRE_CLUSTER") == "1" {
			t.Fatalf("REQUIRE_CLUSTER is set, but there are no network namespaces: %v", err)
		}
		t.Skipf("needs network namespaces (root, iproute2, nftables and util-linux): %v", err)
	}
	return n
}

func (n *Network) build(hosts int) error {
	for _, program := range []string{"ip", "nft", "nsenter"} {
		if _, err := exec.LookPath(program); err != nil {
			return err
		}
	}
	var spaces []*os.File
	for range 1 + hosts {
		space, err := newNamespace()
		if err != nil {
			return fmt.Errorf("making a namespace: %w", err)
		}
		n.t.Cleanup(func() { _ = space.Close() }) // it was only read
		spaces = append(spaces, space)
	}
	n.bridge, n.hosts = spaces[0], spaces[1:]

	script := "link add bridge0 up type bridge mcast_snooping 0\n"
	for host, space := range n.hosts {
		script += fmt.Sprintf("link add %s up master bridge0 type veth peer name %s netns %s\n", port(host), Interface, path(space))
	}
	if err := feed(n.bridge, script, "ip", "-batch", "-"); err != nil {
		return err
	}
	for host, space := range n.hosts {
		script := fmt.Sprintf("link set lo up\naddress add %v/24 dev %[3]s\naddress add %[2]v/64 dev %[3]s nodad\nlink set %[3]s up\n",
			n.Addr(host), n.Addr6(host), Interface)
		if err := feed(space, script, "ip", "-batch", "-"); err != nil {
			return err
		}
	}
	if err := feed(n.bridge, "add table bridge faults\nadd chain bridge faults cuts { type filter hook forward priority 0; }\n", "nft", "-f", "-"); err != nil {
		return err
	}
	for _, space := range spaces {
		if err := within(space, awaitCarriers); err != nil {
			return err
		}
	}
	return nil
}

// Addr returns a host's IPv4 address, from a range that is set aside for documentation.
func (n *Network) Addr(host int) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 51, 100, byte(host + 1)})
}

// Addr6 returns a host's IPv6 address, likewise.
func (n *Network) Addr6(host int) netip.Addr {
	return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 15: byte(host + 1)})
}

// Prefix returns the words that, put before a command, run it on a host under the same process id.
// Whoever starts it must end it.
func (n *Network) Prefix(host int) []string { return prefix(n.hosts[host]) }

// Command is exec.Command on a host. The process is killed when the test, or this process, ends.
func (n *Network) Command(host int, name string, args ...string) *exec.Cmd {
	words := slices.Concat(n.Prefix(host), []string{name}, args)
	cmd := exec.CommandContext(n.t.Context(), words[0], words[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Do calls f on a thread that is on a host. The sockets that f itself makes stay there, but the
// goroutines that it starts do not. f must not call the test's Fatal or Skip.
func (n *Network) Do(host int, f func()) {
	n.t.Helper()
	if err := within(n.hosts[host], func() error { f(); return nil }); err != nil {
		n.t.Fatal(err)
	}
}

// Cut makes each of the hosts vanish: the bridge drops its packets in silence, and its interface
// stays up. Faults add up until Heal.
func (n *Network) Cut(hosts ...int) {
	n.t.Helper()
	n.drop("iifname "+ports(hosts), "oifname "+ports(hosts))
}

// Split drops the packets between one group of hosts and another.
func (n *Network) Split(these, those []int) {
	n.t.Helper()
	between := func(from, to []int) string { return "iifname " + ports(from) + " oifname " + ports(to) }
	n.drop(between(these, those), between(those, these))
}

// Heal ends all faults.
func (n *Network) Heal() {
	n.t.Helper()
	n.nft("flush chain bridge faults cuts\n")
}

func (n *Network) drop(matches ...string) {
	n.t.Helper()
	script := ""
	for _, match := range matches {
		script += "add rule bridge faults cuts " + match + " drop\n"
	}
	n.nft(script)
}

func (n *Network) nft(script string) {
	n.t.Helper()
	if err := feed(n.bridge, script, "nft", "-f", "-"); err != nil {
		n.t.Fatal(err)
	}
}

func port(host int) string { return fmt.Sprint("port", host) }

func ports(hosts []int) string {
	names := make([]string, len(hosts))
	for i, host := range hosts {
		names[i] = port(host)
	}
	return "{ " + strings.Join(names, ", ") + " }"
}

func path(space *os.File) string     { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), space.Fd()) }
func prefix(space *os.File) []string { return []string{"nsenter", "--net=" + path(space), "--"} }

// feed runs a program in a namespace, with a script as its input.
func feed(space *os.File, script string, command ...string) error {
	words := append(prefix(space), command...)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Stdin = strings.NewReader(script)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", command[0], err, output)
	}
	return nil
}
