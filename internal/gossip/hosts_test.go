package gossip

import (
	"fmt"
	"syscall"
	"testing"
	"time"
)

const (
	hostTimeout = 6 * time.Second
	// TCP retransmits after about 3.3 and 6.6 s: not between this and the timeout.
	shortFault = 4 * time.Second
)

func (j *job) skipIfOverslept() {
	if lasted := time.Since(j.fault); lasted > hostTimeout*7/8 {
		j.t.Skipf("the machine is so busy that the fault lasted %v", lasted)
	}
}

func TestHostsAProcessIsKilledAfterOthersHaveClosed(t *testing.T) {
	t.Parallel()
	j := running(t, blocks(12, 3), hostTimeout, false)
	j.closeRanks(3, 4, 6, 11)
	j.fault = time.Now()
	j.signal(syscall.SIGKILL, 5)
	j.expect("5 died", j.all(3, 4, 5, 6, 11))
}

func TestHostsAStoppedProcessIsKilledWithUnreadBytes(t *testing.T) {
	t.Parallel()
	j := running(t, blocks(2, 1), hostTimeout, true)
	j.signal(syscall.SIGSTOP, 1)
	time.Sleep(hostTimeout / 8)
	j.fault = time.Now()
	j.signal(syscall.SIGKILL, 1)
	j.expect("1 died", []int{0})
}

func TestHostsAHostVanishes(t *testing.T) {
	t.Parallel()
	j := running(t, []int{0, 1, 2, 0, 1, 2, 0, 1, 1}, hostTimeout, true)
	j.closeRanks(8)
	j.tell("watch", 0)
	j.fault = time.Now()
	j.Cut(1)
	j.expectSplit(j.on(0, 2), []int{1, 4, 7})
}

func TestHostsASplitCutsTheOverlayOfOneSideApart(t *testing.T) {
	t.Parallel()
	j := running(t, blocks(8, 1), hostTimeout, false)
	j.Split([]int{0, 3}, j.all(0, 3)) // these two are not neighbours
	j.expectSplit([]int{0, 3}, j.all(0, 3))
}

func TestHostsOnlyTwoHostsCannotReachEachOther(t *testing.T) {
	t.Parallel()
	j := running(t, blocks(4, 1), hostTimeout, false)
	j.tell("watch", 0)
	j.Split([]int{0}, []int{2})
	j.expect("unreachable [2]", j.all(2))
	j.expect("unreachable [0]", []int{2})
}

func TestHostsAHostIsOutOfReachFromTheStart(t *testing.T) {
	t.Parallel()
	j := launch(t, blocks(4, 2), hostTimeout, false)
	j.Cut(1)
	j.start()
	j.expectSplit(j.on(0), j.on(1))
	for _, rank := range j.on(0) {
		j.await(rank, fmt.Sprintf("because cannot reach rank 2 at %v from interface eth0 (%v): no ", j.addresses[2], j.Addr(0)))
	}
}

func TestHostsAProcessStopsForGood(t *testing.T) {
	t.Parallel()
	j := running(t, blocks(6, 2), hostTimeout, false)
	j.signal(syscall.SIGSTOP, 3)
	j.expect("unreachable [3]", j.all(3))
	j.signal(syscall.SIGCONT, 3)
	j.await(3, "unreachable [2]") // the rank that gave it up
}

func TestHostsAProcessPauses(t *testing.T) {
	t.Parallel()
	j := running(t, blocks(4, 2), hostTimeout, false)
	j.tell("watch", j.all()...)
	j.signal(syscall.SIGSTOP, 2)
	time.Sleep(shortFault)
	j.signal(syscall.SIGCONT, 2)
	j.skipIfOverslept()
	j.expectCalm(hostTimeout)
}

func TestHostsTheWholeJobIsSuspendedForLongerThanTheTimeout(t *testing.T) {
	t.Parallel()
	j := running(t, blocks(4, 2), hostTimeout, false)
	j.signal(syscall.SIGSTOP, j.all()...)
	time.Sleep(hostTimeout)
	j.signal(syscall.SIGCONT, j.all()...)
	j.expectCalm(hostTimeout + hostTimeout/20)
}

func TestHostsACutHeals(t *testing.T) {
	t.Parallel()
	j := running(t, blocks(4, 2), hostTimeout, false)
	j.Cut(1)
	time.Sleep(shortFault)
	j.Heal()
	j.skipIfOverslept()
	j.expectCalm(hostTimeout + hostTimeout/20)
	j.fault = time.Now()
	j.signal(syscall.SIGKILL, 3)
	j.expect("3 died", j.all(3))
}

func TestHostsACutBetweenTwoOfThemHeals(t *testing.T) {
	t.Parallel()
	j := running(t, blocks(4, 1), hostTimeout, true)
	j.tell("watch", 0)
	j.Split([]int{0}, []int{2})
	time.Sleep(shortFault)
	j.Heal()
	j.skipIfOverslept()
	j.expectCalm(hostTimeout + hostTimeout/20)
}

func TestHostsARankClosesDuringACut(t *testing.T) {
	t.Parallel()
	j := running(t, blocks(2, 1), 8*hostTimeout, false)
	j.Cut(1)
	time.Sleep(2100 * time.Millisecond) // a ping is out, and is retransmitted before the goodbye
	j.closeRanks(1)
	time.Sleep(2 * time.Second)
	j.Heal()
	j.await(0, "1 closed")
	if alarms := j.alarms(0); len(alarms) > 0 {
		t.Errorf("rank 0 said %q", alarms)
	}
}
