package transporttest

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/transport"
)

// Benchmark times a transport between two threads that spin, each on a core of its own.
func Benchmark(b *testing.B, factory Factory) {
	if runtime.GOMAXPROCS(0) < 2 {
		b.Skip("it needs two cores")
	}
	for _, nbytes := range []int{8, 512, 4 << 10, 32 << 10, 256 << 10} {
		b.Run("RoundTrip/"+sizeName(nbytes), func(b *testing.B) {
			measure(b, factory, 16, func(r *Rank) func() { return newEcho(r, nbytes).roundTrip })
		})
		b.Run("Exchange/"+sizeName(nbytes), func(b *testing.B) {
			measure(b, factory, 16, func(r *Rank) func() { return newEcho(r, nbytes).exchange })
		})
	}
	for _, nbytes := range []int{256 << 10, 2 << 20, 16 << 20, 128 << 20} {
		for _, method := range []string{"halving", "doubling"} {
			for sliceBytes := 64 << 10; sliceBytes <= min(1<<20, nbytes/2); sliceBytes *= 2 {
				for _, depth := range []int{1, 2, 4} {
					b.Run(fmt.Sprintf("AllReduce/%s/%s/slice=%s/depth=%d", sizeName(nbytes), method, sizeName(sliceBytes), depth), func(b *testing.B) {
						measure(b, factory, max(2<<20/nbytes, 1), func(r *Rank) func() { return newPipeline(r, nbytes, sliceBytes, depth, method == "halving").run })
					})
				}
			}
		}
	}
}

func sizeName(nbytes int) string {
	switch {
	case nbytes >= 1<<20:
		return fmt.Sprint(nbytes>>20, "M")
	case nbytes >= 1<<10:
		return fmt.Sprint(nbytes>>10, "K")
	}
	return fmt.Sprint(nbytes)
}

// measure times batches of the calls that prepare returns for each of two ranks. It reports the median
// and the first decile, since one preemption of a spinning thread would swamp a mean.
func measure(b *testing.B, factory Factory, batch int, prepare func(*Rank) func()) {
	ranks := NewWorld(b, factory, 2)
	greet(ranks)
	Each(ranks, func(rank int, r *Rank) {
		if err := pin(rank); err != nil {
			r.stop("%v", err)
		}
		call := prepare(r)
		call()
		call()
		if rank == 0 {
			b.ResetTimer()
		}
		times := make([]time.Duration, b.N)
		for i := range times {
			start := time.Now()
			for range batch {
				call()
			}
			times[i] = time.Since(start) / time.Duration(batch)
		}
		if rank == 0 {
			b.StopTimer()
			slices.Sort(times)
			b.ReportMetric(float64(times[b.N/2]), "ns/op")
			b.ReportMetric(float64(times[b.N/10]), "p10-ns/op")
		}
	})
}

// next spins until a message shows.
func (r *Rank) next() *transport.Header {
	for {
		if header, _ := r.Peek(1 - r.index); header != nil {
			return header
		}
		r.turn()
	}
}

func (r *Rank) spin(op *transport.Op) {
	for !op.Done {
		r.turn()
	}
}

func (r *Rank) turn() {
	if !r.Progress() {
		if err := r.Broken(1 - r.index); err != nil {
			r.stop("%v", err)
		}
	}
}

type echo struct {
	*Rank
	header         transport.Header
	out, in        []byte
	sent, received transport.Op
}

func newEcho(r *Rank, nbytes int) *echo {
	e := &echo{Rank: r, out: payloadOf(0, nbytes), in: make([]byte, nbytes)}
	r.hold(e.out, e.in)
	return e
}

func (e *echo) send() { e.Send(1-e.index, &e.header, e.out, &e.sent) }

func (e *echo) receive() {
	e.next()
	e.Receive(1-e.index, e.in, &e.received)
	e.spin(&e.received)
}

func (e *echo) exchange() {
	e.send()
	e.receive()
	e.spin(&e.sent)
}

func (e *echo) roundTrip() {
	if e.index == 0 {
		e.exchange()
		return
	}
	e.receive()
	e.send()
	e.spin(&e.sent)
}

// A pipeline sums float32 buffers over two ranks, a slice at a time. By halving each rank sums every
// other slice and sends the sum back; by doubling each sums all.
type pipeline struct {
	*Rank
	in, out, scratch  []byte
	sliceBytes, depth int // depth is how many slices of input are sent ahead of their sums
	halving           bool
	kernels           *simd.Kernels
	header            transport.Header
	sends             []transport.Op
	received          transport.Op
}

func newPipeline(r *Rank, nbytes, sliceBytes, depth int, halving bool) *pipeline {
	p := &pipeline{
		Rank: r, in: make([]byte, nbytes), out: make([]byte, nbytes), scratch: make([]byte, sliceBytes),
		sliceBytes: sliceBytes, depth: depth, halving: halving, kernels: simd.Select("auto"), sends: make([]transport.Op, nbytes/sliceBytes),
	}
	r.hold(p.in, p.out, p.scratch)
	in, out := unsafe.Slice((*float32)(unsafe.Pointer(&p.in[0])), nbytes/4), unsafe.Slice((*float32)(unsafe.Pointer(&p.out[0])), nbytes/4)
	for i := range in {
		in[i] = float32(i % 1021 * (r.index + 1))
	}
	p.run()
	for i, sum := range out {
		if sum != float32(i%1021*3) {
			r.tb.Errorf("rank %d: element %d is %v", r.index, i, sum)
			break
		}
	}
	return p
}

func (p *pipeline) slice(buffer []byte, i int) []byte { return buffer[i*p.sliceBytes:][:p.sliceBytes] }
func (p *pipeline) sums(i int) bool                   { return !p.halving || i%2 == p.index }

func (p *pipeline) send(buffer []byte, i int) {
	binary.LittleEndian.PutUint32(p.header[:], uint32(i))
	p.Send(1-p.index, &p.header, p.slice(buffer, i), &p.sends[i])
}

func (p *pipeline) run() {
	sum := dtype.Reduction{Type: dtype.Float32, Op: dtype.Sum}
	offered, stride := 0, 1
	if p.halving {
		offered, stride = 1-p.index, 2
	}
	offer := func() {
		if offered < len(p.sends) {
			p.send(p.in, offered)
			offered += stride
		}
	}
	for range p.depth {
		offer()
	}
	for range p.sends {
		i := int(binary.LittleEndian.Uint32(p.next()[:]))
		into := p.slice(p.out, i)
		if p.sums(i) {
			into = p.scratch
		}
		p.Receive(1-p.index, into, &p.received)
		if p.spin(&p.received); !p.sums(i) {
			continue
		}
		sources := [...]unsafe.Pointer{unsafe.Pointer(&p.slice(p.in, i)[0]), unsafe.Pointer(&into[0])}
		p.kernels.Reduce(unsafe.Pointer(&p.slice(p.out, i)[0]), nil, sources[:], p.sliceBytes/4, &sum, !p.halving && len(p.out) >= 8<<20)
		if p.halving {
			p.send(p.out, i)
		}
		offer()
	}
	for i := range p.sends {
		p.spin(&p.sends[i])
	}
}
