package gate

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/fault"
)

const chooseAnother = "set TUTTI_INTERFACE (or NCCL_SOCKET_IFNAME) to an interface that reaches the other hosts"

// An Interface is a network interface with one of its addresses.
type Interface struct {
	Name string
	Addr netip.Addr
}

func (i Interface) String() string { return fmt.Sprintf("%s (%v)", i.Name, i.Addr) }

// Choose returns the interface on which to meet peers. It never uses the host's name.
//
// A filter is a comma-separated list of prefixes of names; a leading "^" excludes them instead, and a
// leading "=" (after any "^") asks for whole names. Among the interfaces that pass, the choice is the
// one that routes to toward. Failing that, or if toward is invalid, it is the best one outward:
// InfiniBand, one with a default route, any other, a container bridge, loopback.
func Choose(filter string, toward netip.Addr) (Interface, error) {
	all, err := interfaces()
	if err != nil {
		return Interface{}, &fault.JoinError{Problem: "cannot list the network interfaces", Remedy: "allow this process netlink sockets", Err: err}
	}
	var source netip.Addr
	if toward = toward.Unmap(); toward.IsValid() {
		if source, err = sourceToward(toward); err != nil && filter == "" {
			return Interface{}, &fault.JoinError{
				Problem: fmt.Sprintf("none of the interfaces %s has a route to %v", list(all), toward),
				Remedy:  "check that address, or " + chooseAnother,
				Err:     err,
			}
		}
	}
	return choose(all, filter, toward, source, defaultRoutes())
}

func choose(all []Interface, filter string, toward, source netip.Addr, hasDefault map[string]bool) (Interface, error) {
	passed := slices.DeleteFunc(slices.Clone(all), func(i Interface) bool { return !passes(i.Name, filter) })
	if len(passed) == 0 {
		problem := "no network interface is up"
		if len(all) > 0 {
			problem = fmt.Sprintf("the filter %q matches none of the interfaces %s", filter, list(all))
		}
		return Interface{}, &fault.JoinError{Problem: problem, Remedy: chooseAnother}
	}
	merits := func(i Interface) []bool { // weightiest first
		return []bool{
			i.Addr.WithZone("") == source.WithZone(""),
			i.Addr.IsLoopback() == toward.IsLoopback(),
			!passes(i.Name, "docker,virbr,br-,cni,podman"),
			!i.Addr.IsLinkLocalUnicast(),
			!toward.IsValid() || i.Addr.Is4() == toward.Is4(),
			passes(i.Name, "ib"),
			hasDefault[i.Name],
			i.Addr.Is4(),
		}
	}
	return slices.MaxFunc(passed, func(a, b Interface) int {
		return slices.CompareFunc(merits(a), merits(b), func(x, y bool) int {
			switch {
			case x == y:
				return 0
			case x:
				return 1
			}
			return -1
		})
	}), nil
}

func passes(name, filter string) bool {
	if filter == "" {
		return true
	}
	filter, exclude := strings.CutPrefix(filter, "^")
	filter, whole := strings.CutPrefix(filter, "=")
	return exclude != slices.ContainsFunc(strings.Split(filter, ","), func(item string) bool {
		item = strings.TrimSpace(item)
		return item == name || item != "" && !whole && strings.HasPrefix(name, item)
	})
}

// interfaces returns every address of every interface that is up and has a carrier.
func interfaces() ([]Interface, error) {
	devices, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var all []Interface
	for _, device := range devices {
		if device.Flags&net.FlagRunning == 0 {
			continue
		}
		addresses, err := device.Addrs()
		if err != nil {
			return nil, err
		}
		for _, address := range addresses {
			prefix, err := netip.ParsePrefix(address.String())
			if err != nil {
				continue
			}
			addr := prefix.Addr()
			if addr.IsLinkLocalUnicast() {
				addr = addr.WithZone(device.Name)
			}
			all = append(all, Interface{device.Name, addr})
		}
	}
	return all, nil
}

func list(all []Interface) string {
	names := make([]string, len(all))
	for i, on := range all {
		names[i] = on.String()
	}
	return strings.Join(names, ", ")
}
