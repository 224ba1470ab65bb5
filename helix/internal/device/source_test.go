package device

import (
	"embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/tutti/tutti/internal/cuda"
)

//go:embed src testdata
var sources embed.FS

// An allocation is Allocation in testdata/machine.h.
type allocation struct {
	address cuda.Ptr
	nbytes  uint64
	memory  *byte
}

type launcher func(name string, shape, params *uint64, paramBytes int, allocations *allocation, count int) (problem string)

// compileSource builds the kernels' own source for the CPU.
var compileSource = sync.OnceValues(func() (launch launcher, err error) {
	dir, err := os.MkdirTemp("", "helix")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := os.CopyFS(dir, sources); err != nil {
		return nil, err
	}
	library := filepath.Join(dir, "kernels.so")
	// The C library's checks of a long jump refuse one to another stack.
	if out, err := exec.Command("g++", "-std=c++17", "-O2", "-shared", "-fPIC", "-fno-semantic-interposition", "-ffp-contract=off", "-U_FORTIFY_SOURCE",
		"-fcf-protection=none", "-o", library, filepath.Join(dir, "testdata", "kernels.cpp")).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("g++: %w\n%s", err, out)
	}
	handle, err := purego.Dlopen(library, purego.RTLD_NOW)
	if err == nil {
		purego.RegisterLibFunc(&launch, handle, "launch")
	}
	return launch, err
})

var launching sync.Mutex

// A sourceDriver is a fake driver whose kernels are the real source. It tells them what the fake keeps to
// itself: the shape of a launch, and the bounds of each allocation.
type sourceDriver struct {
	cuda.Driver
	t      testing.TB
	launch launcher

	mu    sync.Mutex
	sizes map[cuda.Ptr]uint64
}

func newSourceDriver(t testing.TB) *sourceDriver {
	if testing.Short() {
		t.Skip("compiles C++")
	}
	launch, err := compileSource()
	if errors.Is(err, exec.ErrNotFound) && os.Getenv("REQUIRE_C") == "" {
		t.Skip("needs g++")
	}
	must(t, err)
	return &sourceDriver{t: t, launch: launch, sizes: map[cuda.Ptr]uint64{}}
}

func (d *sourceDriver) run(name string, words []uint64, memory func(p cuda.Ptr, nbytes uint64, write bool) []byte) bool {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	d.mu.Lock()
	sizes := maps.Clone(d.sizes)
	d.mu.Unlock()
	var list []allocation
	for address, nbytes := range sizes {
		list = append(list, allocation{address, nbytes, &memory(address, nbytes, true)[0]})
		pinner.Pin(list[len(list)-1].memory)
	}
	launching.Lock()
	defer launching.Unlock()
	if problem := d.launch(name, &words[0], &words[3], 8*len(words[3:]), &list[0], len(list)); problem != "" {
		d.t.Errorf("%s: %s", name, problem)
	}
	return true
}

func (d *sourceDriver) Primary(ordinal int) (cuda.Context, error) {
	context, err := d.Driver.Primary(ordinal)
	return sourceContext{context, d}, err
}

type sourceContext struct {
	cuda.Context
	driver *sourceDriver
}

func (c sourceContext) Enter() cuda.Current { return sourceCurrent{c.Context.Enter(), c.driver} }

type sourceCurrent struct {
	cuda.Current
	driver *sourceDriver
}

func (c sourceCurrent) Launch(s cuda.Stream, f cuda.Function, shape cuda.Launch, params []uint64) error {
	return c.Current.Launch(s, f, shape, slices.Concat([]uint64{uint64(shape.Grid[0]), uint64(shape.Grid[1]), uint64(shape.Block)}, params))
}

// Alloc leaves a gap, so that an overrun does not land in the next allocation.
func (c sourceCurrent) Alloc(nbytes uint64) (cuda.Ptr, error) {
	p, err := c.Current.Alloc(nbytes + 4096)
	c.driver.mu.Lock()
	defer c.driver.mu.Unlock()
	if err == nil {
		c.driver.sizes[p] = nbytes
	}
	return p, err
}

func (c sourceCurrent) Free(p cuda.Ptr) error {
	c.driver.mu.Lock()
	delete(c.driver.sizes, p)
	c.driver.mu.Unlock()
	return errors.Join(c.SyncAll(), c.Current.Free(p)) // a kernel may have listed it already
}
