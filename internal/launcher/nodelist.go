package launcher

import (
	"fmt"
	"regexp"

	"github.com/tutti/tutti/internal/fault"
)

var (
	firstEntry = regexp.MustCompile(`^((?:[\w.:-]|\[\d+(?:[,-]\d+)*\])+)(?:,|$)`)
	ranges     = regexp.MustCompile(`\[(\d+)[^\]]*\]`)
)

// firstNode returns the first name in one of Slurm's lists, such as "n[01-03,07],m5" or "r[1-2]n[3,4]".
func firstNode(list string) (string, error) {
	entry := firstEntry.FindStringSubmatch(list)
	if entry == nil {
		return "", &fault.JoinError{
			Problem: fmt.Sprintf("SLURM_STEP_NODELIST is %q, which is not a list of nodes", list),
			Remedy:  "give every rank TUTTI_MASTER=HOST:PORT, with rank 0's host and a free port",
		}
	}
	return ranges.ReplaceAllString(entry[1], "$1"), nil
}
