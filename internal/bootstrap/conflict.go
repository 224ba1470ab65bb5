package bootstrap

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/tutti/tutti/internal/fault"
)

func (r *refusal) asError() error { return &fault.JoinError{Problem: r.Problem, Remedy: r.Remedy} }

const sameBuild = "run every rank with the same build of Tutti"

// conflict returns why the guest cannot join this leader with these members, or nil.
// Ranks that are still vacant have the zero Member.
func (a *attempt) conflict(g *guest, members []Member) *refusal {
	differ := func(what string, theirs, ours any, remedy string) *refusal {
		return &refusal{
			Problem: fmt.Sprintf("ranks disagree on %s: %s has %v, but %s has %v", what, a.name(g.Rank), theirs, a.name(0), ours),
			Remedy:  remedy,
		}
	}
	twice := func() *refusal {
		return a.claimedTwice(g.Rank, fmt.Sprintf("by process %d and by process %d", members[g.Rank].PID, g.Member.PID))
	}
	switch {
	case g.Version != a.version:
		return differ("the protocol version", g.Version, a.version, sameBuild)
	case g.Rank == 0: // perhaps of another job, whose size would only mislead
		return twice()
	case g.Size != a.Size:
		return differ("the world size", g.Size, a.Size, "give every rank the same world size (WORLD_SIZE)")
	case g.Rank < 0 || g.Rank >= a.Size:
		return outOfRange(g.Rank, a.Size)
	case members[g.Rank] != Member{}:
		return twice()
	}
	if g.link.remote() && g.Member.Host == a.hello.Member.Host {
		return &refusal{
			Problem: fmt.Sprintf("%s and %s are on different machines with the same boot id", a.name(g.Rank), a.name(0)),
			Remedy:  "give each machine its own TUTTI_HOST_ID",
		}
	}
	for _, s := range slices.Concat(a.hello.Agree, g.Agree) {
		if theirs, ours := valueOf(g.Agree, s.Name), valueOf(a.hello.Agree, s.Name); theirs != ours {
			return differ(s.Name, theirs, ours, "give every rank the same "+s.Name)
		}
	}
	if g.SegmentBytes != a.hello.SegmentBytes {
		return differ("the bytes of shared memory", g.SegmentBytes, a.hello.SegmentBytes, sameBuild+" and the same settings")
	}
	return nil
}

func valueOf(settings []setting, name string) string {
	for _, s := range settings {
		if s.Name == name {
			return strconv.Quote(s.Value)
		}
	}
	return "no value"
}

// foreignID returns why the leader cannot use its ID, or nil. Guests leave that check to the leader,
// who can tell them all.
func (a *attempt) foreignID() *refusal {
	v, ok := a.venue.(idVenue)
	if !ok || v.id.version() == a.version {
		return nil
	}
	return &refusal{
		Problem: fmt.Sprintf("the id was made with protocol version %d, but %s has %d", v.id.version(), a.name(0), a.version),
		Remedy:  "make the id and " + sameBuild,
	}
}

func outOfRange(rank, size int) *refusal {
	return &refusal{
		Problem: fmt.Sprintf("rank %d is out of range for a world size of %d", rank, size),
		Remedy:  fmt.Sprintf("number the ranks from 0 to %d", size-1),
	}
}

func (a *attempt) claimedTwice(rank int, how string) *refusal {
	r := &refusal{Problem: a.name(rank) + " was claimed twice, " + how, Remedy: "give each rank its own number, and "}
	switch v := a.venue.(type) {
	case idVenue:
		r.Remedy += "each communicator a fresh id"
	case storeVenue:
		r.Remedy += "each communicator its own store or key prefix"
	case jobVenue:
		r.Remedy += "each job its own TUTTI_JOB"
	case portVenue:
		r.Problem += ", or another Tutti job has port " + v.Address + " in use"
		r.Remedy += "each job its own port, in MASTER_PORT or TUTTI_MASTER"
	}
	return r
}

func (a *attempt) garbled(rank int) *refusal {
	return &refusal{Problem: a.name(rank) + " sent a message that makes no sense here", Remedy: sameBuild}
}

// unable reports an error of this rank to the others.
func (a *attempt) unable(action string, err error) *refusal {
	r := &refusal{Problem: strings.TrimPrefix(err.Error(), "tutti: ")}
	if cause := new(fault.JoinError); errors.As(err, &cause) {
		if r.Problem, r.Remedy = cause.Problem, cause.Remedy; cause.Err != nil {
			r.Problem += ": " + cause.Err.Error()
		}
	}
	r.Problem = fmt.Sprintf("%s on %s could not %s: %.4000s", a.name(a.Rank), HostName(), action, r.Problem)
	return r
}

// hungUp returns the verdict on a rank whose connection has ended.
func (a *attempt) hungUp(rank int, l link, err error) message {
	if errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH) {
		return &refusal{
			Problem: fmt.Sprintf("%s at %v became unreachable for %s at %v", a.name(rank), l.RemoteAddr(), a.name(a.Rank), l.LocalAddr()),
			Remedy:  "check that machine, and the network between the two",
		}
	}
	return &loss{rank}
}

// exhausted reports that the system refused this rank something.
func (a *attempt) exhausted(action string, err error) *refusal {
	return &refusal{
		Problem: fmt.Sprintf("%s could not %s: %v", a.name(a.Rank), action, err),
		Remedy:  "check its limits on open files (ulimit -n) and memory (ulimit -v)",
	}
}
