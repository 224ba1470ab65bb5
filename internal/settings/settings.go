// Package settings reads the TUTTI_* variables. It is the one list of them: `tutti info` prints it.
package settings

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/fault"
)

// TimeoutVariable names the setting that the NCCL drop-in honours only if it is given.
const TimeoutVariable = "TUTTI_TIMEOUT"

// Variables that `tutti run` sets for its ranks.
const (
	JobVariable    = "TUTTI_JOB"
	SecretVariable = "TUTTI_SECRET" //nolint:gosec // the name of a variable, not a secret

	ReplacementVariable = "TUTTI_REPLACEMENT"
)

// DumpsVariable names the folder for the flight recorder's dumps, which the launcher reads too.
const DumpsVariable = "TUTTI_DUMP_DIR"

// Values of Settings.Deadlock.
const (
	DeadlockError = "error"
	DeadlockWarn  = "warn"
	DeadlockOff   = "off"
)

// HomeVariable names the folder that holds the libraries. It is read before any of them is loaded.
const HomeVariable = "TUTTI_HOME"

// Variables that `tutti bench --transport` sets.
const (
	HostIDVariable    = "TUTTI_HOST_ID"
	TransportVariable = "TUTTI_TRANSPORT"
)

// Values of Settings.GPULayout.
const (
	LayoutAuto = "auto" // ranks on one card share a GPU
	LayoutPeer = "peer" // every rank counts as its own GPU, with peer access
	LayoutHost = "host" // every rank counts as its own GPU, without peer access
)

// Settings holds every tunable. A zero duration turns its feature off.
type Settings struct {
	Timeout     time.Duration
	WarnAfter   time.Duration
	SIMD        string
	SingleCopy  bool
	HugePages   bool
	GPULayout   string
	CacheSize   int
	Job         string
	Secret      string
	Replacement bool

	// Finding what went wrong.
	Deadlock string
	Dumps    dump.Shelf // empty for none
	Debug    debuglog.Config

	// Across hosts.
	Master           string
	HostID           string
	Interface        string
	Transport        string
	UCXLibrary       string
	Algorithm        string
	HeartbeatTimeout time.Duration
}

// A Variable describes one setting.
type Variable struct {
	Name, Default, Help string
	parse               func(s *Settings, text string) error
}

// Variables lists every setting.
var Variables = []Variable{
	{TimeoutVariable, "10m", "how long a call waits for other ranks; 0 or off for ever",
		func(s *Settings, text string) error { return parseDuration(&s.Timeout, text) }},
	{"TUTTI_WARN_AFTER", "10s", "how long a call waits before a warning names who is awaited; 0 or off for never",
		func(s *Settings, text string) error { return parseDuration(&s.WarnAfter, text) }},
	{"TUTTI_DEADLOCK", DeadlockError, "what a certain cycle of waits becomes: error, warn, or off for nothing",
		func(s *Settings, text string) error {
			return parseChoice(&s.Deadlock, text, DeadlockError, DeadlockWarn, DeadlockOff)
		}},
	{DumpsVariable, "", "where a failure leaves the flight recorder's dumps, or off; by default, tutti/dumps in the user's cache folder",
		func(s *Settings, _ string) error { s.Dumps = Dumps(); return nil }},
	{"TUTTI_DEBUG", "", "the level of the debug log: version, warn, info, abort, trace or off; NCCL_DEBUG is the fallback",
		func(s *Settings, text string) error { return s.Debug.SetLevel(text, Getenv("NCCL_DEBUG")) }},
	{"TUTTI_DEBUG_SUBSYS", "", "its topics, such as INIT,COLL,ALLOC, or ^ and those to leave out; NCCL_DEBUG_SUBSYS is the fallback",
		func(s *Settings, text string) error { return s.Debug.SetSubsystems(text, Getenv("NCCL_DEBUG_SUBSYS")) }},
	{"TUTTI_DEBUG_FILE", "", "its file, with %h for the host and %p for the process; NCCL_DEBUG_FILE is the fallback",
		func(s *Settings, text string) error { return s.Debug.SetFile(text, Getenv("NCCL_DEBUG_FILE")) }},
	{"TUTTI_DEBUG_FORMAT", "", "its format: text or json",
		func(s *Settings, text string) error { return s.Debug.SetFormat(text) }},
	{"TUTTI_SIMD", "auto", "the widest CPU kernels to use: auto, avx512, avx2 or go",
		func(s *Settings, text string) error {
			return parseChoice(&s.SIMD, text, "auto", "avx512", "avx2", "go")
		}},
	{"TUTTI_SINGLE_COPY", "on", "on lets host ranks read each other's buffers by process_vm_readv where that is allowed and faster; or off",
		func(s *Settings, text string) error { return parseSwitch(&s.SingleCopy, text) }},
	{"TUTTI_HUGE_PAGES", "on", "on asks for transparent huge pages in host memory that is registered for one-sided transfers; or off",
		func(s *Settings, text string) error { return parseSwitch(&s.HugePages, text) }},
	{"TUTTI_GPU_LAYOUT", LayoutAuto, "auto; or treat each rank as its own GPU, with peer access (peer) or without (host)",
		func(s *Settings, text string) error {
			return parseChoice(&s.GPULayout, text, LayoutAuto, LayoutPeer, LayoutHost)
		}},
	{"TUTTI_CACHE_SIZE", "1024", "how many dynamic GPU registrations a process keeps for each GPU",
		func(s *Settings, text string) error { return parsePositive(&s.CacheSize, text) }},
	{"TUTTI_MASTER", "", "HOST:PORT, where rank 0 listens, if the launcher names no meeting point",
		func(s *Settings, text string) error { s.Master = text; return nil }},
	{HostIDVariable, "", "ranks that differ in this count as on different hosts; %r in it stands for the rank",
		func(s *Settings, text string) error { s.HostID = text; return nil }},
	{"TUTTI_INTERFACE", "", "the network interfaces to choose from, written like NCCL_SOCKET_IFNAME, which is the fallback; by default, by route",
		func(s *Settings, text string) error {
			s.Interface = cmp.Or(text, Getenv("NCCL_SOCKET_IFNAME"))
			return nil
		}},
	{TransportVariable, "auto", "what carries data between hosts: tcp, ucx, or auto, which is tcp",
		func(s *Settings, text string) error { return parseChoice(&s.Transport, text, "auto", "tcp", "ucx") }},
	{"TUTTI_UCX_LIBRARY", "", "the path of libucp.so.0, if the linker does not find it",
		func(s *Settings, text string) error { s.UCXLibrary = text; return nil }},
	{"TUTTI_ALGORITHM", "auto", "the algorithm between hosts, for the collectives that have it; auto asks the cost model",
		func(s *Settings, text string) error {
			return parseChoice(&s.Algorithm, text, "auto", "ring", "doubling", "halving", "tree", "bruck", "pairwise", "direct")
		}},
	{"TUTTI_HEARTBEAT_TIMEOUT", "30s", "how long a rank on another host may be silent before it counts as unreachable; 0 or off for ever",
		func(s *Settings, text string) error { return parseDuration(&s.HeartbeatTimeout, text) }},
	{HomeVariable, "", "a folder that tutti build wrote, whose libraries are used in place of the installed ones",
		func(*Settings, string) error { return nil }},
	{JobVariable, "", "the name under which a job's ranks meet, in place of a port; set by tutti run",
		func(s *Settings, text string) error { s.Job = text; return nil }},
	{SecretVariable, "", "a secret that ranks must share to join; set by tutti run",
		func(s *Settings, text string) error { s.Secret = text; return nil }},
	{ReplacementVariable, "off", "on marks a process that takes a lost rank's place, whose join outlasts the deaths of others; set by tutti run --replace",
		func(s *Settings, text string) error { return parseSwitch(&s.Replacement, text) }},
}

// Environ lists the environment. The C library replaces it, because Go only knows the copy that it
// took when it started.
var Environ = os.Environ

// Getenv returns a variable's value without the space around it.
func Getenv(name string) string {
	for _, entry := range Environ() {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// Value returns the variable's text in the environment, or its default.
func (v Variable) Value() string { return cmp.Or(Getenv(v.Name), v.Default) }

// FromEnvironment parses the variables.
func FromEnvironment() (Settings, error) {
	var s Settings
	for _, v := range Variables {
		if err := v.parse(&s, v.Value()); err != nil {
			return s, &fault.ArgumentError{
				Problem: fmt.Sprintf("%s is %q, which is not %v", v.Name, v.Value(), err),
				Remedy:  "correct it, or unset it to get " + cmp.Or(v.Default, "the default"),
			}
		}
	}
	return s, nil
}

// Dumps returns the folder for dumps, or nothing if they are off or the user has no home. It is
// absolute, since the program may change its directory.
func Dumps() dump.Shelf {
	folder := Getenv(DumpsVariable)
	if cache, err := os.UserCacheDir(); folder == "" && err == nil {
		folder = filepath.Join(cache, "tutti", "dumps")
	}
	if folder == "" || strings.EqualFold(folder, "off") {
		return ""
	}
	absolute, _ := filepath.Abs(folder)
	return dump.Shelf(cmp.Or(absolute, folder))
}

// An expectation completes the sentence "the value is not ...".
type expectation string

func (e expectation) Error() string { return string(e) }

func parseDuration(into *time.Duration, text string) (err error) {
	text = strings.ToLower(text)
	if text == "off" {
		text = "0"
	}
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	if *into, err = time.ParseDuration(text); err != nil || *into < 0 {
		return expectation("a duration such as 90s or 10m, a number of seconds, or off")
	}
	return nil
}

func parseChoice(into *string, text string, choices ...string) error {
	if *into = strings.ToLower(text); !slices.Contains(choices, *into) {
		return expectation("one of " + strings.Join(choices, ", "))
	}
	return nil
}

func parseSwitch(into *bool, text string) error {
	err := parseChoice(&text, text, "on", "off")
	*into = text == "on"
	return err
}

func parsePositive(into *int, text string) (err error) {
	if *into, err = strconv.Atoi(text); err != nil || *into < 1 {
		return expectation("a positive whole number")
	}
	return nil
}
