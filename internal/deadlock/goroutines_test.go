package deadlock

import (
	"context"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"
)

// The runtime's list of stacks is no stable format, so this reads a real one.
func TestTheRuntimesStacksAreUnderstood(t *testing.T) {
	var held sync.WaitGroup
	held.Add(1)
	defer held.Done()
	me, children := ThisGoroutine(), make(chan Joiner)
	go pprof.Do(t.Context(), pprof.Labels("a", "[b], c"), func(context.Context) {
		children <- ThisGoroutine()
		held.Wait()
	})
	child := <-children
	if me.id == 0 || child.parent != me.id {
		t.Fatalf("%+v has started %+v", me, child)
	}
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(time.Millisecond) {
		all := parseCensus(stacks(true))
		g := all[child.id]
		if g.state == "sync.WaitGroup.Wait" && g.entry == "runtime/pprof.Do" && all[me.id].entry == "testing.tRunner" && all[me.parent].state == "chan receive" {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%+v", all)
		}
	}
}

func TestWhichGoroutinesMayYetCall(t *testing.T) {
	joiner, other := Joiner{id: 10, parent: 1}, Joiner{id: 20, parent: 1}
	waiting := goroutine{id: 10, parent: 1, state: "syscall", entry: "main.rank", inCall: true}
	sleeper := func(parent int) goroutine {
		return goroutine{id: 30, parent: parent, state: "sleep", entry: "main.sleeper"}
	}
	for name, c := range map[string]struct {
		goroutines []goroutine
		shared     bool
		want       string
	}{
		"none":                           {goroutines: []goroutine{waiting}},
		"a child":                        {goroutines: []goroutine{waiting, sleeper(10)}, want: "main.sleeper"},
		"an orphan":                      {goroutines: []goroutine{waiting, sleeper(11)}, want: "main.sleeper"},
		"a sibling":                      {goroutines: []goroutine{waiting, sleeper(1)}},
		"a sibling, after overlaps":      {goroutines: []goroutine{waiting, sleeper(1)}, shared: true, want: "main.sleeper"},
		"another rank's, after overlaps": {goroutines: []goroutine{waiting, sleeper(20)}, shared: true},
		"one of Tutti's":                 {goroutines: []goroutine{waiting, {id: 30, parent: 10, state: "select", entry: internal + "gossip.(*Node).keepVigil"}}},
		"a sibling of the one that was handed the rank": {
			goroutines: []goroutine{{id: 11, parent: 1, entry: "main.receiver", inCall: true}, sleeper(1)}, want: "main.sleeper",
		},
		"a child in a call of another job's": {
			goroutines: []goroutine{waiting, {id: 30, parent: 10, entry: "main.other", inCall: true}}, want: "unrelated",
		},
	} {
		all := census{1: {id: 1, state: "select", entry: "main.main"}}
		for _, g := range c.goroutines {
			all[g.id] = g
		}
		if got := all.doubt(joiner, []Joiner{joiner, other}, c.shared, 1); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("with %s the doubt is %q, want %q", name, got, c.want)
		}
	}
}
