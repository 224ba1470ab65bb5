// Package transporttest holds the contract that every transport must meet, the benchmarks that they
// share, and a way to connect ranks on loopback for other tests.
package transporttest

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/gate"
)

// Patience bounds every wait. It is far longer than any should take, even on an overloaded machine.
const Patience = 60 * time.Second

// A Factory makes one rank's end, before its gate is open.
type Factory func(g *gate.Gate, rank, size int) (transport.Network, error)

// Key is what the gates of a world are opened with.
var Key = gate.Key{1, 2, 3}

// A Rank is one end of a world. Its Lane is the first.
type Rank struct {
	transport.Lane
	Network transport.Network
	Gate    *gate.Gate

	tb     testing.TB
	index  int
	closed bool
}

// A card is what the others need to know of a rank.
type card struct {
	Gate    netip.AddrPort
	Network []byte
}

// NewWorld connects ranks of this process over IPv4 loopback, and closes them when the test ends.
func NewWorld(tb testing.TB, factory Factory, size int) []*Rank {
	tb.Helper()
	return newWorldOn(tb, factory, size, loopback(tb, "127.0.0.1"))
}

func loopback(tb testing.TB, address string) gate.Interface {
	tb.Helper()
	on, err := gate.Choose("", netip.MustParseAddr(address))
	if err != nil {
		tb.Fatal(err)
	}
	return on
}

func newWorldOn(tb testing.TB, factory Factory, size int, on gate.Interface) []*Rank {
	tb.Helper()
	ranks, cards := make([]*Rank, size), make([]card, size)
	for i := range ranks {
		ranks[i], cards[i] = newRank(tb, factory, i, size, on)
	}
	for _, r := range ranks {
		r.start(cards)
	}
	return ranks
}

func newRank(tb testing.TB, factory Factory, index, size int, on gate.Interface) (*Rank, card) {
	tb.Helper()
	g, err := gate.Listen(on)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(g.Close)
	network, err := factory(g, index, size)
	if err != nil {
		tb.Fatal(err)
	}
	r := &Rank{Network: network, Gate: g, tb: tb, index: index}
	tb.Cleanup(func() { r.Close(0) })
	return r, card{g.Address(), network.Address()}
}

func (r *Rank) start(cards []card) {
	gates, addresses := make([]netip.AddrPort, len(cards)), make([][]byte, len(cards))
	for i, c := range cards {
		gates[i], addresses[i] = c.Gate, c.Network
	}
	r.Gate.Open(Key, r.index, gates, nil)
	if err := r.Network.Start(addresses); err != nil {
		r.tb.Fatal(err)
	}
	r.Lane = r.Network.Lane(0)
}

// Close abandons the lanes, then closes the network and the gate. It may be called again.
func (r *Rank) Close(linger time.Duration) {
	if r.closed {
		return
	}
	r.closed = true
	for i := 0; i < transport.NumLanes && r.Lane != nil; i++ {
		r.Network.Lane(i).Abandon()
	}
	r.Network.Close(linger)
	r.Gate.Close()
}

// on returns a view of the rank that uses another lane.
func (r *Rank) on(lane int) *Rank {
	view := *r
	view.Lane = r.Network.Lane(lane)
	return &view
}

// stop fails the test and ends the calling goroutine, whichever that is.
func (r *Rank) stop(format string, args ...any) {
	r.tb.Helper()
	r.tb.Errorf("rank %d: "+format, append([]any{r.index}, args...)...)
	runtime.Goexit()
}

// Await polls until happened. Whenever nothing moves it sleeps for all of its remaining patience, so
// every use also tests that no wake-up is lost.
func (r *Rank) Await(what string, peers []int, anyPeer bool, happened func() bool) {
	for deadline := time.Now().Add(Patience); ; {
		moved := r.Progress()
		if happened() {
			return
		}
		if !moved {
			r.Sleep(peers, anyPeer, time.Until(deadline))
		}
		if time.Now().After(deadline) {
			r.stop("gave up waiting for %s", what)
		}
	}
}

// Finish waits for ops.
func (r *Rank) Finish(ops ...*transport.Op) {
	for _, op := range ops {
		r.Await("an op", nil, false, func() bool { return op.Done })
	}
}

// Post starts to send the message that a seed stands for.
func (r *Rank) Post(peer, seed, nbytes int) *transport.Op {
	header, op := headerOf(seed), new(transport.Op)
	r.Send(peer, &header, payloadOf(seed, nbytes), op)
	clear(header[:]) // it was copied
	return op
}

// Expect receives a peer's next message, which must be the one that Post makes of seed and nbytes.
func (r *Rank) Expect(peer, seed, nbytes int) {
	into, op := r.accept(peer, seed, nbytes)
	r.Finish(op)
	r.check(into, seed)
}

// accept starts what Expect does.
func (r *Rank) accept(peer, seed, nbytes int) ([]byte, *transport.Op) {
	r.see(peer, seed, nbytes)
	into, op := make([]byte, nbytes), &transport.Op{Done: true}
	r.Receive(peer, into, op)
	return into, op
}

// see waits until Peek shows a message.
func (r *Rank) see(peer, seed, nbytes int) {
	r.Await("a message", []int{peer}, false, func() bool {
		header, length := r.Peek(peer)
		if header == nil {
			if err := r.Broken(peer); err != nil {
				r.stop("message %d from rank %d: %v", seed, peer, err)
			}
			return false
		}
		if *header != headerOf(seed) || length != nbytes {
			r.stop("rank %d sent header %x and %d bytes, want message %d of %d bytes", peer, *header, length, seed, nbytes)
		}
		return true
	})
}

func (r *Rank) check(payload []byte, seed int) {
	if !bytes.Equal(payload, payloadOf(seed, len(payload))) {
		r.stop("the %d bytes of message %d are wrong", len(payload), seed)
	}
}

// AwaitBroken waits until the link to a peer is broken, with no further message, and returns why.
func (r *Rank) AwaitBroken(peer int) error {
	r.Await("the link to break", []int{peer}, false, func() bool {
		if header, nbytes := r.Peek(peer); header != nil {
			r.stop("rank %d sent an unexpected message of %d bytes", peer, nbytes)
		}
		return r.Broken(peer) != nil
	})
	return r.Broken(peer)
}

// poll drives the lane for a while in which nothing is expected to happen.
func (r *Rank) poll(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		if !r.Progress() {
			r.Sleep(nil, false, time.Millisecond)
		}
	}
}

// Together runs each function in a goroutine of its own, and waits for all.
func Together(functions ...func()) {
	var wg sync.WaitGroup
	for _, f := range functions {
		wg.Go(f)
	}
	wg.Wait()
}

// Each runs body for all ranks at once.
func Each(ranks []*Rank, body func(rank int, r *Rank)) {
	var wg sync.WaitGroup
	for i, r := range ranks {
		wg.Go(func() { body(i, r) })
	}
	wg.Wait()
}

func headerOf(seed int) (h transport.Header) {
	for i := range h {
		h[i] = byte(seed + i + 1)
	}
	binary.LittleEndian.PutUint64(h[:], uint64(seed))
	return h
}

func payloadOf(seed, nbytes int) []byte {
	payload := make([]byte, nbytes)
	Fill(payload, seed)
	return payload
}

// Fill writes the payload that a seed stands for. Its period is prime, so a misplaced piece shows.
func Fill(payload []byte, seed int) {
	const period = 4099
	random := rand.NewPCG(uint64(seed), 0)
	for i := range min(len(payload), period) {
		payload[i] = byte(random.Uint64())
	}
	for filled := period; filled < len(payload); filled *= 2 {
		copy(payload[filled:], payload[:filled])
	}
}

// hold promises that buffers outlast the test, if the network cares.
func (r *Rank) hold(buffers ...[]byte) {
	if holder, ok := r.Network.(interface {
		Hold([]byte)
		Release([]byte)
	}); ok {
		for _, b := range buffers {
			holder.Hold(b)
			r.tb.Cleanup(func() { holder.Release(b) })
		}
	}
}
