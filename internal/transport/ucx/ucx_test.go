package ucx

import (
	"bytes"
	"cmp"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/transporttest"
)

var testLibrary = cmp.Or(os.Getenv("TUTTI_UCX_LIBRARY"), defaultLibrary)

func unavailable(tb testing.TB, reason error) {
	tb.Helper()
	if os.Getenv("REQUIRE_CLUSTER") == "1" {
		tb.Fatal(reason)
	}
	tb.Skip(reason)
}

// over returns a factory for networks that use only these of UCX's transports.
func over(tb testing.TB, transports string, cfg Config) transporttest.Factory {
	tb.Helper()
	if _, err := load(testLibrary); err != nil {
		unavailable(tb, err)
	}
	tb.Setenv("UCX_TLS", transports)
	cfg.Library = testLibrary
	return func(g *gate.Gate, rank, size int) (transport.Network, error) { return New(g, rank, size, cfg) }
}

func TestContract(t *testing.T) {
	each(t, func(t *testing.T, transports string) {
		var log logBuffer
		transporttest.Contract(t, over(t, transports, Config{Log: log.logger()}))
		if strings.Contains(log.String(), errDestroyed.Error()) {
			t.Error("a lane needed its last resort")
		}
	})
}

func each(t *testing.T, body func(t *testing.T, transports string)) {
	for _, transports := range []string{"tcp", "sm"} {
		t.Run(transports, func(t *testing.T) { body(t, transports) })
	}
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(b, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// pass sends a message from rank 0 to rank 1.
func pass(ranks []*transporttest.Rank, nbytes int) {
	transporttest.Together(
		func() { ranks[0].Finish(ranks[0].Post(1, nbytes, nbytes)) },
		func() { ranks[1].Expect(0, nbytes, nbytes) },
	)
}

func wantJoinError(t *testing.T, err error, words ...string) {
	t.Helper()
	if _, ok := errors.AsType[*fault.JoinError](err); !ok {
		t.Fatalf("got %v, want a JoinError", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not mention %q", err, word)
		}
	}
}

func newGate(t *testing.T) *gate.Gate {
	t.Helper()
	g, err := gate.Listen(gate.Interface{Name: "lo", Addr: netip.MustParseAddr("127.0.0.1")})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(g.Close)
	return g
}

func TestMissingLibrary(t *testing.T) {
	for library, cause := range map[string]string{filepath.Join(t.TempDir(), defaultLibrary): defaultLibrary, "libm.so.6": "ucp_get_version"} {
		_, err := New(newGate(t), 0, 2, Config{Library: library})
		wantJoinError(t, err, "cannot load UCX", cause, "TUTTI_UCX_LIBRARY", "TUTTI_TRANSPORT=tcp")
	}
}

func TestNoUsableTransport(t *testing.T) {
	_, err := over(t, "nonesuch", Config{})(newGate(t), 0, 2)
	wantJoinError(t, err, "cannot start UCX", "interface lo", "UCX_TLS")
}

func TestStartChecksAddresses(t *testing.T) {
	n, err := over(t, "tcp", Config{})(newGate(t), 0, 2)
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close(0)
	own := n.Address()
	for _, bad := range [][]byte{nil, own[1:]} {
		wantJoinError(t, n.Start([][]byte{own, bad}), "rank 1")
	}
	wantJoinError(t, n.Start([][]byte{own}), "rank 1")
}

func TestLoadingLeavesSignalsAlone(t *testing.T) {
	pass(transporttest.NewWorld(t, over(t, "tcp", Config{}), 2), 1)
	if _, set := os.LookupEnv("UCX_ERROR_SIGNALS"); set {
		t.Error("UCX_ERROR_SIGNALS is still set")
	}
	defer func() {
		if recover() == nil {
			t.Error("a nil pointer caused no panic")
		}
	}()
	var l *link
	t.Log(l.peer) //nolint:govet // the fault is the point
}

func TestFallBackIsLogged(t *testing.T) {
	each(t, func(t *testing.T, transports string) {
		var log logBuffer
		pass(transporttest.NewWorld(t, over(t, transports, Config{Log: log.logger()}), 2), 1)
		warned := strings.Contains(log.String(), `level=WARN msg="UCX falls back to TCP`)
		if warned != (transports == "tcp") || warned && !strings.Contains(log.String(), "tcp/lo") {
			t.Errorf("the log is:\n%s", &log)
		}
	})
}

// An eager send would be done without the receive, and would fill the receiver's memory.
func TestLongPayloadsGoByRendezvous(t *testing.T) {
	each(t, func(t *testing.T, transports string) {
		var log logBuffer
		ranks := transporttest.NewWorld(t, over(t, transports, Config{Log: log.logger()}), 2)
		pass(ranks, 1)
		op := ranks[0].Post(1, 0, wholeBytes+1)
		for range 30 {
			ranks[1].Progress()
			ranks[0].Sleep(nil, false, time.Millisecond)
		}
		if op.Done {
			t.Error("the send is done before its receive")
		}
		transporttest.Together(func() { ranks[0].Finish(op) }, func() { ranks[1].Expect(0, 0, wholeBytes+1) })
		if transports == "sm" && !strings.Contains(log.String(), "cma/memory") {
			t.Errorf("no path avoids a copy:\n%s", &log)
		}
	})
}

func TestUnusedLanesHaveNoWorker(t *testing.T) {
	ranks := transporttest.NewWorld(t, over(t, "tcp", Config{}), 2)
	pass(ranks, 1)
	for i := 1; i < transport.NumLanes; i++ {
		l := ranks[0].Network.Lane(i).(*lane)
		l.Arrivals(nil)
		if l.Sleep(nil, true, 1); l.lifelines.worker.Load() != nil {
			t.Errorf("lane %d has a worker", i)
		}
	}
}

func TestNoCommonPath(t *testing.T) {
	ranks := transporttest.NewWorld(t, func(g *gate.Gate, rank, size int) (transport.Network, error) {
		return over(t, []string{"tcp", "sm"}[rank], Config{})(g, rank, size)
	}, 2)
	if err := ranks[0].AwaitBroken(1); !strings.Contains(err.Error(), "UCX has no path") {
		t.Error(err)
	}
}

func TestBadEnvelopeBreaksOnlyItsLink(t *testing.T) {
	word := func(k kind, number, nbytes int) envelope {
		e := make(envelope, nbytes)
		e.encode(k, number)
		return e
	}
	cases := []struct {
		name     string
		envelope envelope
	}{
		{"short", envelope{1, 2, 3}},
		{"oversized", word(whole, 1<<20, headBytes+1<<20)},
		{"huge offer", word(offer, 1<<50, headBytes)},
		{"unearned credit", word(credit, windowBytes, wordBytes)},
	}
	ranks := transporttest.NewWorld(t, over(t, "sm", Config{}), 2+len(cases))
	for i, c := range cases {
		rogue := ranks[2+i]
		rogue.Finish(rogue.Post(0, i, 10))
		l := rogue.Lane.(*lane)
		l.mu.Lock()
		l.orphans = append(l.orphans, c.envelope)
		l.worker.free(l.worker.send(l.links[0].endpoint, uint64(2+i), c.envelope, 0))
		l.mu.Unlock()
		ranks[0].Expect(2+i, i, 10)
		if err := ranks[0].AwaitBroken(2 + i); !strings.Contains(err.Error(), "the peer sent") && !strings.Contains(err.Error(), "the limit") {
			t.Errorf("%s: %v", c.name, err)
		}
	}
	pass(ranks, 1<<20)
}

func TestWindowBoundsWhatAPeerCanStore(t *testing.T) {
	ranks := transporttest.NewWorld(t, over(t, "sm", Config{}), 2)
	pass(ranks, 1)
	sender, receiver := ranks[0].Lane.(*lane), ranks[1].Lane.(*lane)
	sender.mu.Lock()
	sender.links[1].window = 1 << 30
	sender.mu.Unlock()
	for i := range 2 * windowBytes / transport.EagerBytes {
		ranks[0].Post(1, i, transport.EagerBytes)
	}
	ranks[1].Await("the link to end", nil, false, func() bool {
		receiver.mu.Lock()
		defer receiver.mu.Unlock()
		return receiver.links[0].err != nil
	})
	if k := receiver.links[0]; !errors.Is(k.err, errMalformed) || k.inbox.Len()*transport.EagerBytes > windowBytes {
		t.Errorf("the link ended with %d messages stored: %v", k.inbox.Len(), k.err)
	}
}

func TestLastResort(t *testing.T) {
	ranks := transporttest.NewWorld(t, over(t, "sm", Config{}), 3)
	pass(ranks, 1)
	op := ranks[0].Post(1, 0, 1<<20)
	l := ranks[0].Lane.(*lane)
	l.mu.Lock()
	l.destroy()
	l.mu.Unlock()
	for peer := 1; peer <= 2; peer++ {
		if err := ranks[0].AwaitBroken(peer); !errors.Is(err, errDestroyed) || op.Done {
			t.Errorf("rank %d: %v, and the send is done: %v", peer, err, op.Done)
		}
	}
	if stats := ranks[0].Network.(*Network).Stats(); stats.Entries != 0 {
		t.Errorf("the payload is still registered: %+v", stats)
	}
}

func FuzzDecoders(f *testing.F) {
	for k, shape := range map[kind][2]int{whole: {3, headBytes + 3}, offer: {1 << 30, headBytes}, credit: {9, wordBytes}, commit: {0, wordBytes}} {
		e := make(envelope, shape[1])
		e.encode(k, shape[0])
		f.Add([]byte(e))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if address := readAddress(bytes.NewReader(data)); address != nil {
			var again bytes.Buffer
			if err := writeAddress(&again, address); err != nil || len(address) == 0 || !bytes.HasPrefix(data, again.Bytes()) {
				t.Fatalf("read the address %x: %v", address, err)
			}
		}
		e := envelope(data)
		k, number, err := e.decode()
		if err != nil {
			return
		}
		again := make(envelope, wordBytes)
		if again.encode(k, number); !bytes.HasPrefix(e, again) || number < 0 || number > maxPayloadBytes {
			t.Fatalf("decoded kind %d and number %d", k, number)
		}
		if k == whole && len(e.payload()) != number || k == offer && len(e.payload()) != 0 {
			t.Fatalf("a message of %d bytes came with %d", number, len(e.payload()))
		}
	})
}

func BenchmarkSpeed(b *testing.B) {
	for _, transports := range []string{"tcp", "sm"} {
		b.Run(transports, func(b *testing.B) { transporttest.Benchmark(b, over(b, transports, Config{})) })
	}
}
