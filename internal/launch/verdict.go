package launch

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/tutti/tutti/internal/fault"
)

// Patterns for the text of errors: the call, and what a fault.PeerError or MismatchError says after it.
const (
	opPattern       = `(?:[^:\n]*: )?`
	peerPattern     = `rank (\d+) (?:died|closed|aborted|failed|refused)`
	mismatchPattern = `(?:ranks disagree on|deadlock: rank)`
)

var (
	// peerError captures the rank at fault.
	peerError     = regexp.MustCompile(`tutti: ` + opPattern + peerPattern)
	mismatchError = regexp.MustCompile(`tutti: ` + opPattern + mismatchPattern)
	// culpritError matches either, and captures the line without its prefix.
	culpritError = regexp.MustCompile(`tutti: (` + opPattern + `(?:` + mismatchPattern + `|` + peerPattern + `).*)`)
)

// blames returns the rank that r's output names as the cause of its own failure, if any.
func (r *rank) blames(ranks []*rank) *rank {
	match := peerError.FindStringSubmatch(r.stderr.recentlySaid() + "\n" + r.stdout.recentlySaid())
	if match == nil {
		return nil
	}
	if number, err := strconv.Atoi(match[1]); err == nil && number < len(ranks) && number != r.number {
		return ranks[number]
	}
	return nil
}

// sinceMismatch returns a time for which a failed rank has known of a mismatch, or 0 if it told of
// none. Its peers learnt of that at the same moment, and Python may take a second more to exit.
func (r *rank) sinceMismatch() time.Duration {
	if !mismatchError.MatchString(r.stderr.recentlySaid()) {
		return 0
	}
	return r.stderr.silence()
}

// firstFailure picks the rank that brought down the others from those that have failed, which are
// listed in the order in which they ended. That order is not enough: peers notice a death, and
// exit, while the kernel is still taking the victim apart. So a rank that blames a peer comes last,
// and one that was killed comes first, unless by SIGABRT, which is also how survivors give up.
//
// The choice is not sure while a better candidate may yet end.
func firstFailure(failed, ranks []*rank) (first *rank, sure bool) {
	const killed, other, survivor = 0, 1, 2
	kind := func(r *rank) int {
		switch {
		case r.blames(ranks) != nil:
			return survivor
		case r.status.Signaled() && r.status.Signal() != syscall.SIGABRT:
			return killed
		}
		return other
	}
	first = slices.MinFunc(failed, func(a, b *rank) int { return kind(a) - kind(b) })
	if slices.ContainsFunc(failed, func(r *rank) bool { return !r.caughtUp() }) {
		return first, false
	}
	if blamed := first.blames(ranks); blamed != nil && !blamed.ended {
		return first, false
	}
	return first, kind(first) == killed || !slices.ContainsFunc(ranks, (*rank).exiting)
}

// failureReport describes the first failure.
func failureReport(r *rank) string {
	report := fmt.Sprintf("rank %d (pid %d) %s", r.number, r.pid, r.fate())
	if r.status.CoreDump() {
		report += " and dumped core"
	}
	if r.status.Signaled() && r.status.Signal() == syscall.SIGKILL {
		report += "; if nobody sent that, look in the kernel's log for a lack of memory"
	}
	return report
}

// lastWords quotes the end of a rank's output.
func lastWords(r *rank) string {
	source, lines := "stderr", r.stderr.lastLines()
	if len(lines) == 0 {
		source, lines = "stdout", r.stdout.lastLines()
	}
	if len(lines) == 0 {
		return ""
	}
	return "\nits last lines on " + source + ":\n    " + strings.Join(lines, "\n    ")
}

// lastError quotes the last error on a rank's stderr that names a culprit. After a mismatch every
// rank fails, and the first is as likely as any to be innocent.
func lastError(r *rank) string {
	matches := culpritError.FindAllStringSubmatch(r.stderr.recentlySaid(), -1)
	if len(matches) == 0 {
		return ""
	}
	return fmt.Sprintf("\ntutti: rank %d had said: %s", r.number, matches[len(matches)-1][1])
}

// summary names the cause again, since the survivors' output has followed it, and then what became
// of the other ranks. At least one of first and reported is not nil.
func summary(first *rank, reported *reportedFault, failed, stopped []*rank) string {
	if reported != nil && !reported.follows(first) {
		return "the job failed: " + reported.text() + aftermath(failed, stopped)
	}
	others := slices.DeleteFunc(slices.Clone(failed), func(r *rank) bool { return r == first })
	return fmt.Sprintf("the job failed: first rank %d %s", first.number, first.fate()) + aftermath(others, stopped) + lastError(first)
}

// aftermath lists ranks by their fates.
func aftermath(failed, stopped []*rank) (text string) {
	var fates []string
	numbers := map[string][]int{}
	add := func(fate string, r *rank) {
		if numbers[fate] == nil {
			fates = append(fates, fate)
		}
		numbers[fate] = append(numbers[fate], r.number)
	}
	for _, r := range failed {
		add(r.fate(), r)
	}
	for _, r := range stopped {
		add("had to be stopped", r)
	}
	for _, fate := range fates {
		who := fault.Ranks(slices.Sorted(slices.Values(numbers[fate])))
		if len(numbers[fate]) > 1 {
			fate = strings.Replace(fate, "was ", "were ", 1)
		}
		text += "; then " + who + " " + fate
	}
	return text
}
