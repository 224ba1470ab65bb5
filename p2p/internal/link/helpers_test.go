package link

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transport/ucx"
)

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		playPeer(role)
	}
	time.Sleep(time.Microsecond) // Go's poller opens its descriptors for the first timer, before any are counted
	goleak.VerifyTestMain(m)
}

// patience bounds waits for what must happen at once. It is no target: the machine may be busy.
const patience = 10 * time.Second

var ucxLibrary = os.Getenv("TUTTI_UCX_LIBRARY")

// settingsFor returns those of one of two sides, whose link will be of a kind.
func settingsFor(kind Kind, side string) settings.Settings {
	s := settings.Settings{Interface: "lo", HeartbeatTimeout: time.Minute, UCXLibrary: ucxLibrary}
	if kind != Unix {
		s.HostID = side
	}
	if kind == UCX {
		s.Transport = "ucx"
	}
	return s
}

func needUCX(t testing.TB) {
	t.Helper()
	if err := ucx.Load(cmp.Or(ucxLibrary, "libucp.so.0")); err != nil && os.Getenv("REQUIRE_CLUSTER") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("needs UCX (TUTTI_UCX_LIBRARY): %v", err)
	}
}

// eachKind runs a test for each kind, and checks that it leaves no descriptor open.
func eachKind(t *testing.T, test func(t *testing.T, kind Kind)) {
	for _, kind := range []Kind{Unix, TCP, UCX} {
		t.Run(kind.String(), func(t *testing.T) {
			if kind == UCX {
				needUCX(t)
				warmUCX(t)
			}
			leaveNoFiles(t)
			test(t, kind)
		})
	}
}

var ucxIsWarm bool

// warmUCX has the library open the descriptors that it keeps for the life of the process.
func warmUCX(t *testing.T) {
	if !ucxIsWarm {
		a, b := pair(t, UCX)
		a.Close()
		b.Close()
		ucxIsWarm = true
	}
}

func leaveNoFiles(t testing.TB) {
	count := func() int { return len(ranktest.Must(os.ReadDir("/proc/self/fd"))(t)) }
	before := count()
	t.Cleanup(func() {
		if after := count(); after > before {
			t.Errorf("%d descriptors are open, and %d were before", after, before)
		}
	})
}

// A station is a listener with the links that it has admitted.
type station struct {
	*Listener
	admitted chan *Link
}

func listen(t testing.TB, s settings.Settings, hello string) station {
	t.Helper()
	admitted := make(chan *Link, 64)
	l := ranktest.Must(Listen(Config{Settings: s, Hello: []byte(hello), Admit: func(k *Link) { admitted <- k }}))(t)
	t.Cleanup(func() {
		for l.Close(); len(admitted) > 0; {
			(<-admitted).Close()
		}
	})
	return station{l, admitted}
}

func (s station) dial(t testing.TB, to Address) *Link {
	t.Helper()
	k := ranktest.Must(s.Dial(t.Context(), to))(t)
	t.Cleanup(k.Close)
	return k
}

func connect(t testing.TB, from, to station) (caller, called *Link) {
	t.Helper()
	caller, called = from.dial(t, to.Address()), await(t, "an admission", to.admitted)
	t.Cleanup(called.Close)
	return caller, called
}

func pair(t testing.TB, kind Kind) (caller, called *Link) {
	t.Helper()
	caller, called = connect(t, listen(t, settingsFor(kind, "a"), "a"), listen(t, settingsFor(kind, "b"), "b"))
	if caller.Kind != kind || called.Kind != kind {
		t.Fatalf("the link is %v and %v, since %s", caller.Kind, called.Kind, caller.Reason)
	}
	return caller, called
}

func await[T any](t testing.TB, what string, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		stacks := make([]byte, 1<<16)
		t.Fatalf("still waiting for %s\n%s", what, stacks[:runtime.Stack(stacks, true)])
	}
	return value
}

func start(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func wantError(t testing.TB, what string, err, want error, words ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s gives %v, want %v", what, err, want)
	}
	wantWords(t, fmt.Sprint(err), words...)
}

func wantWords(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q does not say %q", text, word)
		}
	}
}

func noise(seed uint64, nbytes int) []byte {
	b := make([]byte, nbytes)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(b)
	return b
}

// wantCarries checks that some bytes get from one end to the other.
func wantCarries(t testing.TB, from, to *Link) {
	t.Helper()
	data, got := noise(1, 100_000), make([]byte, 100_000)
	wrote := start(func() error { return from.Write([][]byte{data}) })
	wantError(t, "Read", await(t, "Read", start(func() error { return to.Read([][]byte{got}) })), nil)
	wantError(t, "Write", await(t, "Write", wrote), nil)
	if !bytes.Equal(got, data) {
		t.Fatal("other bytes arrived")
	}
}

// block starts a Read and a Write that cannot finish while the peer does nothing.
func block(t testing.TB, k *Link) (read, wrote <-chan error) {
	piece, pieces := make([]byte, 8<<10), make([][]byte, 1<<14)
	for i := range pieces {
		pieces[i] = piece
	}
	before := k.Moved()
	read = start(func() error { return k.Read([][]byte{make([]byte, 1<<20)}) })
	wrote = start(func() error { return k.Write(pieces) })
	ranktest.Eventually(t, "Moved to count part of a Write", func() bool { return k.Moved() > before })
	time.Sleep(5 * time.Millisecond) // mostly, they now sleep
	return read, wrote
}
