package tutti_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tutti/tutti"
)

const soakedVariable = "TUTTI_TEST_SOAKED"

// What a soaked rank announces, each with a number and the time.
const (
	joining   = "joining"
	shrinking = "shrinking"
	growing   = "growing"
	working   = "working" // after a good collective; the number is the sum of the members' process ids
)

// A soaked rank checks sums, recovers from whatever happens, and stops when a rank's input ends.
type soaked struct {
	*testing.T
	comm        *tutti.Comm
	world       int
	step, total int64 // the state: total is the sum of all earlier steps' numbers
	stopping    atomic.Bool
	values      []int64
}

// TestSoakedRank is the program of such a rank.
func TestSoakedRank(t *testing.T) {
	if os.Getenv(soakedVariable) == "" {
		t.Skip("is started by other tests")
	}
	s := &soaked{T: t, step: -1, values: make([]int64, 1<<15)}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		s.stopping.Store(true)
	}()
	must(0, must(tutti.Join(t.Context(), tutti.WithID(tutti.NewID(), 0, 1)))(t).Close())(t) // opens what stays open
	time.Sleep(time.Nanosecond)                                                             // like the runtime's poller
	before := resources(t)

	announce(joining, 0)
	s.comm = must(tutti.Join(t.Context()))(t)
	s.world = s.comm.Size()
	for err := s.work(); err != nil; err = s.work() {
		failsWith[*tutti.PeerError](t, err)
		announce(shrinking, 0)
		s.comm = must(s.comm.Shrink(t.Context()))(t)
	}
	must(0, s.comm.Close())(t)
	equal(t, "what is open", resources(t), before) // TestMain looks for goroutines
}

func announce(what string, number int64) { fmt.Println("soak:", what, number, time.Now().UnixNano()) }

func resources(t *testing.T) string {
	maps := string(must(os.ReadFile("/proc/self/maps"))(t))
	return fmt.Sprint(len(must(os.ReadDir("/proc/self/fd"))(t)), " descriptors, ", strings.Count(maps, "memfd:"), " mappings")
}

func (s *soaked) work() error {
	for {
		if err := s.catchUp(); err != nil {
			return err
		}
		for round := 0; round < 3 || s.comm.Size() == s.world; round++ {
			if stop, err := s.takeStep(); stop || err != nil {
				return err
			}
		}
		announce(growing, 0)
		whole, err := s.comm.Grow(s.Context())
		if err != nil {
			return err
		}
		s.comm = whole
	}
}

// catchUp gives all ranks the state of the one that has come farthest.
func (s *soaked) catchUp() error {
	steps, pids := make([]int64, s.comm.Size()), []int64{int64(os.Getpid())}
	if err := errors.Join(
		s.comm.AllGather(s.Context(), tutti.Host(steps), tutti.Host([]int64{s.step})),
		s.comm.AllReduce(s.Context(), tutti.Host(pids), tutti.Host(pids), tutti.Sum),
	); err != nil {
		return err
	}
	announce(working, pids[0])
	farthest, total := slices.Max(steps), []int64{s.total}
	if err := s.comm.Broadcast(s.Context(), tutti.Host(total), tutti.Host(total), slices.Index(steps, farthest)); err != nil {
		return err
	}
	s.step, s.total = max(farthest, 0), total[0]
	equal(s, "the total", s.total, s.step*(s.step-1)/2)
	return nil
}

// takeStep takes what it expects from Lost, so ranks that disagreed on the members would find wrong sums.
func (s *soaked) takeStep() (stop bool, err error) {
	var members []int64
	var weights int64
	for global := range s.world {
		if !slices.Contains(s.comm.Lost(), global) {
			members, weights = append(members, int64(global)), weights+1<<global
		}
	}
	rank, size := s.comm.Rank(), s.comm.Size()
	equal(s, "the size and global rank", []int{size, s.comm.GlobalRank()}, []int{len(members), int(members[rank])})

	values := s.values[:2<<(s.step%3*7)]
	fill := func(scale int64) {
		for i := range values {
			values[i] = scale * (s.step + int64(i))
		}
	}
	check := func(what string, got []int64, scale int64) {
		for i, v := range got[1:] {
			if want := scale * (s.step + int64(i+1)); v != want {
				s.Fatalf("step %d: element %d of the %s is %d, want %d", s.step, i+1, what, v, want)
			}
		}
	}
	fill(members[rank])
	received, previous := make([]int64, len(values)), (rank+size-1)%size
	if err := s.comm.Group().Send(tutti.Host(values), (rank+1)%size, 0).Recv(tutti.Host(received), previous, 0).Run(s.Context()); err != nil {
		return false, err
	}
	check("message", received, members[previous])

	fill(1 << members[rank])
	values[0] = choose[int64](s.stopping.Load(), 1, 0)
	if err := s.comm.AllReduce(s.Context(), tutti.Host(values), tutti.Host(values), tutti.Sum); err != nil {
		return false, err
	}
	check("sum", values, weights)
	s.step, s.total = s.step+1, s.total+s.step
	return values[0] > 0, nil
}
