package transporttest

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/transport"
)

func testAbandonReceive(t *testing.T, factory Factory) {
	a, b := greet(NewWorld(t, factory, 2))
	a.Post(1, 0, huge)
	into, op := b.accept(0, 0, huge)
	for range 3 {
		a.Progress()
		b.Progress()
	}
	b.Abandon()
	done := op.Done
	clear(into)
	later := b.Post(0, 1, 8)
	Together(func() { a.poll(aWhile) }, func() { b.poll(aWhile) })
	b.Close(0)
	a.poll(aWhile)
	if op.Done != done || later.Done {
		t.Errorf("after Abandon, the receive went from done %v to %v, and a new send is done: %v", done, op.Done, later.Done)
	}
	if bytes.Count(into, []byte{0}) != len(into) {
		t.Error("the payload was written after Abandon")
	}
}

// What the sender does with an abandoned payload must never pass for the message.
func testAbandonSend(t *testing.T, factory Factory) {
	for _, nbytes := range []int{256 << 10, huge} {
		a, b := greet(NewWorld(t, factory, 2))
		header, payload, sent := headerOf(1), payloadOf(1, nbytes), new(transport.Op)
		a.Finish(a.Post(1, 0, 100))
		a.Send(1, &header, payload, sent)
		b.Expect(0, 0, 100)
		b.see(0, 1, nbytes)
		a.Abandon()
		clear(payload)
		into, op := b.accept(0, 1, nbytes)
		b.poll(aWhile)
		Together(func() { a.Close(Patience) }, func() { _ = b.AwaitBroken(0) })
		if sent.Done && !op.Done {
			t.Errorf("a send of %d bytes was done, and did not arrive", nbytes)
		}
		if op.Done {
			b.check(into, 1)
		}
	}
}

// Both ranks' payloads are under way when one abandons them and frees its memory.
func testAbandonAndFree(t *testing.T, factory Factory) {
	memory, revoke := revocable(t, 2*huge)
	a, b := greet(NewWorld(t, factory, 2))
	sent := new(transport.Op)
	a.Send(1, new(headerOf(0)), memory[:huge], sent)
	b.Post(0, 1, huge)
	a.see(1, 1, huge)
	a.Receive(1, memory[huge:], new(transport.Op))
	_, op := b.accept(0, 0, huge)
	a.Abandon()
	revoke()
	Together(func() { a.poll(aWhile); a.Close(aWhile) }, func() { _ = b.AwaitBroken(0) })
	if op.Done && !sent.Done { // a transport may have finished both in the background
		t.Error("an abandoned message arrived whole")
	}
}

// The rank that closes has unread input, and more comes while it does.
func testCloseDelivers(t *testing.T, factory Factory) {
	a, b := greet(NewWorld(t, factory, 2))
	b.Finish(b.Post(0, 0, 1000))
	var done int
	for ; done < huge/eager; done++ {
		op := a.Post(1, done, eager)
		if !op.Done {
			a.poll(aWhile)
		}
		if !op.Done {
			break
		}
	}
	Together(func() { a.Close(Patience) }, func() {
		for seed := range done {
			b.Post(0, 0, 1000)
			if b.poll(aWhile / 100); b.Broken(0) != nil {
				b.stop("broken with %d messages to come: %v", done-seed, b.Broken(0))
			}
			b.Expect(0, seed, eager)
		}
		b.Await("the link to break", []int{0}, false, func() bool {
			if header, nbytes := b.Peek(0); header != nil { // the send that was not done
				b.Receive(0, make([]byte, nbytes), new(transport.Op))
			}
			return b.Broken(0) != nil
		})
	})

	// A short message outlasts its sender, even if the receiver has never touched its lane.
	for from := range 2 {
		ranks := NewWorld(t, factory, 2)
		ranks[from].Finish(ranks[from].Post(1-from, 0, 1000))
		ranks[from].Close(Patience)
		ranks[1-from].Expect(from, 0, 1000)
		_ = ranks[1-from].AwaitBroken(from)
	}
}

func testCloseIsBounded(t *testing.T, factory Factory) {
	a, _ := greet(NewWorld(t, factory, 2))
	a.Post(1, 0, huge)
	a.poll(aWhile)
	start := time.Now()
	if a.Close(aWhile); time.Since(start) > Patience/2 {
		t.Errorf("Close took %v with a linger of %v", time.Since(start), aWhile)
	}
}

// A rank that only sends learns of the end too, and its other links go on.
func testSendToClosed(t *testing.T, factory Factory) {
	ranks := NewWorld(t, factory, 3)
	a, b := greet(ranks)
	op := a.Post(1, 0, huge)
	b.Close(0)
	a.Await("the link to break", nil, false, func() bool { return a.Broken(1) != nil })
	later := a.Post(1, 0, 8)
	if a.poll(aWhile); op.Done || later.Done {
		t.Errorf("sends that cannot arrive are done: %v before the break, %v after", op.Done, later.Done)
	}
	Together(func() { a.Finish(a.Post(2, 1, 1<<20)) }, func() { ranks[2].Expect(0, 1, 1<<20) })
}

func testUnreachable(t *testing.T, factory Factory) {
	ranks := NewWorld(t, factory, 3)
	ranks[1].Close(0)
	sender, receiver := ranks[0], ranks[2]
	sender.Post(1, 0, 1<<20)
	sender.Await("the dial to fail", nil, false, func() bool { return sender.Broken(1) != nil })
	for _, err := range []error{sender.Broken(1), receiver.AwaitBroken(1)} {
		for _, want := range []string{"rank 1", ranks[1].Gate.Address().String(), "interface " + sender.Gate.Interface().Name} {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%q does not mention %q", err, want)
			}
		}
	}
}

func testKilled(t *testing.T, factory Factory) {
	r, kill := withChild(t, factory)
	sizes := []int{0, 1000, 3 << 20}
	ops := r.postAll(1-r.index, sizes)
	r.expectAll(1-r.index, sizes)
	r.Finish(ops...)
	if kill == nil {
		r.Post(0, 0, huge)
		time.Sleep(Patience)
		return
	}
	r.see(1, 0, huge)
	sent := r.Post(1, 0, huge)
	kill()
	_, received := r.accept(1, 0, huge)
	r.Await("the link to break", nil, false, func() bool { return r.Broken(1) != nil })
	if sent.Done || received.Done {
		t.Errorf("with a dead peer, the send is done: %v, and the receive: %v", sent.Done, received.Done)
	}
}
