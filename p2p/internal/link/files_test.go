package link

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/ranktest"
)

// someFiles returns count descriptors, which cycle through three files.
func someFiles(t *testing.T, count int) []int {
	var fds []int
	for range 3 {
		fds = append(fds, ranktest.Must(unix.MemfdCreate("test", unix.MFD_CLOEXEC))(t))
	}
	t.Cleanup(func() { closeAll(fds) })
	return slices.Repeat(fds, count)[:count]
}

func inodes(t *testing.T, fds []int) (all []uint64) {
	for _, fd := range fds {
		var stat unix.Stat_t
		wantError(t, "fstat", unix.Fstat(fd, &stat), nil)
		ranktest.Equal(t, "the flags", ranktest.Must(unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0))(t), unix.FD_CLOEXEC)
		all = append(all, stat.Ino)
	}
	return all
}

func wantPasses(t *testing.T, from, to *Link, count int) {
	t.Helper()
	sent := someFiles(t, count)
	wantError(t, "SendFiles", from.SendFiles(sent), nil)
	got := ranktest.Must(to.ReceiveFiles(count))(t)
	defer closeAll(got)
	ranktest.Equal(t, "the files", inodes(t, got), inodes(t, sent))
}

func TestFilesPassInOrder(t *testing.T) {
	leaveNoFiles(t)
	a, b := pair(t, Unix)
	for _, count := range []int{0, 1, filesAtOnce, filesAtOnce + 1, 700} {
		wantPasses(t, a, b, count)
		wantPasses(t, b, a, count)
	}
}

func TestUnwantedFilesAreDropped(t *testing.T) {
	leaveNoFiles(t)
	a, b := pair(t, Unix)
	wantError(t, "SendFiles", a.SendFiles(someFiles(t, 300)), nil)
	_, err := b.ReceiveFiles(2)
	wantWords(t, ranktest.Failure[error](t, err).Error(), "300 descriptors, not 2")

	wantError(t, "SendFiles", a.SendFiles(someFiles(t, 600)), nil)
	var limit unix.Rlimit
	wantError(t, "getrlimit", unix.Getrlimit(unix.RLIMIT_NOFILE, &limit), nil)
	wantError(t, "setrlimit", unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 400, Max: limit.Max}), nil)
	_, err = b.ReceiveFiles(600)
	wantError(t, "setrlimit", unix.Setrlimit(unix.RLIMIT_NOFILE, &limit), nil)
	wantError(t, "ReceiveFiles", err, errNoRoom)
	wantPasses(t, a, b, 5)
}

func TestAFailedSendEndsTheWaitForFiles(t *testing.T) {
	a, b := pair(t, Unix)
	received := start(func() error { _, err := b.ReceiveFiles(1); return err })
	wantError(t, "SendFiles", a.SendFiles([]int{-1}), unix.EBADF)
	wantError(t, "ReceiveFiles", await(t, "ReceiveFiles", received), ErrBroken, "descriptors")

	a, b = pair(t, TCP)
	wantError(t, "SendFiles", a.SendFiles(nil), errNotUnix)
	_, err := b.ReceiveFiles(0)
	wantError(t, "ReceiveFiles", err, errNotUnix)
}
