package joblog

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/fault"
)

const mostCitations = 4

// clues returns a clue for each signature that was found, and what follows from lines that are
// lacking, best first.
func (q *inquest) clues() []evidence.Clue {
	var causes, vague, rest []evidence.Clue
	absence, absent := q.absence()
	for _, s := range signatures {
		if len(q.found[s]) == 0 || s.role == evidence.Hint {
			continue
		}
		switch c := q.clue(s, q.found[s], absence); {
		case c.Role == evidence.Cause && (s == exited || s == abortedItself) && len(causes) > 0: // it adds nothing
		case c.Role != evidence.Cause:
			rest = append(rest, c)
		case s == exception && c.Culprits == nil, s == noUniqueID && c.Culprits == nil, s == deepEPTimeout && c.Culprits == nil:
			vague = append(vague, c)
		default:
			causes = append(causes, c)
		}
	}
	switch {
	case !absent || len(causes) > 0:
	case absence.Role == evidence.Cause:
		causes = append(causes, absence)
	default:
		rest = slices.Insert(rest, 0, absence)
	}
	causes = append(causes, vague...)
	if c, differ := q.versions(); differ && c.Role == evidence.Cause {
		causes = append(causes, c)
	} else if differ {
		rest = append(rest, c)
	}
	return slices.Concat(causes, rest, q.hints())
}

func (q *inquest) clue(s *signature, found []*finding, absence evidence.Clue) evidence.Clue {
	if s == exception || s == cudaError {
		// The first that is known to have ended a rank, and those like it.
		first := found[max(0, slices.IndexFunc(found, func(f *finding) bool { return !f.unsure }))]
		found = slices.DeleteFunc(slices.Clone(found), func(f *finding) bool { return class(f) != class(first) || f.unsure && !first.unsure })
	}
	c := evidence.Clue{Role: s.role, Verdict: s.verdict, Remedy: s.remedy, Citations: cite(found)}
	c.Outside = !slices.ContainsFunc(found, func(f *finding) bool { return !f.fromKernel() })
	writers := ranksOf(found)
	switch s {
	case gpuFault, programXid:
		q.xidClue(&c, found)
		return c
	case tuttiDeadlock, tuttiMismatch, tuttiSetup, tuttiDevice, tuttiUnreachable, tuttiPeer, tuttiTimeout, tuttiWaiting, tuttiInput, tuttiCapacity, tuttiMisuse:
		q.tuttiClue(&c, s, found)
		return c
	case nodeLost:
		c.Summary = s.what + "."
		if i := slices.IndexFunc(found, func(f *finding) bool { return f.voice.host != "" }); i >= 0 {
			c.Host = found[i].voice.host
			c.Culprits, c.Summary = q.ranksOn[q.hostKey(c.Host)], "Slurm lost the node "+c.Host+"."
		}
		return c
	case glooMismatch:
		if len(writers) == 0 {
			writers = q.soleRank(abortedItself)
		}
	case abortedItself, exited:
		if !q.exitIsOwn(found) {
			c.Role, c.Verdict, c.Summary = evidence.Symptom, evidence.Undecided, q.name(writers, found[0].voice)+" ended in failure."
			return c
		}
	}
	if s.own && len(writers) == 0 {
		writers = q.borrowRank(s, found[0], absence)
	}
	if s.own || s.blames {
		c.Culprits = writers
	}
	for _, rank := range c.Culprits {
		if s.own && q.deaths[rank] == nil && (q.failed || !c.Outside) {
			q.deaths[rank] = found[max(0, slices.IndexFunc(found, func(f *finding) bool { return f.voice.global == rank }))]
		}
	}
	what := s.what
	if len(writers) > 1 {
		what = strings.Replace(what, "was ", "were ", 1)
	}
	c.Summary = q.name(writers, found[0].voice) + " " + what + q.detail(s, found[0]) + "."
	q.accuse(&c, s, found)
	return c
}

// class returns what kind of exception or CUDA error f is.
func class(f *finding) string {
	if f.signature == cudaError {
		return strings.TrimSpace(cudaText.FindString(f.text))
	}
	name, _, _ := strings.Cut(f.text, ":")
	return name
}

var (
	cudaText   = regexp.MustCompile(`(CUDA error:|Cuda failure) [\w' -]{1,80}`)
	signalText = regexp.MustCompile(`SIG[A-Z]{3,4}|Segmentation fault|Bus error|Illegal instruction|Floating point exception|: -\d+`)
	peerText   = regexp.MustCompile(`(?:peer|to|from|error|remote=) ?\[?([\w.:-]*\w)(?:<\d+>|\]:\d+)`)
)

func (q *inquest) detail(s *signature, f *finding) string {
	const longest = 160
	switch s {
	case exception:
		text := strings.TrimRight(fmt.Sprintf(" %.*s", longest, f.text), ".: ")
		if f.site != nil {
			text += fmt.Sprintf(", at %s:%d", f.site.Frames[0].File, f.site.Frames[0].Line)
		}
		return text
	case cudaError:
		if _, text, given := strings.Cut(strings.TrimPrefix(class(f), "C"), " "); given {
			_, text, _ = strings.Cut(text, " ")
			return ": " + text
		}
	case crashed:
		text := signalText.FindString(f.text)
		if number := read([]byte(text)); number.accept(": -") {
			text, _, _ = strings.Cut(signalNames[number.number()], " ")
		}
		if text != "" {
			return " (" + text + ")"
		}
	case ncclMismatch:
		if name, values := q.unequalSetting(); name != "" {
			return fmt.Sprintf("; they do differ in %s (%s)", name, strings.Join(values, ", "))
		}
	case glooLoopback:
		if strings.Contains(f.text, "[127.") || len(q.found[unresolvedHost]) > 0 {
			return ", since a host gave its loopback address"
		}
	case cannotConnect, retriesExhausted, peerClosed, glooClosed, completion, flushed:
		if m := peerText.FindStringSubmatch(f.text); m != nil {
			switch host, given := q.hostAt[m[1]]; {
			case host != "":
				return fmt.Sprintf(" at %s, which is %s", m[1], host)
			case given:
				return fmt.Sprintf(" at %s, an address that several hosts give as theirs", m[1])
			}
			return " at " + m[1]
		}
	}
	return ""
}

// name returns the subject of a sentence about ranks or, if there are none, about v.
func (q *inquest) name(ranks []int, v *voice) string {
	if len(ranks) > 0 {
		return "R" + brief(ranks)[1:]
	}
	name := "A process"
	switch {
	case v.local != none:
		name = fmt.Sprint("Local rank ", v.local)
	case v.pid != 0:
		name = fmt.Sprint("Process ", v.pid)
	case v.label != none:
		name = fmt.Sprint("Task ", v.label)
	}
	if v.host != "" {
		name += " on " + v.host
	}
	return name
}

// brief names ascending ranks, or counts them if that would be long.
func brief(ranks []int) string {
	const longest = 60
	text := fault.Ranks(ranks)
	if len(text) > longest {
		text = fmt.Sprintf("%s, ... (%d in all)", text[:strings.LastIndexByte(text[:longest], ',')], len(ranks))
	}
	return text
}

func ranksOf(found []*finding) (ranks []int) {
	for _, f := range found {
		if f.voice.global != none {
			ranks = append(ranks, f.voice.global)
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// cite quotes the first finding of each of the first few processes.
func cite(found []*finding) (citations []evidence.Citation) {
	cited := map[subject]bool{}
	for _, f := range found {
		if who := f.voice.subject(); !cited[who] && len(citations) < mostCitations {
			cited[who], citations = true, append(citations, f.citation())
		}
	}
	return citations
}

// soleRank returns the rank that ended in one of the given ways, if there is exactly one.
func (q *inquest) soleRank(ways ...*signature) []int {
	var found []*finding
	for _, s := range ways {
		found = append(found, q.found[s]...)
	}
	if ranks := ranksOf(found); len(ranks) == 1 {
		return ranks
	}
	return nil
}

// exitIsOwn reports whether a bare exit is a cause. Victims exit in the same way, so it must be the
// only one, and no complaint may be of unknown origin.
func (q *inquest) exitIsOwn(found []*finding) bool {
	return len(ranksOf(found)) == 1 && q.soleRank(exited, abortedItself) != nil && !q.partial && !q.namelessComplaint()
}

func (q *inquest) namelessComplaint() bool {
	for who := range q.complaints {
		if who.rank == none {
			return true
		}
	}
	return false
}

// borrowRank finds the rank of a failure whose line names none, by how the ranks ended.
func (q *inquest) borrowRank(s *signature, f *finding, absence evidence.Clue) (ranks []int) {
	switch {
	case s == hostMemory:
		ranks = ranksOf(q.found[killed])
	case s != killed && s != crashed && !q.namelessComplaint():
		ranks = q.soleRank(exited, abortedItself)
	}
	if ranks == nil && s != exception && absence.Role == evidence.Cause {
		ranks = absence.Culprits
	}
	if on := q.ranksOn[q.hostKey(f.voice.host)]; on != nil {
		ranks = slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return !slices.Contains(on, rank) })
	}
	return ranks
}
