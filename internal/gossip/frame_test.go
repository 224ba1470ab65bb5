package gossip

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/tutti/tutti/internal/transport/gate"
)

const fuzzRanks = 11

func addFrames(f *testing.F) {
	var all []byte
	for k := range kindEnd + 1 {
		one := frame{kind: k, rank: int(k) % fuzzRanks, by: 3, id: 9, payload: []byte("some text")}.appendTo(nil)
		f.Add(one)
		f.Add(one[:len(one)-1])
		if k > 0 {
			all = append(all, one...)
		}
	}
	f.Add(all)
	f.Add(frame{kind: kindUnreachable}.appendTo(nil))
	f.Add(frame{kind: kindDied, rank: fuzzRanks}.appendTo(nil))
	f.Add(append(frame{kind: kindPing}.appendTo(nil)[:headerBytes-4], 0xff, 0xff, 0xff, 0xff))
}

func FuzzReadFrame(f *testing.F) {
	addFrames(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := readFrame(bufio.NewReader(bytes.NewReader(data)), fuzzRanks)
		if len(got.payload) > MaxBytes {
			t.Fatalf("allocated %d bytes", len(got.payload))
		}
		if err != nil {
			return
		}
		if got.rank >= fuzzRanks || got.by >= fuzzRanks || !bytes.HasPrefix(data, got.appendTo(nil)) {
			t.Fatalf("decoded %+v", got)
		}
		if got.kind == kindUnreachable {
			ranks, cause := got.unreachable(fuzzRanks)
			if again, _ := unreachableFrame(fuzzRanks, 0, ranks, cause).unreachable(fuzzRanks); !slices.Equal(ranks, again) {
				t.Fatalf("%v became %v", ranks, again)
			}
		}
	})
}

// FuzzReceive checks that no frames from a peer make a node panic, spoil its journal or blame itself.
func FuzzReceive(f *testing.F) {
	addFrames(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		g, err := gate.Listen(loopback)
		if err != nil {
			t.Fatal(err)
		}
		defer g.Close()
		n := New(g, Config{HostOf: blocks(fuzzRanks, 4)})
		n.end() // so it starts no workers
		l := &link{peer: n.peer(1), conn: &net.TCPConn{}}
		l.peer.links = []*link{l}
		for r := bufio.NewReader(bytes.NewReader(data)); !l.detached; {
			got, err := readFrame(r, fuzzRanks)
			if err != nil {
				break
			}
			n.receive(l, got)
		}
		if !n.present(0) {
			t.Error("the node has given itself up")
		}
		for r := bufio.NewReader(bytes.NewReader(n.journal)); err == nil; {
			_, err = readFrame(r, fuzzRanks)
		}
		if !errors.Is(err, io.EOF) {
			t.Errorf("the journal ends with %v", err)
		}
	})
}

func TestMalformedFrameCostsOnlyItsLink(t *testing.T) {
	c := started(t, 2, 0)
	m := c.ranks[0]
	m.mu.Lock()
	old := m.peers[1].links[0]
	m.send(old, frame{kind: kindDied, rank: 2})
	m.mu.Unlock()
	if _, err := m.Ask(within(t, longWait), 1, nil); err != nil {
		t.Fatal(err)
	}
	c.until(m, "the link to end", func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return old.detached
	})
	c.noAlarm()
}
