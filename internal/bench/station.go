package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
)

// A station is where one rank of any benchmark works.
type station struct {
	setup      *setup
	comm       *tutti.Comm // on no stream
	device     device
	network    string // what carries data between hosts, if there are several
	conditions conditions
	stdout     io.Writer

	staging    []byte
	complained bool
}

// runRank does one rank's part, and returns how many elements were wrong on all ranks. After a
// failure it leaves GPU memory to the end of the process, since freeing would wait for held streams.
func (s *setup) runRank(ctx context.Context, b benchmark, comm *tutti.Comm, stdout io.Writer) (wrong int64, err error) {
	st := &station{setup: s, comm: comm, stdout: stdout}
	if err := st.open(ctx); err != nil {
		return 0, err
	}
	if wrong, err = b.runRank(ctx, st); err != nil {
		return 0, err
	}
	if err := comm.Barrier(ctx); err != nil {
		return 0, err
	}
	return wrong, st.device.close()
}

func (st *station) open(ctx context.Context) error {
	s := st.setup
	inner, _ := core.Unwrap(st.comm)
	if st.device, st.network = (host{}), inner.Transport(); st.network != "" && s.Transport == "shm" {
		return errors.New("--transport shm needs all ranks on one host; omit it")
	}
	st.conditions = conditions{
		Ranks: s.Ranks, Threads: s.Threads, Device: "cpu", Transport: "shm", Method: s.method().String(),
		Interleave: s.Interleave, Graph: s.Graph, Window: s.Window,
	}
	if s.gpus > 0 {
		if err := st.useGPU(ctx); err != nil {
			return err
		}
	}
	st.conditions.Transport = cmp.Or(st.network, st.conditions.Transport)
	return st.introduce(ctx)
}

func (st *station) useGPU(ctx context.Context) error {
	g, err := openGPU(ctx, st.comm.Rank()%st.setup.gpus, &st.setup.Options)
	if err != nil {
		return err
	}
	st.device, st.conditions.Device, st.conditions.Transport = g, "cuda", "cuda"
	if !st.setup.hasFloor() {
		return nil
	}
	// One rank measures each GPU, while the others keep off it.
	var rate float64
	if err = st.comm.Barrier(ctx); err == nil && st.comm.Rank() < st.setup.gpus {
		rate, err = g.copyRate(ctx)
	}
	if err == nil {
		st.conditions.CopyRate, err = combine(ctx, st.comm, rate/1e9, tutti.Sum)
	}
	return err
}

// hostCopyRate returns the GB/s, reads plus writes, at which all ranks copy at once.
func (st *station) hostCopyRate(ctx context.Context) (float64, error) {
	const batches = 5
	nbytes := max(copyBytes/st.comm.Size(), 1)
	dst, src := make([]byte, nbytes), make([]byte, nbytes)
	timer := st.timer(func() error { return tutti.Copy(tutti.Host(dst), tutti.Host(src)) })
	// Pages that were never written would all be the same one.
	if err := cmp.Or(st.fill(tutti.Host(dst), poisonTile), st.fill(tutti.Host(src), poisonTile)); err != nil {
		return 0, err
	}
	seconds, err := timer.median(ctx, 1, batches)
	return float64(2*nbytes*st.comm.Size()) / seconds / 1e9, err
}

// introduce learns where each rank runs.
func (st *station) introduce(ctx context.Context) error {
	const nameBytes = 128
	name, names := make([]byte, nameBytes), make([]byte, nameBytes*st.comm.Size())
	copy(name, st.device.name())
	pids := make([]int64, st.comm.Size())
	err := st.comm.Group().
		AllGather(tutti.Host(names), tutti.Host(name)).
		AllGather(tutti.Host(pids), tutti.Host([]int64{int64(os.Getpid())})).
		Run(ctx)
	for rank, pid := range pids {
		name := bytes.TrimRight(names[rank*nameBytes:][:nameBytes], "\x00")
		st.conditions.Members = append(st.conditions.Members, member{rank, int(pid), string(name)})
	}
	return err
}

func (st *station) timer(call func() error) *timer {
	return &timer{st.setup.method(), st.comm, st.device, call}
}

// run makes a call n times and waits for it.
func (st *station) run(ctx context.Context, call func() error, n int) error {
	if n == 0 {
		return nil
	}
	return st.device.repeat(ctx, call, n, func(batch func() error) error { return batch() })
}

// fill repeats a tile over b, by copying it once and then doubling what is there.
func (st *station) fill(b tutti.Buffer, tile []byte) error {
	from, err := tutti.HostBytes(tile, b.Type())
	for done := 0; done < b.Len() && err == nil; from = b.Slice(0, done) {
		n := min(from.Len(), b.Len()-done)
		err = st.device.copy(b.Slice(done, done+n), from.Slice(0, n))
		done += n
	}
	return err
}

// fetch returns the bytes of b, which are valid until the next fetch.
func (st *station) fetch(ctx context.Context, b tutti.Buffer) ([]byte, error) {
	nbytes := b.Len() * b.Type().Size()
	if len(st.staging) < nbytes {
		st.staging = make([]byte, nbytes)
	}
	staged, err := tutti.HostBytes(st.staging[:nbytes], b.Type())
	if err != nil {
		return nil, err
	}
	if err := st.device.copy(staged, b); err != nil {
		return nil, err
	}
	return st.staging[:nbytes], st.device.sync(ctx)
}

// complain logs a wrong element, unless this rank has done so before. Where is keys and values.
func (st *station) complain(call string, t dtype.Type, f flaw, where ...any) {
	if st.complained {
		return
	}
	st.complained = true
	show := func(bits uint64) string { return fmt.Sprintf("%v (%#x)", t.ToFloat64(bits), bits) }
	slog.With("call", call, "rank", st.comm.Rank()).With(where...).Error("wrong result", "got", show(f.got), "want", show(f.want))
}
