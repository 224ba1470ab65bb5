package bootstrap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tutti/tutti/internal/launcher"
)

// forever is longer than any step of a passing test.
const forever = 30 * time.Second

func TestMain(m *testing.M) {
	if script := os.Getenv(scriptVariable); script != "" {
		runChild(script)
		return
	}
	for _, name := range launchVariables {
		_ = os.Unsetenv(name)
	}
	goleak.VerifyTestMain(m)
}

var launchVariables = []string{
	"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "TUTTI_JOB", "TUTTI_SECRET",
	"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "JOB_COMPLETION_INDEX", "TUTTI_MASTER",
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func fixed(nbytes int) func(int) int { return func(int) int { return nbytes } }

// descriptors lists what this process has open.
func descriptors() map[string]string {
	open := map[string]string{}
	for _, entry := range must(os.ReadDir("/proc/self/fd")) {
		if target, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil {
			open[entry.Name()] = target
		}
	}
	return open
}

// checkLeaks fails the test if it leaves a descriptor or a segment behind.
func checkLeaks(t *testing.T) {
	gc := debug.SetGCPercent(-1) // a finalizer would hide a forgotten connection
	before := descriptors()
	t.Cleanup(func() {
		defer debug.SetGCPercent(gc)
		for fd, target := range descriptors() {
			if before[fd] != target {
				t.Errorf("descriptor %s is still open: %s", fd, target)
			}
		}
		if bytes.Contains(must(os.ReadFile("/proc/self/maps")), []byte("memfd:tutti")) {
			t.Error("a segment is still mapped")
		}
	})
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(began) > forever {
			t.Fatal("never happened: " + what)
		}
	}
}

// A place makes the meetings of one job.
type place func(rank, size int) Meeting

func byID() place { return atID(NewID()) }

func byStore() place {
	store := &memoryStore{}
	return func(rank, size int) Meeting { return FromStore(store, rank, size) }
}

func byJob() place { return atJob(newJob()) }

func newJob() string { return fmt.Sprintf("%x", randomKey()) }

func atJob(job string) place {
	return func(rank, size int) Meeting { return newMeeting(newJobVenue(job), job, rank, size) }
}

func byPort() place { return atPort(freeAddress()) }

func atPort(address string) place {
	return func(rank, size int) Meeting {
		return newMeeting(newPortVenue(launcher.Point{Address: address, Source: "MASTER_ADDR and MASTER_PORT"}), "", rank, size)
	}
}

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer stopListening(listener)
	return listener.Addr().String()
}

// inPlaces runs the test at each of the named kinds of place.
func inPlaces(t *testing.T, kinds string, test func(t *testing.T, at place)) {
	places := map[string]func() place{"id": byID, "store": byStore, "job": byJob, "port": byPort}
	for _, name := range strings.Fields(kinds) {
		t.Run(name, func(t *testing.T) {
			at := places[name]()
			checkLeaks(t)
			test(t, at)
		})
	}
}

const everywhere = "id store job port"

type memoryStore struct{ values sync.Map }

func (s *memoryStore) Set(_ context.Context, key string, value []byte) error {
	s.values.Store(key, slices.Clone(value))
	return nil
}

func (s *memoryStore) Get(ctx context.Context, key string) ([]byte, error) {
	for began := time.Now(); pause(ctx, began); {
		if value, ok := s.values.Load(key); ok {
			return value.([]byte), nil
		}
	}
	return nil, ctx.Err()
}

// A call is a Join on a goroutine of its own. The test's end cancels it and closes its party.
type call struct {
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	party  *Party
	err    error
}

func begin(t *testing.T, m Meeting, cfg Config) *call {
	if cfg.Timeout == 0 {
		cfg.Timeout = forever
	}
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	return beginWith(t, func(ctx context.Context) (*Party, error) { return m.Join(ctx, cfg) })
}

func beginWith(t *testing.T, join func(context.Context) (*Party, error)) *call {
	ctx, cancel := context.WithCancel(t.Context())
	c := &call{t: t, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.party, c.err = join(ctx)
	}()
	t.Cleanup(func() {
		if <-c.done; c.party != nil {
			c.party.Close()
		}
	})
	return c
}

func (c *call) joined() *Party {
	c.t.Helper()
	if <-c.done; c.err != nil {
		c.t.Fatal(c.err)
	}
	return c.party
}

// failed checks that the call gave an error of type E whose text has all the phrases.
func failed[E error](c *call, phrases ...string) {
	c.t.Helper()
	_ = errorOf[E](c, phrases...)
}

func errorOf[E error](c *call, phrases ...string) E {
	c.t.Helper()
	<-c.done
	return wantError[E](c.t, c.err, phrases...)
}

func wantError[E error](t *testing.T, err error, phrases ...string) E {
	t.Helper()
	var typed E
	if !errors.As(err, &typed) {
		t.Fatalf("got %v, want a %T", err, typed)
	}
	wantText(t, err.Error(), phrases...)
	return typed
}

func wantText(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q lacks %q", text, phrase)
		}
	}
}

func joinAll(t *testing.T, at place, size int, cfg Config) []*Party {
	t.Helper()
	calls, parties := make([]*call, size), make([]*Party, size)
	for rank := range slices.Backward(calls) {
		calls[rank] = begin(t, at(rank, size), cfg)
	}
	for rank, c := range calls {
		parties[rank] = c.joined()
	}
	return parties
}

// gatheringAt waits until a leader in this process is gathering at a job or a port.
func gatheringAt(t *testing.T, at place, secret string) (g *gathering) {
	t.Helper()
	eventually(t, "the door opens", func() bool {
		if d, ok := sharedDoors.Load(doorKey{at(0, 1).venue, secret}); ok {
			g, _ = d.(*door).route(&guest{})
		}
		return g != nil
	})
	return g
}

// awaitOnly waits until the leader at a job or a port lacks exactly these ranks.
func awaitOnly(t *testing.T, at place, ranks ...int) {
	t.Helper()
	g := gatheringAt(t, at, "")
	eventually(t, "the other ranks arrive", func() bool { return slices.Equal(g.awaitedRanks(), ranks) })
}

func lingering(m Meeting, linger time.Duration) Meeting {
	m.limits.linger = linger
	return m
}
