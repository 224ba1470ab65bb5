package link

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/netnstest"
	"github.com/tutti/tutti/internal/ranktest"
)

func needPidfd(t *testing.T) {
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		t.Skipf("needs pidfd_open: %v", err)
	}
	_ = unix.Close(fd)
}

func TestDeathEndsBlockedCalls(t *testing.T) {
	for _, forked := range []bool{false, true} {
		t.Run(fmt.Sprint("forked=", forked), func(t *testing.T) {
			eachKind(t, func(t *testing.T, kind Kind) {
				p, k := meetPeer(t, kind)
				if forked {
					needPidfd(t)
					p.order("fork")
				}
				read, wrote := block(t, k)
				killed := time.Now()
				p.signal(syscall.SIGKILL) // and it stays a zombie
				wantError(t, "Read", await(t, "Read", read), ErrDied)
				wantError(t, "Write", await(t, "Write", wrote), ErrDied)
				await(t, "Gone", k.Gone())
				t.Logf("the death took %v to show", time.Since(killed))
				ranktest.Equal(t, "Present", k.Present(), false)
			})
		})
	}
}

func TestLastWordsAreRead(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		p, k := meetPeer(t, kind)
		p.order("write")
		if kind == UCX { // where nothing moves once the writer is dead, unless it has closed
			p.order("close")
		}
		p.kill()
		await(t, "Ended", k.Ended())
		words := make([]byte, len("last words"))
		wantError(t, "Read", k.Read([][]byte{words}), nil)
		ranktest.Equal(t, "what was read", string(words), "last words")
		wantError(t, "one more Read", k.Read([][]byte{words}), k.Err())
	})
}

func TestGoneWaitsForThePeersProgram(t *testing.T) {
	for _, c := range []struct {
		end             string
		forked, noPidfd bool
	}{
		{end: "close"}, {end: "close", forked: true},
		{end: "kill"}, {end: "kill", forked: true}, {end: "kill", forked: true, noPidfd: true},
		{end: "exec"}, {end: "exec", forked: true}, {end: "exec", noPidfd: true},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			leaveNoFiles(t)
			p := startPeer(t, role{Settings: settingsFor(Unix, ""), NoPidfd: c.noPidfd})
			k := listen(t, settingsFor(Unix, ""), "").dial(t, p.address)
			ranktest.Equal(t, "PID", k.PID, p.cmd.Process.Pid)
			if c.forked {
				p.order("fork")
			}
			k.Break(errors.New("revoked"))
			wantWords(t, p.order("wait"), "broke the connection: revoked")
			time.Sleep(20 * time.Millisecond)
			ranktest.Equal(t, "Gone and Present after Break", []bool{isClosed(k.Gone()), k.Present()}, []bool{false, true})

			if c.end == "kill" {
				p.kill()
			} else {
				p.order(c.end)
			}
			ranktest.Equal(t, "Present, with no wait", k.Present(), false)
			await(t, "Gone", k.Gone())
		})
	}
}

func TestSilenceEndsOnlyALinkBetweenHosts(t *testing.T) {
	const limit = 400 * time.Millisecond
	eachKind(t, func(t *testing.T, kind Kind) {
		p := startPeer(t, role{Settings: settingsFor(kind, "b")}) // which has a long limit of its own
		s := settingsFor(kind, "a")
		s.HeartbeatTimeout = limit
		k := listen(t, s, "").dial(t, p.address)
		read, wrote := block(t, k)
		if kind == TCP {
			time.Sleep(limit * 3 / 2)
			wantError(t, "a link with a full stream", k.Err(), nil)
		}
		p.signal(syscall.SIGSTOP)
		want := ErrLost
		if kind == Unix {
			time.Sleep(limit * 3 / 2)
			wantError(t, "a paused peer", k.Err(), nil)
			want = ErrDied
			p.kill()
		}
		wantError(t, "Read", await(t, "Read", read), want)
		wantError(t, "Write", await(t, "Write", wrote), want)
	})
}

func TestACutEndsBothSides(t *testing.T) {
	network := netnstest.New(t, 2)
	ours, theirs := settingsFor(TCP, "a"), settingsFor(TCP, "b")
	ours.Interface, ours.HeartbeatTimeout = netnstest.Interface, 500*time.Millisecond
	theirs.Interface, theirs.HeartbeatTimeout = ours.Interface, ours.HeartbeatTimeout
	p := startPeer(t, role{Settings: theirs}, network.Prefix(1)...)
	ranktest.Equal(t, "the peer's address", p.address.TCP.Addr(), network.Addr(1))
	var l *Listener
	var k *Link
	var err error
	network.Do(0, func() {
		if l, err = Listen(Config{Settings: ours, Admit: (*Link).Close}); err == nil {
			t.Cleanup(l.Close)
			k, err = l.Dial(t.Context(), p.address)
		}
	})
	wantError(t, "Dial", err, nil)
	defer k.Close()
	read, wrote := block(t, k)

	network.Cut(1)
	wantError(t, "Read", await(t, "Read", read), ErrLost, "silent for 500ms", "TUTTI_HEARTBEAT_TIMEOUT")
	wantError(t, "Write", await(t, "Write", wrote), ErrLost)
	wantWords(t, p.order("wait"), "silent for 500ms")

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	network.Do(0, func() { _, err = l.Dial(ctx, p.address) })
	wantError(t, "a Dial across the cut", err, context.DeadlineExceeded, p.address.TCP.String())
}
