// Package bootstrap finds the ranks of a job, gives those of each host one shared segment, and watches
// for their deaths. Ranks may be processes, goroutines or a mix. It never looks inside the segment.
//
// Rank 0 leads the join and the other ranks are its guests. The leader keeps a door: an abstract
// Unix socket, so nothing is left in any file system, and a TCP port if guests may be on other
// machines. Each guest proves that it belongs, says what it expects, and receives the segment and a
// lifeline for every other process. Unless the leader dies or stalls at that instant, the join
// succeeds on all of its ranks or on none. Afterwards no rank depends on the leader, whose door
// stays open only to answer latecomers.
//
// A host is a running kernel, a network namespace and a Config.HostID. If the ranks turn out to span
// hosts, those of each host join again among themselves for their segment, while the leader collects
// a card from every rank and hands all of them to each. Its door then closes.
package bootstrap

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/shm"
)

// MaxRanks is the largest world that can join.
const MaxRanks = 1024

// A Member describes one rank.
type Member struct {
	PID     int         // in the rank's own pid namespace
	Process [16]byte    // random; equal means the same process, also across pid namespaces
	CPUs    unix.CPUSet // where the rank may run
	JobRank int         // what a launcher numbered the process, or -1
	Host    string      // opaque; equal means the same host
	// Generation is from Config.
	Generation int
}

// A Party is one rank's view of the ranks that joined.
type Party struct {
	Rank    int
	Members []Member // by rank
	ID      uint64   // random, not zero, and equal on all ranks
	HostOf  []int    // by rank; hosts are numbered from 0 in the order of their first ranks

	// These concern the ranks of this host only.
	Local   []int    // ascending
	Family  [16]byte // the key under which the job's GPU engine is found
	Segment []byte   // page-aligned; each rank has its own mapping

	// These are zero if all ranks are on one host.
	Key       gate.Key       // equal on all ranks, and new for each join
	Cards     [][]byte       // by rank, from Config.Card
	Interface gate.Interface // what Config.Card was given

	mapping   []byte    // a header of one pulse per rank, then Segment
	lifelines lifelines // of the other processes
	door      *door     // on the leader of several ranks only

	vacant atomic.Pointer[func(rank int) bool] // see Vacate

	mu     sync.Mutex
	watch  *watch
	closed bool
}

// placeTogether puts all members on one host.
func (p *Party) placeTogether() {
	p.HostOf = make([]int, len(p.Members))
	p.Local = localRanks(p.HostOf, p.Rank)
}

// localRanks returns the ranks on the host of one rank.
func localRanks(hostOf []int, of int) (local []int) {
	for rank, host := range hostOf {
		if host == hostOf[of] {
			local = append(local, rank)
		}
	}
	return local
}

// headerBytes is the size of the pages that precede Segment.
func headerBytes() int { return max(MaxRanks*pulseBytes, os.Getpagesize()) }

// mapSegment maps the memory behind fd, which it leaves open.
func (p *Party) mapSegment(fd, segmentBytes int) (err error) {
	if p.mapping, err = shm.Map(fd, headerBytes()+segmentBytes); err == nil {
		p.Segment = p.mapping[headerBytes():]
	}
	return err
}

// createSegment maps fresh memory and returns its descriptor, which the caller must close.
func (p *Party) createSegment(cfg *Config) (int, error) {
	nbytes := cfg.segmentBytes(len(p.Local))
	fd, err := shm.Create("tutti", headerBytes()+nbytes)
	if err != nil {
		return -1, err
	}
	if err := p.mapSegment(fd, nbytes); err != nil {
		closeAll(fd)
		return -1, err
	}
	if cfg.Prepare != nil {
		cfg.Prepare(p.Segment, len(p.Local))
	}
	return fd, nil
}

// Watch calls onDeath once for each local rank of another process when that process ends, whether or not
// it closed its Party first, and also if it ended before Watch was called. It also lets the others
// see this process's death early, so every rank should call it right after joining.
//
// Calls of onDeath come one at a time; they must return promptly and must not call Close.
// Only the first Watch has any effect.
func (p *Party) Watch(onDeath func(rank int)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed && p.watch == nil && len(p.lifelines) > 0 {
		p.watch = startWatch(p, onDeath)
	}
}

// Vacate says which ranks have given up their places, though their processes may live. Until the party
// is closed, whoever comes to join as one of those is told to come again, and is not a second claimant.
func (p *Party) Vacate(vacant func(rank int) bool) { p.vacant.Store(&vacant) }

// Close stops the watch and the door, closes every descriptor and unmaps Segment, which nothing may
// touch afterwards. It waits for no other rank, and may be called more than once.
func (p *Party) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	p.closed = true
	if p.watch != nil {
		p.watch.stop()
	}
	if p.door != nil {
		p.door.forget(p)
	}
	p.lifelines.release()
	if p.mapping != nil {
		shm.Unmap(p.mapping)
	}
}
