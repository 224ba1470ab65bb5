package bootstrap

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/tutti/tutti/internal/settings"
)

// A Store is a key-value store that all ranks share.
type Store interface {
	Set(ctx context.Context, key string, value []byte) error
	// Get blocks until the key is set or the context ends.
	Get(ctx context.Context, key string) ([]byte, error)
}

// A Meeting says who this rank is and where it finds the others.
type Meeting struct {
	Rank, Size int
	// Replacement is set if the launcher started this process in the place of a lost rank.
	Replacement bool

	venue   venue
	job     string // TUTTI_JOB
	version int
	limits  limits
	part    []int // from FromParts: the host of each rank
	oneHost bool  // the ranks are known to share a host

	// Tests change these.
	machine      string
	resolver     *net.Resolver
	ownAddresses func() []netip.Addr
}

// limits bounds the waits that are not for a rank that is merely slow.
type limits struct {
	linger  time.Duration // for telling more ranks of a conflict, or finding who holds our place
	silence time.Duration // for the other end of a new connection to show that it is a rank
}

func newMeeting(v venue, job string, rank, size int) Meeting {
	return Meeting{
		Rank: rank, Size: size, venue: v, job: job, version: protocolVersion,
		machine: thisMachine(), ownAddresses: ownAddresses,
		limits: limits{linger: time.Second, silence: 5 * time.Second},
	}
}

// FromID returns the meeting of the ranks that were given id.
func FromID(id ID, rank, size int) Meeting {
	return newMeeting(idVenue{id}, settings.Getenv(settings.JobVariable), rank, size)
}

// FromParts returns the meeting of ranks that already know each other, such as those of a split. All
// give the same id, and the same hostOf, in which equal numbers mean one host. Each host joins on its
// own, without the network, so Config.Card is not called, and the Members of other hosts are blank.
func FromParts(id ID, rank int, hostOf []int) Meeting {
	m := FromID(id, rank, len(hostOf))
	m.part = numberHosts(hostOf)
	return m
}

// FromStore returns the meeting of the ranks that share store, in which rank 0 publishes a fresh ID
// under a fixed key. A store serves one join at a time. It is used only from the goroutine that
// calls Join.
func FromStore(store Store, rank, size int) Meeting {
	return newMeeting(storeVenue{store: store}, settings.Getenv(settings.JobVariable), rank, size)
}
