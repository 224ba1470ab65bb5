package link

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transport/gate"
)

// An Address is all that it takes to reach a listener. Whoever has it is admitted.
type Address struct {
	ID   [16]byte // random, so a restarted process has another
	Key  [32]byte
	Host [16]byte       // the Machine and its network namespace: equal where abstract sockets reach
	TCP  netip.AddrPort // invalid if the listener has no network
}

// Machine marks the running kernel and Settings.HostID, in which %r stands for the launcher's rank.
func Machine(s settings.Settings) [8]byte {
	return mark(bootstrap.Kernel(), strings.ReplaceAll(s.HostID, "%r", strconv.Itoa(bootstrap.JobRank())))
}

func thisHost(s settings.Settings) [16]byte {
	machine, network := Machine(s), mark(bootstrap.Namespace("net"))
	return [16]byte(append(machine[:], network[:]...))
}

// pidSpace is equal in processes that mean the same by a pid.
func pidSpace() [8]byte { return mark(bootstrap.Kernel(), bootstrap.Namespace("pid")) }

func mark(parts ...string) [8]byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return [8]byte(sum[:])
}

func (a *Address) machine() [8]byte { return [8]byte(a.Host[:]) }

// socket is abstract, so it leaves no file behind.
func (a *Address) socket() string { return fmt.Sprintf("@tutti/p2p/%x", a.ID) }

// key derives a key for one purpose. It covers the ID, so proving it proves that too.
func (a *Address) key(purpose []byte) gate.Key {
	return sha256.Sum256(fmt.Appendf(nil, "%x %x %x", a.Key, a.ID, purpose))
}
