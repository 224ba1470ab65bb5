package netnstest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const ownNamespace = "/proc/thread-self/ns/net"

func newNamespace() (space *os.File, err error) {
	err = away(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		space, err = os.Open(ownNamespace)
		return err
	})
	return space, err
}

func within(space *os.File, f func() error) error {
	return away(func() error { return enter(space) }, f)
}

func enter(space *os.File) error { return unix.Setns(int(space.Fd()), unix.CLONE_NEWNET) }

// away calls f after leave has moved this thread, and brings the thread back. Letting it end instead
// would kill the processes that it once started, through their Pdeathsig.
func away(leave, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(ownNamespace)
	if err != nil {
		return err
	}
	defer func() { _ = home.Close() }() // it was only read
	// Leaving may be allowed where coming back is not.
	if err := enter(home); err != nil {
		return err
	}
	if err := leave(); err != nil {
		return err
	}
	defer func() {
		if err := enter(home); err != nil {
			panic(fmt.Sprintf("a thread is stuck in a test's namespace: %v", err))
		}
	}()
	return f()
}

// awaitCarriers waits until every interface that is up also runs, which the kernel notes a little later.
func awaitCarriers() error {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		devices, err := net.Interfaces()
		if err != nil || !slices.ContainsFunc(devices, func(d net.Interface) bool { return d.Flags&(net.FlagUp|net.FlagRunning) == net.FlagUp }) {
			return err
		}
	}
	return errors.New("an interface has no carrier")
}
