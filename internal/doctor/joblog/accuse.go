package joblog

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

var (
	pairText    = regexp.MustCompile(`rank (\d+) and rank (\d+) both on`)
	barrierText = regexp.MustCompile(`\[Rank 0\]: Ranks? ([\d, ]+) failed to pass`)
	printsText  = regexp.MustCompile(`Rank (\d+) is running collective: CollectiveFingerPrint\((.*?)(?:\), but|\)\.|$)`)
)

func listed(text string) []int {
	c := read([]byte(text))
	return c.rankList()
}

// accuse sets the culprits of a line that names other ranks than its writer. It gives them as ranks
// of a group, so it counts only if the writers show that these are global.
func (q *inquest) accuse(c *evidence.Clue, s *signature, found []*finding) {
	var accused []int
	global := true
	for _, f := range found {
		text, writer := []byte(f.text), f.voice.global
		switch s {
		case duplicateGPU: // each of the two says so
			if m := pairText.FindStringSubmatch(f.text); m != nil && writer != none {
				accused = append(accused, writer)
				if pair := slices.Concat(listed(m[1]), listed(m[2])); slices.Contains(pair, writer) {
					accused = append(accused, pair...)
				}
			}
		case noUniqueID:
			head, _, _ := strings.Cut(f.text, "] is setting up")
			own := listed(head[strings.LastIndexByte(head, '[')+1:])
			global, accused = global && slices.Equal(own, []int{writer}), []int{0}
		case barrierMissed:
			if m := barrierText.FindStringSubmatch(f.text); m != nil {
				ranks := listed(m[1])
				// A subgroup that begins with rank 0 would number the rest otherwise; they say so too.
				global, accused = global && writer == 0 && q.barrierIsGlobal(), append(accused, ranks...)
			}
		case deepEPTimeout:
			global = global && rankAfter(text, "rank = ") == writer
			accused = append(accused, rankAfter(text, "thread = "))
		}
	}
	if s == detailMismatch {
		accused = oddFingerprints(found)
	} else if s != duplicateGPU {
		accused = slices.DeleteFunc(accused, func(rank int) bool { return rank == none || q.complaints[subject{rank: rank}] != nil })
	}
	slices.Sort(accused)
	if accused = slices.Compact(accused); global && len(accused) > 0 && (s != deepEPTimeout || len(accused) == 1) {
		if c.Culprits = accused; s != duplicateGPU {
			c.Summary += " That points to " + brief(accused) + "."
		}
	}
}

func (q *inquest) barrierIsGlobal() bool {
	return !slices.ContainsFunc(q.found[communicationError], func(f *finding) bool {
		rank := rankBefore([]byte(strings.ToLower(f.text)), " successfully reached")
		return rank != none && rank != f.voice.global
	})
}

// oddFingerprints returns the ranks whose own collective differs from that of most.
func oddFingerprints(found []*finding) (odd []int) {
	prints, votes := map[int]string{}, map[string]int{}
	for _, f := range found {
		if m := printsText.FindStringSubmatch(f.text); m != nil && f.voice.global != none && prints[f.voice.global] == "" {
			prints[f.voice.global] = m[2]
			votes[m[2]]++
		}
	}
	for rank, fingerprint := range prints {
		if 2*votes[fingerprint] <= len(prints) {
			odd = append(odd, rank)
		}
	}
	if len(odd) == len(prints) {
		return nil
	}
	return odd
}

var (
	deedText     = regexp.MustCompile(`rank (\d+)(` + strings.Join(peerDeeds, "|") + `| cannot be reached| has been silent)`)
	awaitedText  = regexp.MustCompile(`(?:waiting|has waited \S+) for ranks? ([\d, -]+)`)
	oddText      = regexp.MustCompile(`check the (?:call on|leases of) ranks? ([\d, -]+)`)
	sideText     = regexp.MustCompile(`ranks? ([\d, -]+) gave `)
	inputText    = regexp.MustCompile(`(?:token|sequence) \d+ on rank (\d+)`)
	cycleText    = regexp.MustCompile(`rank (\d+) waits in `)
	tuttiRemedy  = regexp.MustCompile(`^(.*); ([^;]*)$`)
	tuttiLeadIns = strings.NewReplacer("tutti: ", "", "the job failed: ", "")
)

func allListed(pattern *regexp.Regexp, text string) (ranks []int) {
	for _, m := range pattern.FindAllStringSubmatch(text, -1) {
		ranks = append(ranks, listed(m[1])...)
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// tuttiClue lets Tutti's errors speak for themselves: they name global ranks, and a remedy.
func (q *inquest) tuttiClue(c *evidence.Clue, s *signature, found []*finding) {
	told := found[0]
	switch s {
	case tuttiMismatch:
		if odd := allListed(oddText, told.text); len(odd) < len(allListed(sideText, told.text)) { // in a tie it lists all
			c.Culprits = odd
		}
	case tuttiInput:
		c.Culprits = allListed(inputText, told.text)
	case tuttiMisuse:
		if c.Culprits = ranksOf(found); c.Culprits == nil {
			c.Culprits = q.borrowRank(s, told, evidence.Clue{})
		}
	case tuttiDeadlock:
		c.Culprits = allListed(cycleText, told.text)
	case tuttiUnreachable:
		if ranks := q.namedIn(deedText, found, &told); len(ranks) == 1 && !strings.Contains(told.text, " are unreachable") {
			c.Culprits = ranks
		}
	case tuttiPeer:
		c.Culprits = q.namedIn(deedText, found, &told)
	case tuttiTimeout, tuttiWaiting:
		c.Culprits = q.namedIn(awaitedText, slices.Concat(found, q.found[tuttiWaiting]), &told)
		if s == tuttiWaiting && len(q.found[stopped])+len(q.found[timeLimit]) > 0 && len(q.complaints) == 0 {
			c.Role, c.Verdict = evidence.Cause, evidence.Missing
		}
	}
	if len(c.Culprits) == 0 && c.Verdict == evidence.Missing && !s.own {
		c.Role, c.Verdict = evidence.Symptom, evidence.Undecided
	}
	text, _, _ := strings.Cut(tuttiLeadIns.Replace(told.text), `"`)
	if m := tuttiRemedy.FindStringSubmatch(text); m != nil && m[2] != "" && !cycleText.MatchString(m[2]) {
		text, c.Remedy = m[1], strings.ToUpper(m[2][:1])+m[2][1:]+"."
	}
	c.Summary, c.Citations = "Tutti reported: "+text+".", cite(slices.Concat([]*finding{told}, found))
}

// namedIn returns the ranks that errors name and that have named nobody themselves, which are the
// ends of all chains of blame. It sets told to an error that names one.
func (q *inquest) namedIn(pattern *regexp.Regexp, found []*finding, told **finding) []int {
	named, namers := map[int]*finding{}, map[int]bool{}
	for _, f := range found {
		for _, rank := range allListed(pattern, f.text) {
			if named[rank] == nil {
				named[rank] = f
			}
			if rank != f.voice.global {
				namers[f.voice.global] = true
			}
		}
	}
	maps.DeleteFunc(named, func(rank int, _ *finding) bool {
		c := q.complaints[subject{rank: rank}]
		return namers[rank] || (c != nil && c.signature == tuttiTimeout)
	})
	ranks := slices.Sorted(maps.Keys(named))
	if len(ranks) > 0 {
		*told = named[ranks[0]]
	}
	return ranks
}
