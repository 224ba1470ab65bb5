package hotline

import (
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/fault"
)

const secret = "swordfish"

var died = &fault.PeerError{Peer: 2, Op: "all-reduce #7", Cause: "died"}

func listen(t *testing.T) (l *Listener, job string) {
	t.Helper()
	job = rand.Text()
	l, err := Listen(job, secret)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	_ = l.conn.SetReadDeadline(time.Now().Add(30 * time.Second))
	return l, job
}

func TestFaultsKeepTheirType(t *testing.T) {
	l, job := listen(t)
	mismatch := &fault.MismatchError{Op: "broadcast #1", Field: "root", Odd: []int{1},
		Sides: []fault.Side{{Ranks: []int{0, 2}, Value: "0"}, {Ranks: []int{1}, Value: "1"}}}
	for _, c := range []struct{ sent, want error }{
		{died, died},
		{mismatch, mismatch},
		{errors.New("no cheese"), &fault.PeerError{Peer: 3, Cause: "failed: no cheese"}},
	} {
		Report(job, secret, 3, c.sent)
		if got, err := l.Next(); err != nil || !reflect.DeepEqual(got, Fault{3, c.want}) {
			t.Errorf("sent %v, got %v, %v", c.sent, got, err)
		}
	}
}

func TestOnlyTheJobsReportsArrive(t *testing.T) {
	l, job := listen(t)
	Report(job, "another secret", 0, died)
	Report(rand.Text(), secret, 1, died)
	Report("", "", 2, died)
	Report(job, secret, 3, nil)
	Report(job, secret, 4, died)
	if got, err := l.Next(); err != nil || got.Rank != 4 {
		t.Errorf("got %v, %v; want the report of rank 4", got, err)
	}
	if name := address(job, secret).Name; strings.Contains(name, secret) {
		t.Errorf("the name %s shows the secret", name)
	}
}

func TestAnotherUserIsIgnored(t *testing.T) {
	l, job := listen(t)
	l.user++
	Report(job, secret, 0, died)
	_ = l.conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	if got, err := l.Next(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestReportGivesUpOnAStalledLauncher(t *testing.T) {
	l, job := listen(t)
	for began := time.Now(); time.Since(began) < sendLimit; { // until a report has met a full queue
		began = time.Now()
		Report(job, secret, 0, died)
	}
	if got, err := l.Next(); err != nil || !reflect.DeepEqual(got.Err, died) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestFinishKeepsQueuedReports(t *testing.T) {
	l, job := listen(t)
	Report(job, secret, 1, died)
	l.Finish()
	if got, err := l.Next(); err != nil || got.Rank != 1 {
		t.Errorf("got %v, %v; want the report of rank 1", got, err)
	}
	if got, err := l.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, %v; want the end", got, err)
	}
}

func TestCloseEndsNext(t *testing.T) {
	l, _ := listen(t)
	time.AfterFunc(time.Millisecond, func() { _ = l.Close() })
	if _, err := l.Next(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v", err)
	}
}
