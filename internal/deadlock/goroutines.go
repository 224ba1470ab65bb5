package deadlock

import (
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Joiner is the goroutine that joined as a rank.
type Joiner struct{ id, parent int }

// ThisGoroutine returns the caller as a Joiner.
func ThisGoroutine() Joiner {
	g := parseGoroutine(stacks(false))
	return Joiner{g.id, g.parent}
}

// A goroutine is an entry in the runtime's list of stacks.
type goroutine struct {
	id, parent int
	state      string
	entry      string // its outermost function that says what it is for
	inCall     bool
}

const internal = "github.com/tutti/tutti/internal/"

var (
	headLine   = regexp.MustCompile(`^goroutine (\d+) [^\[]*\[([^,\]]+?)(?: labels:.*)?[,\]]`)
	parentLine = regexp.MustCompile(`^created by .* in goroutine (\d+)$`)
	// Plumbing only runs the function that says what a goroutine is for.
	plumbing = regexp.MustCompile(`^(runtime|sync)\.`)
	// These never run a program's code.
	services = regexp.MustCompile(`^(` + regexp.QuoteMeta(internal) +
		`(bootstrap|core|cuda|deadlock|gossip|gpu|host|regcache|roster|span|transport)[./]|os/signal\.|os/exec\.|context\.|net/http\.\(\*persistConn\))`)
)

func parseGoroutine(text string) (g goroutine) {
	for line := range strings.Lines(text) {
		switch line = strings.TrimSuffix(line, "\n"); {
		case g.id == 0:
			if head := headLine.FindStringSubmatch(line); head != nil {
				g.id, _ = strconv.Atoi(head[1])
				g.state = head[2]
			}
		case strings.HasPrefix(line, "created by "):
			if parent := parentLine.FindStringSubmatch(line); parent != nil {
				g.parent, _ = strconv.Atoi(parent[1])
			}
			return g
		case strings.Contains(line, "(") && !strings.HasPrefix(line, "\t") && !plumbing.MatchString(line):
			g.entry = line[:strings.LastIndex(line, "(")]
			g.inCall = g.inCall || strings.HasPrefix(line, internal+"core.") || strings.HasPrefix(line, internal+"gpu.(*Stream).Sync(")
		}
	}
	return g
}

func stacks(all bool) string {
	for nbytes := 16 << 10; ; nbytes *= 8 {
		buffer := make([]byte, nbytes)
		if n := runtime.Stack(buffer, all); n < nbytes {
			return string(buffer[:n])
		}
	}
}

// A census is the goroutines of the process at one instant, by id.
type census map[int]goroutine

func parseCensus(text string) census {
	c := census{}
	for one := range strings.SplitSeq(text, "\n\n") {
		g := parseGoroutine(one)
		c[g.id] = g
	}
	return c
}

// latest is shared by the ranks of a process, because a census stops the world.
var latest struct {
	sync.Mutex
	census
	taken, next time.Time
}

// Doubt is Rank.Doubt for a Go program. joiners are those of all ranks in the process, and shared is
// set if several goroutines are known to make this rank's calls.
func (j Joiner) Doubt(joiners []Joiner, shared bool, waits int, since time.Time) (doubt string, ok bool) {
	latest.Lock()
	defer latest.Unlock()
	if now := time.Now(); now.After(latest.next) {
		latest.census, latest.taken = parseCensus(stacks(true)), now
		latest.next = now.Add(max(20*time.Since(now), tick/2))
	}
	return latest.doubt(j, joiners, shared, waits), latest.taken.After(since)
}

// doubt looks for a goroutine that could make a call for j's rank.
//
// If j and its descendants are the ones that wait for the rank's calls, it looks only at them, so that
// other work in the process does not count. Otherwise the communicator has been handed around, and it
// looks at all but those of other ranks, and those above j that wait for a channel.
func (c census) doubt(j Joiner, joiners []Joiner, shared bool, waits int) string {
	var own, others []goroutine
	calling := 0
	for _, g := range c {
		switch founder, traced := c.founder(g, joiners); {
		case g.id != j.id && (g.entry == "" || services.MatchString(g.entry)):
		case founder == j.id:
			if own = append(own, g); g.inCall {
				calling++
			}
		case founder != 0 || g.inCall:
		case c.isAbove(g, j) && (g.state == "select" || g.state == "chan receive"):
		case !traced: // its parent has ended, and may have been one of the rank's
			own = append(own, g)
		default:
			others = append(others, g)
		}
	}
	if calling > waits {
		return "one of its goroutines is in a call on an unrelated communicator"
	}
	if shared || calling < waits {
		own = append(own, others...)
	}
	slices.SortFunc(own, func(a, b goroutine) int { return a.id - b.id })
	for _, g := range own {
		if !g.inCall && g.state != "sync.WaitGroup.Wait" {
			return fmt.Sprintf("its goroutine %d (%s, in state %q) may yet make a call", g.id, g.entry, g.state)
		}
	}
	return ""
}

// founder returns the nearest joiner that g is or descends from, or 0. traced is whether that is sure.
func (c census) founder(g goroutine, joiners []Joiner) (id int, traced bool) {
	for id = g.id; id != 0; id = c[id].parent {
		if slices.ContainsFunc(joiners, func(j Joiner) bool { return j.id == id }) {
			return id, true
		}
		if _, alive := c[id]; !alive {
			return 0, false
		}
	}
	return 0, true
}

func (c census) isAbove(g goroutine, j Joiner) bool {
	id := j.parent
	for id != 0 && id != g.id {
		id = c[id].parent
	}
	return id != 0
}
