package doctor

import (
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/torchdump"
)

var (
	digits     = regexp.MustCompile(`\d+`)
	extensions = regexp.MustCompile(`(\.[A-Za-z]+)+$`)
	// The first group tells a rank within a node, or of a node, from the global one.
	labelled = regexp.MustCompile(`(?i)(local|node|group|[dtpec]p)?[-_]?rank[-_=. ]?(\d+)`)
)

// A name is the path of a PyTorch dump, which is the only place where its rank is written.
type name struct {
	folder, stem, extension string // with forward slashes, and without .gz
	numbers                 []int  // those in the stem; Unknown for one that is too large for a rank
}

func parseName(file string) name {
	folder, base := path.Split(filepath.ToSlash(file))
	if strings.HasSuffix(folder, "/fd/") {
		return name{} // a shell's <(...), whose number is a descriptor
	}
	base = strings.TrimSuffix(base, ".gz")
	n := name{folder: folder, extension: extensions.FindString(base)}
	n.stem = strings.TrimSuffix(base, n.extension)
	for _, number := range digits.FindAllString(n.stem, -1) {
		n.numbers = append(n.numbers, asRank(number))
	}
	return n
}

// family is the same for the dumps of one job.
func (n name) family() string { return digits.ReplaceAllString(n.folder+n.stem, "\x00") }

// pattern also tells those dumps from the logs beside them.
func (n name) pattern() string { return n.family() + n.extension }

func asRank(number string) int {
	if rank, err := strconv.Atoi(number); err == nil && 0 <= rank && rank < torchdump.MaxRanks {
		return rank
	}
	return evidence.Unknown
}

// labelledRank finds the last "rank_3" or the like.
func labelledRank(text string) int {
	for _, match := range slices.Backward(labelled.FindAllStringSubmatch(text, -1)) {
		if match[1] == "" {
			return asRank(match[2])
		}
	}
	return evidence.Unknown
}

// ranksOf tells the ranks of a family of names, or Unknown. Each place in a name that could hold
// the rank is a candidate. The likeliest that varies within the family is taken, since a date or a
// model's size does not; and if none varies, simply the likeliest.
func ranksOf(family []name) []int {
	column := func(rank func(name) int) []int {
		ranks := make([]int, len(family))
		for i, n := range family {
			ranks[i] = rank(n)
		}
		return ranks
	}
	inStem := column(func(n name) int { return labelledRank(n.stem) })
	if !slices.Contains(inStem, evidence.Unknown) {
		return inStem
	}
	var plain [][]int
	for i := range slices.Backward(family[0].numbers) {
		plain = append(plain, column(func(n name) int { return n.numbers[i] }))
	}
	// Ranks take more values than a host's number, and smaller ones than a process id.
	slices.SortStableFunc(plain, func(a, b []int) int {
		if more := distinct(b) - distinct(a); more != 0 || distinct(a) == 1 {
			return more
		}
		return slices.Max(a) - slices.Max(b)
	})
	inFolder := column(func(n name) int { return labelledRank(n.folder) })
	candidates := append([][]int{inFolder}, plain...)
	if len(plain) > 0 && distinct(plain[0]) > distinct(inFolder) {
		candidates = append(plain, inFolder)
	} else if len(plain) == 0 {
		candidates = append(candidates, column(func(n name) int { return asRank(path.Base(strings.TrimSuffix(n.folder, "/"))) }))
	}
	for _, ranks := range candidates {
		if !slices.Contains(ranks, evidence.Unknown) {
			return ranks
		}
	}
	return column(func(name) int { return evidence.Unknown })
}

func distinct(values []int) int { return len(slices.Compact(slices.Sorted(slices.Values(values)))) }
