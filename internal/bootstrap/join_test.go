package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/transcript"
)

func checkParties(t *testing.T, parties []*Party, segmentBytes int) {
	t.Helper()
	first := parties[0]
	for rank, p := range parties {
		if p.Rank != rank || p.ID == 0 || p.ID != first.ID || p.Family != first.Family || len(p.Segment) != segmentBytes {
			t.Fatalf("rank %d got rank %d, id %x, family %x and %d bytes", rank, p.Rank, p.ID, p.Family, len(p.Segment))
		}
		if len(p.Members) != len(parties) || !slices.Equal(p.Members, first.Members) {
			t.Fatalf("rank %d got other members than rank 0", rank)
		}
		if m := p.Members[rank]; m.PID != os.Getpid() || m.Process != thisProcess() || m.CPUs.Count() == 0 || m.Host == "" {
			t.Fatalf("rank %d is described as %+v", rank, m)
		}
	}
}

func TestRanksShareOneSegment(t *testing.T) {
	inPlaces(t, everywhere, func(t *testing.T, at place) {
		const size, nbytes = 3, 5001
		prepared := 0
		parties := joinAll(t, at, size, Config{SegmentBytes: fixed(nbytes), Secret: "s", Prepare: func(segment []byte, _ int) {
			prepared++
			segment[nbytes-1] = 99
		}})
		checkParties(t, parties, nbytes)
		for rank, p := range parties {
			p.Segment[rank] = byte(rank + 1)
		}
		for rank, p := range parties {
			if !slices.Equal(p.Segment[:size+1], []byte{1, 2, 3, 0}) || p.Segment[nbytes-1] != 99 || prepared != 1 {
				t.Errorf("rank %d sees %v and %d after %d preparations", rank, p.Segment[:size+1], p.Segment[nbytes-1], prepared)
			}
			if uintptr(unsafe.Pointer(&p.Segment[0]))%uintptr(os.Getpagesize()) != 0 {
				t.Errorf("rank %d's segment is not page-aligned", rank)
			}
			p.Watch(func(int) { t.Error("a goroutine was reported dead") })
			if p.watch != nil {
				t.Error("a thread watches ranks of its own process")
			}
			p.Close() // the ranks after this one keep their mappings
		}
	})
}

func limitDescriptors(t *testing.T, n uint64) {
	var old unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &old); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: min(n, old.Cur), Max: old.Max}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Setrlimit(unix.RLIMIT_NOFILE, &old) })
}

func TestManyGoroutines(t *testing.T) {
	checkLeaks(t)
	limitDescriptors(t, 1024)
	checkParties(t, joinAll(t, byID(), 256, Config{}), 0)
}

func TestWorldOfOneOpensNoSocket(t *testing.T) {
	inPlaces(t, everywhere, func(t *testing.T, at place) {
		before := len(descriptors())
		checkParties(t, joinAll(t, at, 1, Config{SegmentBytes: fixed(64)}), 64)
		if now := descriptors(); len(now) != before {
			t.Errorf("descriptors were opened: %v", now)
		}
	})
}

func TestJoiningAgain(t *testing.T) {
	for _, closeFirst := range []bool{false, true} {
		t.Run(fmt.Sprint("closed=", closeFirst), func(t *testing.T) {
			inPlaces(t, "store job port", func(t *testing.T, at place) {
				// No rank waits for another between rounds, so each is sometimes the first to come back.
				const size, rounds = 3, 20
				var ids [size][rounds]uint64
				errs := make(chan error, size)
				for rank := range size {
					go func() { errs <- joinRepeatedly(at(rank, size), ids[rank][:], closeFirst) }()
				}
				for range size {
					if err := <-errs; err != nil {
						t.Error(err)
					}
				}
				if ids[1] != ids[0] || ids[2] != ids[0] || len(slices.Compact(ids[0][:])) != rounds {
					t.Errorf("the rounds were mixed up: %x", ids)
				}
			})
		})
	}
}

func joinRepeatedly(m Meeting, ids []uint64, closeFirst bool) error {
	for round := range ids {
		p, err := m.Join(context.Background(), Config{Timeout: forever})
		if err != nil {
			return err
		}
		ids[round] = p.ID
		if closeFirst {
			p.Close()
		} else {
			defer p.Close()
		}
	}
	return nil
}

func TestGivingUpNamesTheAwaited(t *testing.T) {
	for quitter := range 2 {
		t.Run(fmt.Sprint("rank ", quitter), func(t *testing.T) {
			checkLeaks(t)
			at, cfg := byJob(), Config{Global: []int{10, 11, 17, 13}}
			calls := []*call{begin(t, at(0, 4), cfg), begin(t, at(1, 4), cfg)}
			awaitOnly(t, at, 13, 17)
			calls[quitter].cancel()
			for rank, c := range calls {
				err := errorOf[*fault.TimeoutError](c, "waiting for ranks 13, 17")
				if err.Rank != 10+quitter || errors.Is(err, context.Canceled) != (rank == quitter) {
					t.Errorf("rank %d got %v", rank, err)
				}
			}
			joinAll(t, at, 4, cfg) // the failure leaves nothing in the way
		})
	}
}

func TestTimeout(t *testing.T) {
	inPlaces(t, everywhere, func(t *testing.T, at place) {
		for rank, awaited := range []string{"waiting for ranks 1, 2", "waiting for rank 0"} {
			err := errorOf[*fault.TimeoutError](begin(t, at(rank, 3), Config{Timeout: 10 * time.Millisecond}), awaited)
			if err.Rank != rank || err.Err != nil {
				t.Errorf("rank %d got %v", rank, err)
			}
		}
	})
}

func TestDeadlineReplacesTimeout(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	_, err := byID()(0, 2).Join(ctx, Config{Timeout: time.Nanosecond})
	if wantError[*fault.TimeoutError](t, err, "rank 1").Err == nil || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestSlowRankCausesWarningsOnly(t *testing.T) {
	checkLeaks(t)
	var log transcript.Buffer
	at, cfg := byJob(), Config{WarnAfter: 400 * time.Millisecond, Log: log.Logger()}
	calls := []*call{begin(t, at(0, 4), cfg), begin(t, at(1, 4), cfg), begin(t, at(3, 4), cfg)}
	eventually(t, "three warnings", func() bool { return strings.Count(log.String(), "WARN") == 3 })
	for _, rank := range []int{0, 1, 3} {
		wantText(t, log.String(), fmt.Sprintf("rank %d has waited 400ms for rank 2", rank))
	}
	for _, c := range append(calls, begin(t, at(2, 4), Config{})) {
		c.joined()
	}
}

func TestMalformedCalls(t *testing.T) {
	checkLeaks(t)
	at := byID()
	failed[*fault.JoinError](begin(t, at(0, 0), Config{}), "world size is 0")
	failed[*fault.JoinError](begin(t, at(0, MaxRanks+1), Config{}), "1 to 1024")
	failed[*fault.JoinError](begin(t, at(-1, 2), Config{}), "rank -1 is out of range")
	failed[*fault.JoinError](begin(t, lingering(at(2, 2), 0), Config{}), "rank 2 is out of range")
	failed[*fault.JoinError](begin(t, FromID(ID{}, 0, 2), Config{}), "id was not made by Tutti")
	failed[*fault.ArgumentError](begin(t, FromStore(nil, 0, 2), Config{}), "store is nil")
	failed[*fault.ArgumentError](begin(t, Meeting{Size: 2}, Config{}), "no place")
	failed[*fault.ArgumentError](begin(t, at(0, 2), Config{SegmentBytes: fixed(-1)}), "-1 bytes")
	failed[*fault.ArgumentError](begin(t, at(0, 2), Config{Global: []int{4}}), "1 global ranks")
}

func TestUnmappableSegmentFailsEveryRank(t *testing.T) {
	checkLeaks(t)
	at, cfg := byID(), Config{SegmentBytes: fixed(1 << 60)}
	for _, c := range []*call{begin(t, at(0, 2), cfg), begin(t, at(1, 2), cfg)} {
		failed[*fault.JoinError](c, "rank 0 could not create the shared segment")
	}
}

func TestGuestThatCannotMapFailsEveryRank(t *testing.T) {
	checkLeaks(t)
	at := byID()
	calls := []*call{begin(t, at(0, 3), Config{}), begin(t, at(1, 3), Config{})}
	unlucky := newAttempt(t.Context(), at(2, 3), Config{})
	unlucky.cfg.SegmentBytes = fixed(1) // after its hello was written, so only the mapping notices
	_, err := unlucky.visit(t.Context())
	const want = "rank 2 could not map the shared segment"
	_ = wantError[*fault.JoinError](t, err, want)
	for _, c := range calls {
		failed[*fault.JoinError](c, want)
	}
}

type brokenStore struct{ err error }

func (s brokenStore) Set(context.Context, string, []byte) error   { return s.err }
func (s brokenStore) Get(context.Context, string) ([]byte, error) { return []byte("junk"), s.err }

func TestBrokenStore(t *testing.T) {
	checkLeaks(t)
	for rank := range 2 {
		if err := errorOf[*fault.JoinError](begin(t, FromStore(brokenStore{os.ErrClosed}, rank, 2), Config{}), "the store's key"); !errors.Is(err, os.ErrClosed) {
			t.Errorf("rank %d lost the store's error: %v", rank, err)
		}
	}
	failed[*fault.JoinError](begin(t, FromStore(brokenStore{}, 1, 2), Config{}), "4 bytes that are not an id")
}
