package debuglog

import (
	"log/slog"
	"reflect"
	"strconv"

	"github.com/tutti/tutti/internal/call"
)

// Call logs a call that has been checked and numbered. stream is 0 if there is none.
func (l Log) Call(g *Group, k *call.Call, stream uint64, algorithm string) {
	if l.On(Coll) {
		l.call(g, k, stream, algorithm)
	}
}

var memoryNames = [...]string{call.Host: "host", call.GPU: "gpu", call.Captured: "captured"}

func (l Log) call(g *Group, k *call.Call, stream uint64, algorithm string) {
	s := k.Signature
	attrs := append(make([]slog.Attr, 0, 13),
		slog.String("group", g.Name), slog.Uint64("seq", k.Seq), slog.String("op", s.Identifier()),
		slog.Uint64("count", s.Count), slog.String("type", s.Type.String()))
	switch {
	case k.Kind.IsTransfer():
		attrs = append(attrs, slog.Int("peer", k.Peer), slog.Int("tag", k.Tag))
	case k.Kind.Rooted():
		attrs = append(attrs, slog.Int("root", k.Peer))
	}
	if k.Kind.Reduces() {
		attrs = append(attrs, slog.String("reduction", k.Op.String()))
	}
	l.info(Coll, "call", append(attrs,
		buffers("src", &k.Src, k.Srcs), buffers("dst", &k.Dst, k.Dsts), slog.String("memory", memoryNames[s.Memory]),
		address("stream", stream), slog.String("algorithm", algorithm))...)
}

// buffers gives one buffer's address, or those of several with their counts.
func buffers(key string, one *call.Buffer, several []call.Buffer) slog.Attr {
	if len(several) == 0 {
		return address(key, one.Start())
	}
	var text []byte
	for i := range several {
		if len(text) > longestValue {
			text = append(text, "...,"...)
			break
		}
		text = strconv.AppendUint(append(text, "0x"...), several[i].Start(), 16)
		text = append(strconv.AppendInt(append(text, ':'), int64(several[i].Count), 10), ',')
	}
	return slog.String(key, string(text[:len(text)-1]))
}

func address(key string, at uint64) slog.Attr {
	return slog.String(key, "0x"+strconv.FormatUint(at, 16))
}

// Chose logs the algorithm that was picked for a size.
func (l Log) Chose(g *Group, op string, nbytes int, algorithm string) {
	if l.On(Tuning) {
		l.chose(g, op, nbytes, algorithm)
	}
}

func (l Log) chose(g *Group, op string, nbytes int, algorithm string) {
	l.info(Tuning, "chose", slog.String("group", g.Name), slog.String("op", op), slog.Int("nbytes", nbytes), slog.String("algorithm", algorithm))
}

// A Block is memory that Tutti allocates or registers.
type Block struct {
	Memory         string // gpu, pinned, shared or host
	Purpose        string
	Address, Bytes uint64
	Dynamic        bool // a call needed it, and so paid for it
}

// Alloc logs an allocation.
func (l Log) Alloc(b Block) {
	if l.On(Alloc | AllocHost) {
		l.block(Alloc, "alloc", &b)
	}
}

// Scratch returns host memory that a call has just had to allocate, and logs it. The garbage collector
// frees it, unlogged.
func (l Log) Scratch(purpose string, memory []byte) []byte {
	if l.On(Alloc | AllocHost) {
		l.block(Alloc, "alloc", new(HostBlock(purpose, memory, true)))
	}
	return memory
}

// HostBlock describes ordinary memory.
func HostBlock(purpose string, memory []byte, dynamic bool) Block {
	return Block{Memory: "host", Purpose: purpose, Address: uint64(reflect.ValueOf(memory).Pointer()), Bytes: uint64(cap(memory)), Dynamic: dynamic}
}

// Free logs the end of an allocation.
func (l Log) Free(b Block) {
	if l.On(Alloc | AllocHost) {
		l.block(Alloc, "free", &b)
	}
}

// Register logs that a buffer was made known to an engine or a network.
func (l Log) Register(b Block) {
	if l.On(Reg) {
		l.block(Reg, "register", &b)
	}
}

// Deregister logs the end of a registration.
func (l Log) Deregister(b Block) {
	if l.On(Reg) {
		l.block(Reg, "deregister", &b)
	}
}

func (l Log) block(s Subsystem, message string, b *Block) {
	if s == Alloc && b.Memory != "gpu" {
		s |= AllocHost
	}
	if l.On(s) {
		l.info(s, message, slog.String("memory", b.Memory), slog.String("purpose", b.Purpose),
			address("address", b.Address), slog.Uint64("nbytes", b.Bytes), slog.Bool("dynamic", b.Dynamic))
	}
}
