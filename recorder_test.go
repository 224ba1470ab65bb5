package tutti_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/doctor/tuttidump"
	"github.com/tutti/tutti/internal/dump"
)

func (r *rank) dump() *dump.Dump {
	r.Helper()
	var text bytes.Buffer
	r.ok(r.Dump(&text))
	return must(tuttidump.Parse(&text))(r)
}

// story sums up each call, with its group as its members.
func story(d *dump.Dump) (calls []string) {
	members := map[string][]int{}
	for _, g := range d.Groups {
		members[g.Name] = g.Members
	}
	for _, c := range d.Calls {
		calls = append(calls, fmt.Sprint(members[c.Group], " ", c.Op, " #", c.Seq, " ", c.State, choose(c.Blocking, "", " async")))
	}
	return calls
}

func TestADumpHasTheCallsOfAllCommunicatorsInOrder(t *testing.T) {
	each(t, []world{hostGoroutines, hostProcesses, spanUneven}, 3, func(r *rank) {
		began := time.Now()
		reversed, b := must(r.Split(r.ctx, 0, -r.index))(r), zeros[float32](r, 5)
		defer reversed.Abort()
		r.ok(reversed.Reduce(r.ctx, b, b, tutti.Max, 1))
		failsWith[*tutti.ArgumentError](r, r.Broadcast(r.ctx, b, b, 9))
		ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
		defer cancel()
		failsWith[*tutti.TimeoutError](r, r.Recv(ctx, b, r.index, 0))
		request := reversed.Group().Recv(b, reversed.Rank(), 4).Start(r.ctx)

		d := r.dump()
		equal(r, "the calls", story(d), []string{
			"[0 1 2] split #1 done", "[2 1 0] reduce #1 done", "[0 1 2] broadcast #2 refused", "[0 1 2] recv #1 withdrawn", "[2 1 0] recv #1 pending async",
		})
		equal(r, "the header", d.Header, dump.Header{
			Job: d.Job, Rank: r.index, Size: 3, Host: must(os.Hostname())(r), PID: os.Getpid(), TakenNs: d.TakenNs, Fate: dump.Running,
		})
		reduce, expired := d.Calls[1], d.Calls[3]
		equal(r, "the reduce", fmt.Sprint(reduce.Count, reduce.Type, reduce.Reduction, *reduce.Peer, reduce.Memory), "5float32max1host")
		const slack = int64(5 * time.Millisecond)
		deadline, _ := ctx.Deadline()
		if reduce.IssuedNs < began.UnixNano()-slack || expired.EndedNs < deadline.UnixNano()-slack || expired.EndedNs > time.Now().UnixNano()+slack {
			r.Errorf("from %d on, with a deadline at %d, the calls are %+v", began.UnixNano(), deadline.UnixNano(), d.Calls)
		}

		r.ok(reversed.Send(r.ctx, zeros[float32](r, 5), reversed.Rank(), 4))
		r.ok(request.Wait())
		equal(r, "the receive's state", r.dump().Calls[4].State, dump.Done)
		r.ok(r.Barrier(r.ctx))
	})
}

func TestACallOnAStreamIsPendingUntilItHasRun(t *testing.T) {
	each(t, []world{fakeProcesses, fakeSpanProcesses, cardProcesses}, 2, func(r *rank) {
		s, b := r.stream(), zeros[int32](r, 1)
		if r.index == 0 {
			r.ok(r.On(s).AllReduce(r.ctx, b, b, tutti.Sum))
			equal(r, "the calls", story(r.dump()), []string{"[0 1] all_reduce #1 pending async"})
			r.ok(r.Send(r.ctx, tutti.Host([]int8{0}), 1, 0))
		} else {
			r.ok(r.Recv(r.ctx, tutti.Host([]int8{0}), 0, 0))
			r.ok(r.On(s).AllReduce(r.ctx, b, b, tutti.Sum))
		}
		eventually(r, "its end", func() bool { return r.dump().Calls[r.index].State == dump.Done })
		d := r.dump()
		equal(r, "the GPU and the memory", []string{d.GPU, d.Calls[r.index].Memory}, []string{fmt.Sprint(r.dev.Inner().Ordinal()), "gpu"})

		graph := must(s.Capture(func() error { return r.On(s).AllReduce(r.ctx, b, b, tutti.Sum) }))(r)
		equal(r, "a captured call's state", r.dump().Calls[2].State, dump.Captured)
		r.ok(graph.Close())
	})
}

func TestAFailureLeavesPrivateDumps(t *testing.T) {
	for cause, fail := range map[string]func(ctx context.Context, c *tutti.Comm) error{
		dump.Mismatch: func(ctx context.Context, c *tutti.Comm) error {
			b := tutti.Host(make([]int8, 1+c.Rank()/2))
			return c.AllReduce(ctx, b, b, tutti.Sum)
		},
		dump.Timeout: func(ctx context.Context, c *tutti.Comm) error {
			if c.Rank() == 2 {
				eventually(t, "the failure", func() bool { return c.Err() != nil })
				return nil
			}
			ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
			defer cancel()
			return c.Barrier(ctx)
		},
	} {
		shelf := t.TempDir()
		if tutti.Spawn(t.Context(), 3, fail, tutti.WithDumps(shelf)) == nil {
			t.Fatal("nothing failed")
		}
		files := must(filepath.Glob(shelf + "/*/*"))(t)
		equal(t, "the number of files", len(files), 3)
		for rank, file := range files {
			d := must(tuttidump.Parse(bytes.NewReader(must(os.ReadFile(file))(t))))(t)
			equal(t, file, fmt.Sprint(d.Rank, d.Fate, d.Cause), fmt.Sprint(rank, dump.GaveUp, cause))
			equal(t, "whether rank 2 is blamed", d.Blamed[len(d.Blamed)-1], 2)
			equal(t, "the modes", fmt.Sprint(must(os.Stat(filepath.Dir(file)))(t).Mode(), must(os.Stat(file))(t).Mode()), "drwx------ -rw-------")
		}
	}
}

func TestOnlyAnAbortThatEndsCallsLeavesADump(t *testing.T) {
	for _, c := range []struct {
		name  string
		leave func(c *tutti.Comm)
		dumps int
	}{
		{"close with a receive", func(c *tutti.Comm) { c.Group().Recv(tutti.Host([]int8{0}), 0, 0).Start(t.Context()) }, 0},
		{"abort", (*tutti.Comm).Abort, 0},
		{"abort with a receive", func(c *tutti.Comm) { c.Group().Recv(tutti.Host([]int8{0}), 0, 0).Start(t.Context()); c.Abort() }, 1},
	} {
		shelf := t.TempDir()
		comm := must(tutti.Join(t.Context(), tutti.WithID(tutti.NewID(), 0, 1), tutti.WithDumps(shelf)))(t)
		c.leave(comm)
		must(0, comm.Close())(t)
		equal(t, "the dumps after "+c.name, len(must(filepath.Glob(shelf+"/*/*"))(t)), c.dumps)
		if comm.Dump(new(bytes.Buffer)) == nil {
			t.Error("a communicator that has gone gave a dump")
		}
	}
}

func TestTheDebugLogFollowsARank(t *testing.T) {
	each(t, []world{fakeSpanProcesses}, 2, func(r *rank) {
		s, b := r.stream(), zeros[float32](r, 3)
		r.ok(r.On(s).AllReduce(r.ctx, b, b, tutti.Sum))
		r.ok(s.Sync(r.ctx))
		name := r.dump().Groups[0].Name
		r.ok(r.Close())
		for _, line := range []string{
			`joining.* size=2`, `joined.* group=` + name + ` .*members=0-1 transport=tcp`, `bound.* gpu=0`, `link.* transport=tcp address=127`,
			`call.* group=` + name + ` seq=1 op=all_reduce count=3 type=float32 reduction=sum src=0x\w+ dst=0x\w+ memory=gpu stream=0x[1-9a-f]\w* algorithm=doubling`,
			`chose.* algorithm=doubling`, `alloc.* purpose=segment .*dynamic=false`, `alloc.* purpose=pad .*dynamic=true`, `free.* purpose=pad`,
			`free.* purpose=segment`, `closed.* group=` + name,
		} {
			if !regexp.MustCompile(`tutti: ` + line).MatchString(r.log.String()) {
				r.Errorf("no line is like %s in:\n%s", line, r.log)
			}
		}
	}, tutti.WithDebug("ALL"))
}

func TestTheDebugLogShowsWhatHostCallsAllocateOnlyAtFirst(t *testing.T) {
	each(t, []world{spanGoroutines}, 2, func(r *rank) {
		long, short := zeros[float32](r, 1<<16), zeros[int8](r, 100)
		step := func() (lines string) {
			before := len(r.log.String())
			r.ok(r.AllReduce(r.ctx, long, long, tutti.Sum))
			for _, tag := range []int{1, 2} {
				r.ok(r.Send(r.ctx, short, 1-r.index, tag))
			}
			for _, tag := range []int{2, 1} {
				r.ok(r.Recv(r.ctx, short, 1-r.index, tag))
			}
			return r.log.String()[before:]
		}
		first := step()
		for _, purpose := range []string{"packing", "message", `"early message"`} {
			if !regexp.MustCompile(`tutti: alloc.* memory=host purpose=` + purpose + ` address=0x\w+ nbytes=\d+ dynamic=true`).MatchString(first) {
				r.Errorf("no line is for %s in:\n%s", purpose, first)
			}
		}
		if again := step(); strings.Contains(again, "packing") {
			r.Errorf("a repeated all-reduce allocated:\n%s", again)
		}
	}, tutti.WithDebug("ALLOC"))
}

// These lines belong to a process rather than a rank.
func TestTheDebugLogMarksDynamicRegistrations(t *testing.T) {
	logs := make([]fmt.Stringer, 2)
	fakeProcesses.run(t, 2, func(r *rank) {
		logs[r.index] = r.log
		r.ok(r.Barrier(r.ctx))
		held, other := must(r.dev.Alloc(tutti.TypeFloat32, 3))(r), zeros[float32](r, 3)
		defer must(r.Register(r.ctx, held))(r).Close() //nolint:errcheck // it cannot fail
		r.ok(r.AllReduce(r.ctx, held, other, tutti.Sum))
	}, tutti.WithDebug("ALLOC,REG"))
	for line, want := range map[string]int{
		`alloc.* memory=gpu .*nbytes=12`: 2, `register.* dynamic=false`: 2, `register.* dynamic=true`: 2, `deregister`: 4, `call`: 0,
	} {
		if got := len(regexp.MustCompile(`tutti: `+line).FindAllString(fmt.Sprint(logs), -1)); got != want {
			t.Errorf("%d lines are like %s, not %d, in %v", got, line, want, logs)
		}
	}
}
