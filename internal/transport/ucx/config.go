package ucx

import (
	"path/filepath"
	"strconv"
	"strings"

	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transport/gate"
)

// An option is a UCX variable without its prefix.
type option struct{ name, value string }

// options returns what must hold whatever the user has set, and defaults for what the user has not.
func options(on gate.Interface) []option {
	all := []option{
		// UCX's own cache learns of frees by hooking the C library, which Go's runtime bypasses.
		{"RCACHE_ENABLE", "n"},
		// With a scheme that a path lacks, UCX would send even the longest payload eagerly.
		{"RNDV_SCHEME", "auto"},
		{"RNDV_THRESH", strconv.Itoa(wholeBytes + 1)},
		// Or UCX would pass over shared memory, because the endpoints must survive a peer's death.
		{"POSIX_ERROR_HANDLING", "y"},
		{"SYSV_ERROR_HANDLING", "y"},
		{"CMA_MEMORY_INVALIDATE", "y"},
	}
	family := "inet"
	if on.Addr.Is6() {
		family = "inet6"
	}
	for _, o := range []option{
		{"NET_DEVICES", strings.Join(devices(on), ",")},
		{"TCP_AF_PRIO", family},
		{"TCP_CONN_NB", "y"},
		{"TCP_TX_SEG_SIZE", "64k"},
		// It would warn of these very options whenever their transport is not in use.
		{"WARN_INVALID_CONFIG", "n"},
	} {
		if settings.Getenv("UCX_"+o.name) == "" {
			all = append(all, o)
		}
	}
	return all
}

// devices returns the gate's interface and, unless the job is local, every RDMA port. By default UCX
// would listen on all interfaces.
func devices(on gate.Interface) []string {
	names := []string{on.Name}
	if on.Addr.IsLoopback() {
		return names
	}
	ports, _ := filepath.Glob("/sys/class/infiniband/*/ports/*") // the pattern is valid
	for _, port := range ports {
		names = append(names, filepath.Base(filepath.Dir(filepath.Dir(port)))+":"+filepath.Base(port))
	}
	return names
}

// slowPath reports whether an endpoint with these paths moves its data over TCP. Beside a faster
// transport UCX may keep TCP for its own housekeeping.
func slowPath(paths []string) bool {
	for _, path := range paths {
		if !strings.HasPrefix(path, "tcp/") {
			return false
		}
	}
	return len(paths) > 0
}
