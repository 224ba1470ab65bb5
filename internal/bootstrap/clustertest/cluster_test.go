package clustertest

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/netnstest"
	"github.com/tutti/tutti/internal/transcript"
)

// A cluster has the hosts node0, node1 and so on. As on Debian, each resolves its own name to 127.0.1.1.
type cluster struct {
	*netnstest.Network
	t    *testing.T
	dir  string
	ssh  string // a script that runs a command line on a host
	self string
	out  transcript.Buffer // of all commands
}

func newCluster(t *testing.T, hosts int) *cluster {
	t.Parallel()
	c := &cluster{Network: netnstest.New(t, hosts), t: t, dir: t.TempDir()}
	var err error
	c.self, err = os.Executable()
	c.check(err)
	script := "#!/bin/sh\nhost=$1; shift\ncase $host in\n"
	for host := range hosts {
		names := "127.0.0.1 localhost\n"
		for other := range hosts {
			addr := c.Addr(other)
			if other == host {
				addr = netip.MustParseAddr("127.0.1.1")
			}
			names += fmt.Sprintf("%v node%d\n", addr, other)
		}
		c.write(fmt.Sprintf("node%d.hosts", host), names)
		script += fmt.Sprintf("node%d) enter='%s';;\n", host, strings.Join(c.Prefix(host), " "))
	}
	c.write("resolv.conf", "nameserver 127.0.0.1\n")
	c.ssh = c.write("on", script+fmt.Sprintf(`*) exit 255;;
esac
exec $enter unshare --uts --mount sh -ec "hostname $host; mount --bind %[1]s/$host.hosts /etc/hosts; mount --bind %[1]s/resolv.conf /etc/resolv.conf; $*"
`, c.dir))
	t.Cleanup(func() {
		if t.Failed() || testing.Verbose() {
			t.Log("the output was:\n" + c.out.String())
		}
	})
	return c
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) write(name, text string) string {
	// A child that another test forks meanwhile would hold the file open for writing, and Linux runs no such file.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path := filepath.Join(c.dir, name)
	c.check(os.WriteFile(path, []byte(text), 0o700)) //nolint:gosec // some are scripts
	return path
}

// need returns the path of a program, which the variable may give.
func need(t *testing.T, variable, program string) string {
	t.Helper()
	path, err := exec.LookPath(cmp.Or(os.Getenv(variable), program))
	if err != nil {
		lacking := t.Skipf
		if os.Getenv("REQUIRE_CLUSTER") == "1" {
			lacking = t.Fatalf
		}
		lacking("needs %s: %v", cmp.Or(variable, program), err)
	}
	return path
}

// start runs a command line on a host, in which RANK_PROGRAM stands for a rank. The result waits for it.
func (c *cluster) start(host int, format string, args ...any) (wait func() error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	line := strings.ReplaceAll(fmt.Sprintf(format, args...), "RANK_PROGRAM", c.self+" "+rankArgument)
	cmd := exec.CommandContext(ctx, c.ssh, fmt.Sprint("node", host), line) //nolint:gosec // the test's own script
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.dir, "GORACE=atexit_sleep_ms=0", "OMP_NUM_THREADS=1"}
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.dir, &c.out, &c.out
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, 10*time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	c.check(cmd.Start())
	wait = sync.OnceValue(func() error { defer cancel(); return cmd.Wait() })
	c.t.Cleanup(func() { _ = wait() }) // the test's context has ended by then
	return wait
}

func (c *cluster) succeed(waits ...func() error) {
	c.t.Helper()
	for _, wait := range waits {
		c.check(wait())
	}
}

func (c *cluster) fail(wait func() error, phrases ...string) {
	c.t.Helper()
	if wait() == nil {
		c.t.Error("the command succeeded")
	}
	for _, phrase := range phrases {
		if !strings.Contains(c.out.String(), phrase) {
			c.t.Errorf("the output lacks %q", phrase)
		}
	}
}

func (c *cluster) await(phrase string) {
	c.t.Helper()
	for began := time.Now(); !strings.Contains(c.out.String(), phrase); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > patience {
			c.t.Fatalf("nobody said %q", phrase)
		}
	}
}

// joined checks what each rank last said, given its host and what gives a host's address.
func (c *cluster) joined(addr func(host int) netip.Addr, hosts ...int) {
	c.t.Helper()
	for rank, host := range hosts {
		want := fmt.Sprint("hosts ", hosts)
		if slices.Max(hosts) > 0 {
			want += fmt.Sprintf(" on %s (%v)", netnstest.Interface, addr(host))
		}
		said := regexp.MustCompile(fmt.Sprintf(`rank %d \((?:%[1]d|-1) in the job, restart \d+\) joined (.*)\.\n`, rank)).FindAllStringSubmatch(c.out.String(), -1)
		if len(said) == 0 || said[len(said)-1][1] != want {
			c.t.Errorf("rank %d said %q, want %q", rank, said, want)
		}
	}
}
