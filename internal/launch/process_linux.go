package launch

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// sweepLimit bounds the wait for killed processes, which a stuck driver can keep alive.
const sweepLimit = 10 * time.Second

// adoptOrphans makes this process the parent of any descendant that loses its own.
func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// A process is what /proc/PID/stat says.
type process struct {
	pid, parent, session int
	exiting              bool // it has begun to exit, though it may not be ready to reap
}

func inspect(pid int) (p process, ok bool) {
	const exitingFlag = 0x4 // PF_EXITING
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The fields follow the command's name, which may hold any character.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) < 7 {
		return p, false
	}
	parent, _ := strconv.Atoi(fields[1])
	session, _ := strconv.Atoi(fields[3])
	flags, _ := strconv.Atoi(fields[6])
	return process{pid, parent, session, fields[0] == "Z" || flags&exitingFlag != 0}, true
}

// children lists this process's children. Until they are reaped their ids cannot be reused, so
// signalling them never hits a stranger.
func children() []process {
	entries, _ := os.ReadDir("/proc")
	self := os.Getpid()
	var found []process
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := inspect(pid); ok && p.parent == self {
				found = append(found, p)
			}
		}
	}
	return found
}

// killChildren kills and reaps the chosen children, then those that it inherits from them.
func killChildren(chosen func(process) bool) {
	for deadline := time.Now().Add(sweepLimit); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		found := false
		for _, p := range children() {
			if chosen(p) {
				found = true
				_ = unix.Kill(p.pid, unix.SIGKILL)
				_, _ = unix.Wait4(p.pid, nil, unix.WNOHANG, nil)
			}
		}
		if !found {
			return
		}
	}
}

// killAdopted kills what a dead supervisor left to the launcher. Children in the launcher's own
// session are not the job's: a shell leaves them there for `> >(tee log)`.
func killAdopted() {
	session, _ := unix.Getsid(0)
	killChildren(func(p process) bool { return p.session != session })
}

// reap collects every child that has ended, and reports whether any child remains.
func reap() (ended map[int]unix.WaitStatus, remaining bool) {
	ended = map[int]unix.WaitStatus{}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid > 0 {
			ended[pid] = status
		} else if !errors.Is(err, unix.EINTR) {
			return ended, err == nil
		}
	}
}

// An exitLog tells in which order ranks ended. Reaping cannot: of several dead children, wait returns
// the eldest. Epoll lists descriptors in the order in which they became ready. On a kernel without
// pidfds the log stays empty.
type exitLog struct {
	epoll int
	ended []int // process ids, earliest first
}

func newExitLog() (*exitLog, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &exitLog{epoll: epoll}, err
}

func (l *exitLog) watch(pid int) {
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(fd), Pad: int32(pid)}
		_ = unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, fd, &event)
	}
}

// sort puts ranks that have ended in the order in which they did.
func (l *exitLog) sort(ranks []*rank) {
	events := make([]unix.EpollEvent, MaxRanks)
	n, _ := unix.EpollWait(l.epoll, events, 0)
	for _, event := range events[:max(n, 0)] {
		_ = unix.Close(int(event.Fd))
		l.ended = append(l.ended, int(event.Pad))
	}
	slices.SortStableFunc(ranks, func(a, b *rank) int {
		return slices.Index(l.ended, a.pid) - slices.Index(l.ended, b.pid)
	})
}

// unread returns how many bytes wait in a pipe.
func unread(pipe *os.File) (nbytes int) {
	if conn, err := pipe.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { nbytes, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	}
	return nbytes
}

func isTerminal(file *os.File) (terminal bool) {
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) {
			_, err := unix.IoctlGetTermios(int(fd), unix.TCGETS)
			terminal = err == nil
		})
	}
	return terminal
}
