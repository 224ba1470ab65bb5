package clustertest

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/bootstrap"
)

// byHand starts a rank on each of the hosts, with the variables.
func (c *cluster) byHand(variables string, hosts ...int) (waits []func() error) {
	for rank, host := range hosts {
		waits = append(waits, c.start(host, "RANK=%d WORLD_SIZE=%d %s RANK_PROGRAM", rank, len(hosts), variables))
	}
	return waits
}

func TestNameThatIsLoopbackOnItsHost(t *testing.T) {
	c := newCluster(t, 3)
	c.succeed(c.byHand("MASTER_ADDR=node0 MASTER_PORT=29500 TUTTI_SECRET=s", 0, 1, 0, 2, 1)...)
	c.joined(c.Addr, 0, 1, 0, 2, 1)
}

func TestIPv6(t *testing.T) {
	c := newCluster(t, 2)
	for host := range 2 {
		c.succeed(c.start(host, "ip -4 address flush dev eth0"))
	}
	c.succeed(c.byHand(fmt.Sprintf("TUTTI_MASTER=[%v]:29600", c.Addr6(0)), 0, 0, 1)...)
	c.joined(c.Addr6, 0, 0, 1)
}

// Every host has a bridge with the same address, and rank 0's has a network that leads nowhere.
func TestMisleadingInterfaces(t *testing.T) {
	c := newCluster(t, 2)
	const add = "ip link add %s up type veth peer name %[1]s-peer; ip link set %[1]s-peer up; ip address add %s dev %[1]s"
	c.succeed(c.start(0, add, "docker0", "192.0.2.1/24"), c.start(1, add, "docker0", "192.0.2.1/24"), c.start(0, add, "ib0", "203.0.113.1/24"))
	c.succeed(c.start(1, "ip route add default via 198.51.100.200"))
	c.succeed(c.byHand("TUTTI_MASTER=node0:29600", 0, 0, 1)...)
	c.joined(c.Addr, 0, 0, 1)
}

// The name of the first pod appears late for the others, and never for itself.
func TestIndexedJob(t *testing.T) {
	c := newCluster(t, 2)
	const pod = "JOB_COMPLETION_INDEX=%d WORLD_SIZE=3 TUTTI_MASTER=node0.ranks.test:29600 RANK_PROGRAM"
	waits := []func() error{c.start(0, pod, 0), c.start(0, pod, 1), c.start(1, pod, 2)}
	c.await("rank 2 cannot resolve node0.ranks.test:29600")
	c.write("node1.hosts", fmt.Sprintln(c.Addr(0), "node0.ranks.test"))
	c.succeed(waits...)
	c.joined(c.Addr, 0, 0, 1)
}

func TestUnreachableLeader(t *testing.T) {
	c := newCluster(t, 2)
	c.Cut(0)
	waits := c.byHand("TUTTI_MASTER=node0:29600 TUTTI_TIMEOUT=1s", 0, 1)
	c.fail(waits[0], "waiting for rank 1")
	c.fail(waits[1], fmt.Sprintf("rank 1 cannot reach rank 0 at node0:29600 from interface eth0 (%v)", c.Addr(1)))
}

func TestHostVanishesDuringJoin(t *testing.T) {
	c := newCluster(t, 2)
	const rank = "RANK=%d WORLD_SIZE=3 TUTTI_MASTER=node0:29600 TUTTI_HEARTBEAT_TIMEOUT=2s RANK_PROGRAM"
	leader, guest := c.start(0, rank, 0), c.start(1, rank, 1)
	// The guest has been admitted once it has received more than the handshake, which is under 300 bytes.
	c.succeed(c.start(1, `until ss -Hti state established | grep -qE 'bytes_received:([3-9][0-9]{2}|[0-9]{4})'; do sleep 0.05; done`))
	c.Cut(1)
	c.fail(leader, fmt.Sprintf("rank 1 at %v:", c.Addr(1)), "became unreachable for rank 0")
	c.fail(guest, fmt.Sprintf("rank 0 at %v:29600 became unreachable for rank 1", c.Addr(0)))
}

func TestStoreOfTheProgram(t *testing.T) {
	c := newCluster(t, 2)
	const rank = "TUTTI_INTERFACE=eth %s=%s RANK_PROGRAM %d 2"
	c.succeed(c.start(0, rank, storeVariable, c.dir, 0), c.start(1, rank, storeVariable, c.dir, 1))
	c.joined(c.Addr, 0, 1)
}

func TestIDMadeInC(t *testing.T) {
	compiler, library := need(t, "", "gcc"), "../../../cmd/libtutti/"
	c := newCluster(t, 2)
	maker := c.write("maker.c", `#include <stdio.h>
#include "loader.h"
int main(void) {
  tutti_id id;
  if (make_id(&id, NULL) != 0) return 1;
  for (size_t i = 0; i < sizeof id.bytes; i++) printf("%02x", (unsigned char)id.bytes[i]);
}`)
	out, err := exec.Command(compiler, "-I"+library+"shim", "-I"+library+"include", "-o", c.dir+"/maker", maker, library+"shim/loader.c", "-ldl", "-pthread").CombinedOutput() //nolint:gosec // the test's own files
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, addr := range []func(int) netip.Addr{c.Addr, c.Addr6} {
		c.succeed(c.start(0, "./maker > id"))
		id, err := os.ReadFile(c.dir + "/id")
		c.check(err)
		const rank = "TUTTI_INTERFACE=eth0 %s=%s RANK_PROGRAM %d 2"
		c.succeed(c.start(0, rank, idVariable, id, 0), c.start(1, rank, idVariable, id, 1))
		c.joined(addr, 0, 1)
		c.succeed(c.start(0, "ip -4 address flush dev eth0"), c.start(1, "ip -4 address flush dev eth0"))
	}
}

func TestLocalJobsListenOnNoNetwork(t *testing.T) {
	c := newCluster(t, 1)
	const waiting = "RANK=0 WORLD_SIZE=2 TUTTI_WARN_AFTER=0.3 %s RANK_PROGRAM 0 2"
	var id bootstrap.ID
	c.Do(0, func() { id = bootstrap.NewID() })
	for _, variables := range []string{
		"MASTER_ADDR=localhost MASTER_PORT=29500",
		"MASTER_ADDR=node0 MASTER_PORT=29501 LOCAL_WORLD_SIZE=2",
		fmt.Sprintf("TUTTI_JOB=j %s=%x", idVariable, id),
		storeVariable + "=" + c.dir,
	} {
		c.out.Reset()
		c.start(0, waiting, variables)
		c.await("has waited")
	}
	c.out.Reset()
	c.succeed(c.start(0, "ss -Hltn"))
	if got := c.out.String(); strings.Count(got, "LISTEN") != 1 || !strings.Contains(got, "127.0.0.1:29500") {
		t.Errorf("the listeners are %s", got)
	}
}
