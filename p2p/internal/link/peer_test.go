package link

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/settings"
)

const roleVariable = "TUTTI_TEST_LINK_PEER"

// A role is how a peer's process starts.
type role struct {
	Settings settings.Settings
	NoPidfd  bool
	User     int
}

// playPeer listens, prints its address, and then carries out orders on the first link that it admits.
func playPeer(encoded string) {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	var r role
	check(json.Unmarshal([]byte(encoded), &r))
	if r.NoPidfd {
		openPidfd = func(int, int) (int, error) { return -1, unix.ENOSYS }
	}
	if r.User != 0 {
		check(syscall.Setuid(r.User))
	}
	admitted := make(chan *Link, 1)
	l, err := Listen(Config{Settings: r.Settings, Admit: func(k *Link) { admitted <- k }})
	check(err)
	check(json.NewEncoder(os.Stdout).Encode(l.Address()))
	var k *Link
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); fmt.Println(k.Err()) {
		if k == nil {
			k = <-admitted
		}
		switch orders.Text() {
		case "serve":
			go serve(k) //nolint:errcheck // the test sees it
		case "write":
			check(k.Write([][]byte{[]byte("last words")}))
		case "fork":
			check(forkWithAllFiles())
		case "exec":
			check(syscall.Exec("/bin/sh", []string{"sh", "-c", "echo; read line"}, nil))
		case "close":
			k.Close()
		case "wait":
			<-k.Ended()
		}
	}
	os.Exit(0)
}

// forkWithAllFiles starts a child that has all of this process's descriptors, as one of fork(2)
// would, and that lasts until the test closes the peer's input.
func forkWithAllFiles() error {
	const lastingInput = 3
	files := []uintptr{lastingInput, ^uintptr(0), ^uintptr(0)}
	for fd := range 200 {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > lastingInput {
			files = append(files, uintptr(fd))
		}
	}
	_, err := syscall.ForkExec("/bin/sh", []string{"sh", "-c", "read line"}, &syscall.ProcAttr{Files: files})
	return err
}

// A peer is a process that runs playPeer.
type peer struct {
	t       testing.TB
	cmd     *exec.Cmd
	orders  io.Writer
	answers *bufio.Reader
	address Address
}

// startPeer runs the test's binary, after the words of prefix.
func startPeer(t testing.TB, r role, prefix ...string) *peer {
	t.Helper()
	words := append(prefix, os.Args[0]) //nolint:gocritic // prefix is the caller's to lose
	p := &peer{t: t, cmd: exec.Command(words[0], words[1:]...)}
	childInput, keepChild, err := os.Pipe()
	wantError(t, "making a pipe", err, nil)
	p.cmd.Env = append(os.Environ(), roleVariable+"="+string(ranktest.Must(json.Marshal(r))(t)))
	p.cmd.Stderr, p.cmd.ExtraFiles = os.Stderr, []*os.File{childInput}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p.orders, p.answers = ranktest.Must(p.cmd.StdinPipe())(t), bufio.NewReader(ranktest.Must(p.cmd.StdoutPipe())(t))
	wantError(t, "starting a peer", p.cmd.Start(), nil)
	t.Cleanup(func() {
		p.kill()
		_, _ = childInput.Close(), keepChild.Close()
	})
	wantError(t, "reading its address", json.Unmarshal([]byte(p.answer()), &p.address), nil)
	return p
}

func meetPeer(t testing.TB, kind Kind) (*peer, *Link) {
	t.Helper()
	p := startPeer(t, role{Settings: settingsFor(kind, "b")})
	k := listen(t, settingsFor(kind, "a"), "").dial(t, p.address)
	ranktest.Equal(t, "the kind", k.Kind, kind)
	return p, k
}

// order returns the link's Err as the peer sees it afterwards.
func (p *peer) order(what string) string {
	p.t.Helper()
	fmt.Fprintln(p.orders, what)
	return p.answer()
}

func (p *peer) answer() (line string) {
	p.t.Helper()
	err := await(p.t, "the peer", start(func() (err error) { line, err = p.answers.ReadString('\n'); return err }))
	wantError(p.t, "the peer", err, nil)
	return line
}

func (p *peer) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

func (p *peer) kill() {
	p.signal(syscall.SIGKILL)
	_ = p.cmd.Wait()
}
