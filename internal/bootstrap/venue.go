package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/tutti/tutti/internal/fault"
)

// A venue is a way for guests to find the leader's door.
type venue interface {
	// check reports a venue that cannot work for any rank.
	check() error
	// open makes a door that guests can find. If another holds its place, the error is errTaken.
	open(ctx context.Context, a *attempt) (*door, error)
	// dial connects to the door, or returns errAgain if that cannot be found yet.
	dial(ctx context.Context, a *attempt) (line, error)
	// taken explains errTaken, given why the holder could not be reached as a fellow rank.
	taken(cause error) error
}

// A roamingVenue is one whose door opens to other machines only when needed.
type roamingVenue interface {
	// travellers returns the ID by which guests may be coming from other machines, or nil.
	travellers(ctx context.Context, a *attempt) *ID
}

// A line is a guest's connection to a door.
type line struct {
	link
	socket socketName
	token  string // see door
}

func (a *attempt) dialUnix(socket socketName, token string) (line, error) {
	if a.machine != thisMachine() {
		return line{}, errAgain
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: socket.String()})
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.EAGAIN) {
		return line{}, errAgain
	}
	if err != nil {
		return line{}, a.exhausted("open a socket", err).asError()
	}
	return line{link{conn}, socket, token}, nil
}

var (
	errTaken = errors.New("the address is in use")
	errAgain = errors.New("no answer")
	// errEarly is the errAgain of a door that did answer.
	errEarly = fmt.Errorf("%w from a communicator that is still open", errAgain)
)

// An idVenue is a socket named after an ID.
type idVenue struct{ id ID }

func (v idVenue) check() error {
	if v.id.valid() {
		return nil
	}
	return &fault.JoinError{
		Problem: "the id was not made by Tutti",
		Remedy:  fmt.Sprintf("make one id, and give all %d bytes of it to every rank", len(v.id)),
	}
}

func (v idVenue) open(_ context.Context, a *attempt) (*door, error) {
	return newDoor(v.id.socket(), v.id.token(), a)
}

func (v idVenue) dial(ctx context.Context, a *attempt) (line, error) {
	if l, err := a.dialUnix(v.id.socket(), v.id.token()); !errors.Is(err, errAgain) {
		return l, err
	}
	return a.travel(ctx, &v.id, a.elsewhere(&v.id, netip.Addr{}),
		"an id reaches other machines only if rank 0 runs where it was made, under a launcher or with TUTTI_INTERFACE set")
}

func (v idVenue) travellers(_ context.Context, a *attempt) *ID {
	if len(v.id.addresses()) == 0 || !idsTravel(a.cfg.Interface) {
		return nil
	}
	return &v.id
}

func (idVenue) taken(cause error) error {
	return &fault.JoinError{Problem: "the id is already in use", Err: cause, Remedy: "make a fresh id for each communicator"}
}

// A jobVenue is a socket named after TUTTI_JOB.
type jobVenue struct{ socket socketName }

func newJobVenue(job string) jobVenue { return jobVenue{derive("socket of job", []byte(job))} }

func (jobVenue) check() error { return nil }

func (v jobVenue) open(_ context.Context, a *attempt) (*door, error) { return newDoor(v.socket, "", a) }

func (v jobVenue) dial(_ context.Context, a *attempt) (line, error) { return a.dialUnix(v.socket, "") }

func (v jobVenue) taken(cause error) error {
	return &fault.JoinError{
		Problem: fmt.Sprintf("another process holds this job's socket %v", v.socket),
		Err:     cause,
		Remedy:  "give each job its own TUTTI_JOB, and end any process that an earlier rank 0 forked (`ss -xlp` shows the holder)",
	}
}
