package debuglog

import (
	"log/slog"
	"strconv"
	"strings"
)

// Each exported method here and in calls.go is small enough to be inlined, and leaves the work to
// another. Callers then pay only for the test.

// A Group is a communicator as one rank sees it.
type Group struct {
	Name    string // the same on all members
	Parent  string // the name of the group that it came from, if any
	Rank    int    // within the group
	Members []int  // global ranks
}

// longestValue keeps lines under the 4 KiB that a pipe takes in one piece.
const longestValue = 1500

// Setting logs a variable that is set, once a process.
func (l Log) Setting(name, value string) {
	if l.On(Env) {
		l.setting(name, value)
	}
}

func (l Log) setting(name, value string) {
	if l.to.place.first(name + "=" + value) {
		l.info(Env, "setting", slog.String("name", name), slog.String("value", clip(value)))
	}
}

// Joining logs that this rank has begun to wait for the others of a new communicator.
func (l Log) Joining(size int) {
	if l.On(Init) {
		l.joining(size)
	}
}

func (l Log) joining(size int) { l.info(Init, "joining", slog.Int("size", size)) }

// Joined logs a new communicator. transport is empty on one host.
func (l Log) Joined(g *Group, transport string) {
	if l.On(Init | Coll) { // calls mean little without their group
		l.joined(g, transport)
	}
}

func (l Log) joined(g *Group, transport string) {
	attrs := []slog.Attr{
		slog.String("group", g.Name), slog.Int("group_rank", g.Rank), slog.Int("size", len(g.Members)),
		slog.String("members", clip(ranges(g.Members))),
	}
	l.info(Init|Coll, "joined", withText(withText(attrs, "parent", g.Parent), "transport", transport)...)
}

// Bound logs which GPU a communicator uses. busID may be empty.
func (l Log) Bound(g *Group, ordinal int, busID string) {
	if l.On(Init) {
		l.bound(g, ordinal, busID)
	}
}

func (l Log) bound(g *Group, ordinal int, busID string) {
	l.info(Init, "bound", withText([]slog.Attr{slog.String("group", g.Name), slog.Int("gpu", ordinal)}, "bus", busID)...)
}

// Link logs the address of a rank, which may be this one.
func (l Log) Link(peer int, transport, address string) {
	if l.On(Net) {
		l.link(peer, transport, address)
	}
}

func (l Log) link(peer int, transport, address string) {
	l.info(Net, "link", slog.Int("peer", peer), slog.String("transport", transport), slog.String("address", address))
}

// Failed logs the failure that ended a communicator. The program's logger does not get it as a
// warning, since the program gets the error.
func (l Log) Failed(g *Group, err error) {
	if l.On(failures) {
		l.failed(g, err)
	}
}

func (l Log) failed(g *Group, err error) {
	l.write(slog.LevelWarn, "tutti: failed", slog.String("group", g.Name), slog.String("error", clip(err.Error())))
}

// Left logs that this rank has closed or aborted a communicator.
func (l Log) Left(g *Group, aborted bool) {
	if l.On(Init | Destroy) {
		l.left(g, aborted)
	}
}

func (l Log) left(g *Group, aborted bool) {
	message := "closed"
	if aborted {
		message = "aborted"
	}
	l.info(Init|Destroy, message, slog.String("group", g.Name))
}

func withText(attrs []slog.Attr, key, value string) []slog.Attr {
	if value == "" {
		return attrs
	}
	return append(attrs, slog.String(key, value))
}

func clip(text string) string {
	if len(text) <= longestValue {
		return text
	}
	return strings.ToValidUTF8(text[:longestValue], "") + "..."
}

// ranges writes ranks in their order, with runs shortened: "0-7,9".
func ranges(ranks []int) string {
	var parts []string
	for first := 0; first < len(ranks); {
		last := first
		for last+1 < len(ranks) && ranks[last+1] == ranks[last]+1 {
			last++
		}
		part := strconv.Itoa(ranks[first])
		if last > first {
			part += "-" + strconv.Itoa(ranks[last])
		}
		parts, first = append(parts, part), last+1
	}
	return strings.Join(parts, ",")
}
