// Package debuglog is Tutti's debug log: NCCL's levels and subsystems over log/slog. The typed
// methods of Log fix the names of messages and attributes, which the doctor reads back.
//
// A method whose subsystem is off costs a test of one bit, and allocates nothing.
package debuglog

import (
	"context"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"
)

// A Log writes one rank's lines. The zero Log is off.
type Log struct {
	on   Subsystem // with the bits below
	rank int32     // plus one; 0 for none
	to   *route
}

// Levels are kept as bits beside the subsystems, so that every check is the same test.
const (
	failures Subsystem = 1 << (31 - iota)
	tracing
)

// A route is where lines go.
type route struct {
	user     *slog.Logger // the program's
	debug    slog.Handler // nil if the log is off
	warnings slog.Handler // that of user; nil if debug stands in for it
	place    *destination
}

// stock is the logger of a program that has not chosen one. It writes to standard error.
var stock = slog.Default()

var latest atomic.Pointer[Log]

// Open returns the log that c describes, for a program whose logger is user or, if that is nil,
// slog's default. Lines go to the file if c names one; or else to the program's logger if it has
// chosen one and c has no format; or else to standard error.
func Open(c Config, user *slog.Logger) (Log, error) {
	if user == nil {
		user = slog.Default()
	}
	if t, nested := user.Handler().(*tee); nested {
		user = t.log.to.user
	}
	l := Log{to: &route{warnings: user.Handler(), user: user}}
	warnings := []string{c.badLevel}
	if c.level > levelOff {
		place, warning, err := destinationOf(c)
		if err != nil {
			return Log{}, err
		}
		l.on, warnings = c.bits(), append(warnings, warning, c.badSubsystems)
		l.to.connect(place, c.format)
		if place.first("version") {
			l.write(slog.LevelInfo, "tutti: version", slog.String("version", version()), slog.String("go", runtime.Version()))
		}
	}
	for _, warning := range warnings {
		if warning != "" && standardError.first(warning) {
			l.Logger().Warn(warning)
		}
	}
	latest.Store(&l)
	return l, nil
}

// OpenForMemory is Open for a helper process, which has nothing to say but what it allocates.
func OpenForMemory(c Config) {
	if c.bits()&(Alloc|AllocHost) != 0 {
		_, _ = Open(c, nil) // the ranks have reported a bad file
	}
}

func (c Config) bits() (on Subsystem) {
	if c.level >= levelWarn {
		on |= failures
	}
	if c.level >= levelInfo {
		on |= c.flipped ^ defaultSubsystems
	}
	if c.level >= levelTrace {
		on |= tracing
	}
	return on
}

func (r *route) connect(place *destination, format string) {
	r.place = place
	options := &slog.HandlerOptions{Level: slog.LevelDebug}
	switch {
	case place == standardError && format == "" && r.user != stock:
		r.debug, r.warnings = r.warnings, nil
	case format == "json":
		r.debug = slog.NewJSONHandler(place, options)
	default:
		r.debug = slog.NewTextHandler(place, options)
	}
	if place == standardError && r.user == stock {
		r.warnings = nil // or each would appear there twice
	}
}

// Latest returns the log that this process opened last, for lines that belong to no rank.
func Latest() Log {
	if l := latest.Load(); l != nil {
		return *l
	}
	return Log{}
}

// ForRank returns a log whose lines carry a global rank.
func (l Log) ForRank(rank int) Log {
	l.rank = int32(rank) + 1
	return l
}

// On reports whether lines of any subsystem in s are logged.
func (l Log) On(s Subsystem) bool { return l.on&s != 0 }

// Info logs a line for which there is no typed method. Its arguments are slog's, and are allocated
// even if s is off.
func (l Log) Info(s Subsystem, message string, args ...any) {
	if l.On(s) {
		l.info(s, message, slog.Group("", args...).Value.Group()...)
	}
}

// info logs a line under the first subsystem of s that is on.
func (l Log) info(s Subsystem, message string, attrs ...slog.Attr) {
	r := l.record(time.Now(), slog.LevelInfo, "tutti: "+message, true)
	r.AddAttrs(slog.String("subsys", (s & l.on).String()))
	r.AddAttrs(attrs...)
	l.to.emit(r)
}

func (l Log) write(severity slog.Level, message string, attrs ...slog.Attr) {
	r := l.record(time.Now(), severity, message, true)
	r.AddAttrs(attrs...)
	l.to.emit(r)
}

// record starts a line with what tells its writer from others that share the file.
func (l Log) record(at time.Time, severity slog.Level, message string, withRank bool) slog.Record {
	r := slog.NewRecord(at, severity, message, 0)
	r.AddAttrs(slog.String("host", hostName()), slog.Int("pid", pid))
	if withRank && l.rank > 0 {
		r.AddAttrs(slog.Int("rank", int(l.rank-1)))
	}
	return r
}

// emit does not ask whether the handler is enabled, since the variables have asked for the line.
// A log that cannot be written must not stop a job.
func (r *route) emit(record slog.Record) { _ = r.debug.Handle(context.Background(), record) }

var pid = os.Getpid()

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		modules := append([]*debug.Module{&build.Main}, build.Deps...)
		i := slices.IndexFunc(modules, func(m *debug.Module) bool { return m.Path == "github.com/tutti/tutti" })
		if i >= 0 && modules[i].Version != "" {
			return modules[i].Version
		}
	}
	return "(devel)"
}
