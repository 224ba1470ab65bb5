package recorder

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/transport/shm"
)

// FileName is what a flight's memory is called among the descriptors of a process.
const FileName = "tutti-recorder"

// layout marks memory that this code can read. Any change to the layout of a tape, or to the values
// in its records, needs a new one.
const layout = 0x01_746c_6669_747475

// A tape is the shared memory of a flight. Pages cost nothing until they are touched.
type tape struct {
	layout  uint64
	counted uint64 // 1 if its ticks are cycles
	start   fix
	// edition counts the changes of the cover. The current one is covers[edition%2], so a rank that
	// dies while it writes the next leaves one whole.
	edition atomic.Uint64
	_       [80]byte
	ring    ring
	covers  [2]struct {
		length uint64
		text   [1<<20 - 8]byte
	}
}

// A cover says whose calls are in the ring. On a tape it is JSON.
type cover struct {
	dump.Header
	Groups []coverGroup
}

type coverGroup struct {
	dump.Group
	Index uint32
	Ended uint32 // the highest Index when the group failed or was left
}

// maxLeft groups are remembered after the rank has left them.
const maxLeft = 64

// A Flight is one rank's calls on all its communicators, in the order in which it made them.
// It is safe for concurrent use.
type Flight struct {
	ring    *ring
	counted bool
	tape    *tape
	memory  []byte
	file    *os.File

	mu        sync.Mutex
	cover     cover
	lastIndex uint32
}

// Bytes is the size of a flight's memory.
var Bytes = shm.SizeOf[tape](1)

// New returns the flight of a rank of this process, which the caller must close.
func New(job string, rank, size int) (*Flight, error) {
	fd, err := shm.Create(FileName, Bytes)
	if err != nil {
		return nil, err
	}
	f := &Flight{counted: cyclesAreTime(), file: os.NewFile(uintptr(fd), FileName)}
	if f.memory, err = shm.Map(fd, Bytes); err != nil {
		_ = f.file.Close()
		return nil, err
	}
	f.tape = &shm.View[tape](f.memory, 1)[0]
	if f.ring, f.tape.start = &f.tape.ring, takeFix(f.counted); f.counted {
		f.tape.counted = 1
	}
	host, _ := os.Hostname() // a dump can do without
	f.edit(func() { f.cover.Header = dump.Header{Job: job, Rank: rank, Size: size, Host: host, PID: os.Getpid()} })
	atomic.StoreUint64(&f.tape.layout, layout)
	return f, nil
}

// File returns the flight's memory, for another process to Read.
func (f *Flight) File() *os.File { return f.file }

// Memory returns the flight's mapping.
func (f *Flight) Memory() []byte { return f.memory }

// Close frees this process's share of the memory. Nothing may use the flight afterwards.
func (f *Flight) Close() {
	shm.Unmap(f.memory)
	_ = f.file.Close()
}

// Join notes a new communicator, and returns the number that stands for it in records.
func (f *Flight) Join(name string, members []int) (group uint32) {
	f.edit(func() {
		f.lastIndex++
		group = f.lastIndex
		f.cover.Size = max(f.cover.Size, slices.Max(members)+1)
		f.cover.Groups = append(f.cover.Groups, coverGroup{Group: dump.Group{Name: name, Members: members, State: dump.Open}, Index: group})
	})
	return group
}

// Bind notes the rank's GPU.
func (f *Flight) Bind(gpu, bus string) { f.edit(func() { f.cover.GPU, f.cover.GPUBus = gpu, bus }) }

// Fail notes the failure of a communicator.
func (f *Flight) Fail(group uint32, err error) {
	f.editGroup(group, func(g *coverGroup) { g.Failure, g.Ended = failureOf(err), f.lastIndex })
}

// Recover notes that the rank has entered a shrink or a growth of a communicator or, given "", has left it.
func (f *Flight) Recover(group uint32, op string) {
	f.editGroup(group, func(g *coverGroup) {
		if g.Recovery, g.RecoveryNs = op, 0; op != "" {
			g.RecoveryNs = time.Now().UnixNano()
		}
	})
}

// Leave notes that the rank has closed or aborted a communicator.
func (f *Flight) Leave(group uint32, state string) {
	f.editGroup(group, func(g *coverGroup) { g.State, g.Ended = state, cmp.Or(g.Ended, f.lastIndex) })
}

func (f *Flight) editGroup(group uint32, change func(*coverGroup)) {
	f.edit(func() {
		if i := slices.IndexFunc(f.cover.Groups, func(g coverGroup) bool { return g.Index == group }); i >= 0 {
			change(&f.cover.Groups[i])
		}
	})
}

func (f *Flight) edit(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	left := 0
	for i, g := range slices.Backward(f.cover.Groups) {
		if g.State != dump.Open {
			if left++; left > maxLeft {
				f.cover.Groups = slices.Delete(f.cover.Groups, i, i+1)
			}
		}
	}
	next := &f.tape.covers[(f.tape.edition.Load()+1)%2]
	text, _ := json.Marshal(f.cover) // nothing in it can fail to
	for shown := f.cover; len(text) > len(next.text); text, _ = json.Marshal(shown) {
		shown.Groups = shown.Groups[len(shown.Groups)/8+1:]
	}
	next.length = uint64(copy(next.text[:], text))
	f.tape.edition.Add(1)
}
