package link

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/ranktest"
)

func TestBothSidesLearnOfEachOther(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		long := strings.Repeat("\xff", MaxHello)
		from, to := listen(t, settingsFor(kind, "a"), long), listen(t, settingsFor(kind, "b"), "b")
		a, b := connect(t, from, to)
		pid, reason := 0, "another host"
		if kind == Unix {
			pid, reason = unix.Getpid(), "this host"
		}
		facts := func(k *Link) []any { return []any{k.Kind, k.PeerID, string(k.Hello), k.PID, k.Present(), k.Err()} }
		ranktest.Equal(t, "the caller's view", facts(a), []any{kind, to.Address().ID, "b", pid, kind == Unix, nil})
		ranktest.Equal(t, "the other view", facts(b), []any{kind, from.Address().ID, long, pid, kind == Unix, nil})
		ranktest.Equal(t, "the other's reason", []any{b.Reason, b.Fallback}, []any{a.Reason, strings.Contains(a.Reason, "but TCP")})
		wantWords(t, a.Reason, reason)

		from.Close()
		to.Close()
		wantCarries(t, a, b)
		wantCarries(t, b, a)
	})
}

// scatter returns calls of buffers of all sorts of lengths, some of them neighbours, with nbytes in all.
func scatter(r *rand.Rand, nbytes int) (calls [][][]byte) {
	for nbytes > 0 {
		shapes := [][2]int{{1, 100}, {3000, 40}, {300, 9000}, {20, 100_000}, {2, 5 << 20}, {0, 0}}
		shape := shapes[len(calls)%len(shapes)]
		var call [][]byte
		for range shape[0] {
			b := make([]byte, min(r.IntN(shape[1]), nbytes))
			cut := r.IntN(len(b) + 1)
			call, nbytes = append(call, b[:cut], b[cut:]), nbytes-len(b)
		}
		calls = append(calls, call)
	}
	return calls
}

func TestBytesArriveHoweverTheyAreCut(t *testing.T) {
	const nbytes = 16 << 20
	eachKind(t, func(t *testing.T, kind Kind) {
		a, b := pair(t, kind)
		var results []<-chan error
		for seed, ends := range [][2]*Link{{a, b}, {b, a}} {
			r, data := rand.New(rand.NewPCG(uint64(seed), 0)), noise(uint64(seed), nbytes)
			writes, reads := scatter(r, nbytes), scatter(r, nbytes)
			rest := data
			for _, buffer := range slices.Concat(writes...) {
				rest = rest[copy(buffer, rest):]
			}
			each := func(calls [][][]byte, move func([][]byte) error) (err error) {
				for i := 0; i < len(calls) && err == nil; i++ {
					err = move(slices.Clone(calls[i]))
				}
				return err
			}
			results = append(results, start(func() error { return each(writes, ends[0].Write) }), start(func() error {
				if err := each(reads, ends[1].Read); err != nil || !bytes.Equal(slices.Concat(slices.Concat(reads...)...), data) {
					return fmt.Errorf("seed %d: other bytes arrived, with the error %w", seed, err)
				}
				return nil
			}))
		}
		for _, result := range results {
			wantError(t, "a side", await(t, "a side", result), nil)
		}
		ranktest.Equal(t, "Moved", []uint64{a.Moved(), b.Moved()}, []uint64{2 * nbytes, 2 * nbytes})
	})
}

func TestOfferLeavesToWriteWhatWouldWait(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		a, b := pair(t, kind)
		data := noise(0, 16<<20) // more than a socket holds
		rest := slices.Collect(slices.Chunk(data, 100_001))
		for range 100 {
			rest = a.Offer(rest)
		}
		ranktest.Equal(t, "whether any is sent, and any left", []bool{a.Moved() > 0, len(rest) > 0}, []bool{kind != UCX, true})
		written, got := make(chan error, 1), make([]byte, len(data))
		go func() { written <- a.Write(rest) }()
		if err := errors.Join(b.Read([][]byte{got}), <-written); err != nil || !bytes.Equal(got, data) {
			t.Errorf("the bytes did not arrive as they were: %v", err)
		}
	})
}

func TestWhatWasWrittenOutlivesClose(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		a, b := pair(t, kind)
		data, got := noise(2, 3<<20), make([]byte, 3<<20)
		const tail = 20_000
		wantError(t, "a Write that nobody reads", b.Write([][]byte{{1}}), nil)
		closed := start(func() error {
			defer a.Close()
			return a.Write([][]byte{data[:len(data)-tail], data[len(data)-tail:]})
		})
		wantError(t, "Read", b.Read([][]byte{got[:len(got)-tail]}), nil)
		await(t, "Ended", b.Ended())
		wantError(t, "Write", await(t, "Close", closed), nil)
		wantError(t, "a Read after the end", b.Read([][]byte{got[len(got)-tail:]}), nil)
		ranktest.Equal(t, "all arrived", bytes.Equal(got, data), true)

		wantError(t, "one more Read", b.Read([][]byte{{0}}), ErrClosed)
		wantError(t, "Write", b.Write([][]byte{{0}}), ErrClosed)
		wantError(t, "the closer's Err", a.Err(), ErrDropped)
		await(t, "Gone", b.Gone())
		ranktest.Equal(t, "Present", b.Present(), false)
	})
}

func TestBreakEndsBlockedCallsOnBothSides(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		for _, blockedSideBreaks := range []bool{true, false} {
			a, b := pair(t, kind)
			reason := errors.New("out of patience")
			read, wrote := block(t, a)
			breaker, other, want := a, b, reason
			if !blockedSideBreaks {
				breaker, other, want = b, a, ErrBroken
			}
			breaker.Break(reason)
			wantError(t, "Read", await(t, "Read", read), want, reason.Error())
			wantError(t, "Write", await(t, "Write", wrote), want, reason.Error())
			await(t, "Ended", other.Ended())
			wantError(t, "the peer's Err", other.Err(), ErrBroken, reason.Error())

			time.Sleep(20 * time.Millisecond)
			ranktest.Equal(t, "Gone before Close", []bool{isClosed(a.Gone()), isClosed(b.Gone())}, []bool{kind != Unix, kind != Unix})
			other.Leave()
			await(t, "Gone", breaker.Gone())
			ranktest.Equal(t, "the other Gone", isClosed(other.Gone()), kind != Unix)
			breaker.Close()
			await(t, "Gone after Leave", other.Gone())
			wantError(t, "the first reason", breaker.Err(), reason)
		}
	})
}

func TestUnmappedMemoryBreaksTheLink(t *testing.T) {
	a, b := pair(t, TCP)
	memory := ranktest.Must(unix.Mmap(-1, 0, 4096, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))(t)
	defer unix.Munmap(memory) //nolint:errcheck // it is mapped
	wantError(t, "Write", a.Write([][]byte{memory}), unix.EFAULT)
	wantError(t, "Read", b.Read([][]byte{{0}}), ErrBroken, "not accessible")
}

func TestSteadyTrafficAllocatesNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		if build, _ := debug.ReadBuildInfo(); kind == UCX && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			t.Skip("the race detector empties purego's pools")
		}
		a, b := pair(t, kind)
		served := start(func() error { return serve(b) })
		request := newRequester(a, 64<<10, answerReader(a))
		once := func() {
			if err := request(); err != nil {
				t.Fatal(err)
			}
		}
		for range 100 {
			once()
		}
		ranktest.Equal(t, "allocations", testing.AllocsPerRun(200, once), 0)
		a.Leave()
		wantError(t, "the server", await(t, "the server", served), ErrClosed)
	})
}

func TestAnIdleLinkSleeps(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		a, _ := pair(t, kind)
		read, wrote := block(t, a)
		cpu := func() time.Duration {
			var now unix.Timespec
			_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now)
			return time.Duration(now.Nano())
		}
		ranktest.Eventually(t, "50 ms with little CPU time", func() bool {
			before := cpu()
			time.Sleep(50 * time.Millisecond)
			return cpu()-before < 3*time.Millisecond
		})
		a.Break(nil)
		wantError(t, "Read", await(t, "Read", read), ErrDropped)
		wantError(t, "Write", await(t, "Write", wrote), ErrDropped)
	})
}
