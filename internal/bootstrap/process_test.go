package bootstrap

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/fault"
)

const nobody = 65534

func TestProcessesAndGoroutines(t *testing.T) {
	for name, newJob := range map[string]func(*testing.T, int) *job{"job": namedJob, "port": portJob} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, 6)
			one, five := j.here(1), j.here(5)
			pair, leaders := j.child(2, 4), j.child(0, 3)
			p := one.joined()
			pair.joinedWith(five.joined())
			leaders.joinedWith(p)
			for rank, c := range map[int]*child{0: leaders, 2: pair, 3: leaders, 4: pair} {
				if m := p.Members[rank]; m.PID != c.cmd.Process.Pid || p.Segment[rank] != byte(rank+1) {
					t.Errorf("rank %d has pid %d and wrote %d", rank, m.PID, p.Segment[rank])
				}
			}
			if m := p.Members; m[0].Process != m[3].Process || m[0].Process == m[2].Process || m[0].Host != m[1].Host {
				t.Errorf("wrong identities: %+v", m)
			}

			// Once more, with the first communicator open and the leader last.
			one, five = j.here(1), j.here(5)
			pair.do("begin")
			leaders.do("begin")
			pair.joinedWith(five.joined())
			if leaders.joinedWith(one.joined()); one.party.ID == p.ID || one.party.Family != p.Family {
				t.Errorf("first %s, then %s", describe(p), describe(one.party))
			}
		})
	}
}

// More processes than one message has descriptors, each limited to 1024 of them. Only an ordinary
// user is limited in the descriptors that it has in flight.
func TestManyProcesses(t *testing.T) {
	j := namedJob(t, maxDescriptors+3)
	var s script
	if os.Geteuid() == 0 {
		s.User = nobody
	}
	var children []*child
	for rank := range j.size {
		s.Ranks = []int{rank}
		children = append(children, j.start(s))
	}
	want := children[0].do("result")
	wantText(t, want, "joined")
	for rank, c := range children {
		if got := c.do("result"); got != want {
			t.Errorf("rank %d says %q, and rank 0 %q", rank, got, want)
		}
	}
	children[1].do("watch")
	children[j.size-1].kill()
	wantText(t, children[1].line(), fmt.Sprint("dead ", j.size-1))
}

func TestFamilyIsAdopted(t *testing.T) {
	j := portJob(t, 2)
	leader, c := j.here(0), j.child(1)
	c.joinedWith(leader.joined())
	if own := joinAll(t, byID(), 1, Config{})[0]; own.Family != leader.party.Family {
		t.Error("two parties led by one process are of different families")
	}
	wantText(t, c.do("alone"), fmt.Sprintf("%x", leader.party.Family))
	if leaderFamily("a") != derive("family of job", []byte("a")) || leaderFamily("a") == leaderFamily("b") {
		t.Error("a job's family does not follow from its name")
	}
}

func TestLateDuplicateProcess(t *testing.T) {
	j := portJob(t, 2)
	leader, first := j.here(0), j.child(1)
	first.joinedWith(leader.joined())
	for rank := range 2 {
		wantText(t, j.child(rank).do("result"), "JoinError", fmt.Sprintf("rank %d was claimed twice", rank))
	}

	// The successor of a process that has ended is no duplicate, even if it is early.
	deaths := watchDeaths(leader.party)
	first.kill()
	wantDeaths(t, deaths, 1)
	successor := j.child(1)
	successor.joinedWith(j.here(0).joined())
}

func TestDeathDuringJoin(t *testing.T) {
	for _, forked := range []bool{false, true} {
		t.Run(fmt.Sprint("guest, forked=", forked), func(t *testing.T) {
			j := namedJob(t, 4)
			calls, victim := []*call{j.here(0), j.here(1)}, j.child(2)
			awaitOnly(t, j.at, 3)
			if forked {
				victim.do("fork")
			}
			victim.kill()
			for _, c := range calls {
				failed[*fault.PeerError](c, "rank 2 died")
			}
		})
		t.Run(fmt.Sprint("leader, forked=", forked), func(t *testing.T) {
			j := namedJob(t, 3)
			victim, survivor := j.child(0), j.here(1)
			eventually(t, "the leader's lifeline arrives", func() bool {
				held.mu.Lock()
				defer held.mu.Unlock()
				return len(held.lines) == 1
			})
			if forked {
				victim.do("fork")
			}
			victim.kill()
			failed[*fault.PeerError](survivor, "rank 0 died")
		})
	}
}

func TestStoppedLeaderCannotHoldAGuest(t *testing.T) {
	j := namedJob(t, 2)
	leader := j.child(0)
	check(leader.cmd.Process.Signal(unix.SIGSTOP))
	check(unix.Waitid(unix.P_PID, leader.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
	failed[*fault.TimeoutError](begin(t, j.at(1, 2), Config{Timeout: tick}), "waiting for rank 0")
	check(leader.cmd.Process.Signal(unix.SIGCONT))
	leader.joinedWith(j.here(1).joined())
}

func TestAnotherUserCannotDisturb(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can start a process of another user")
	}
	j := portJob(t, 2)
	leader := j.here(0)
	gatheringAt(t, j.at, "")
	for rank := range 2 {
		wantText(t, j.start(script{Ranks: []int{rank}, User: nobody}).do("result"), "JoinError", "another user (uid 0, not 65534)")
	}
	j.child(1).joinedWith(leader.joined())
}

func TestDescriptorsAreCloseOnExec(t *testing.T) {
	j := portJob(t, 3)
	before := descriptors()
	calls, c := []*call{j.here(0), j.here(1)}, j.child(2)
	for _, call := range calls {
		call.joined().Watch(func(int) {})
	}
	c.joinedWith(calls[0].party)
	for fd, target := range descriptors() {
		flags, err := unix.FcntlInt(uintptr(must(strconv.Atoi(fd))), unix.F_GETFD, 0)
		if before[fd] != target && err == nil && flags&unix.FD_CLOEXEC == 0 {
			t.Errorf("%s would survive exec", target)
		}
	}
}

func TestAPortNamesTheFamilyOfAJobWithoutAName(t *testing.T) {
	at := func(port string) [16]byte {
		t.Setenv("MASTER_PORT", port)
		return leaderFamily("")
	}
	if first := at("1"); first == at("2") || first != at("1") {
		t.Error("the family does not follow from the port")
	}
}
