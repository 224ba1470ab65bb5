package joblog

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

var (
	rankInPath  = regexp.MustCompile(`(?i)(?:^|[/._-])rank[._-]?(\d{1,5})(?:\.[a-z.]+|/std[a-z.]+)?$`)
	localInPath = regexp.MustCompile(`attempt_\d+/(\d{1,4})/std[a-z.]+$`)
	nodeInPath  = regexp.MustCompile(`(?i)(node|machine|local|group)[._-]?rank`)
)

// rankByFile gives all voices of a file the rank in its name, unless some file shows that the
// names mean something else.
func (q *inquest) rankByFile() {
	named := map[*log]int{}
	for _, l := range q.logs {
		name := filepath.ToSlash(l.name)
		inside := unique[*log]{}
		for _, v := range l.voiceList {
			if v.global != none {
				inside.set(l, v.global)
			}
		}
		if m := localInPath.FindStringSubmatch(name); m != nil {
			for _, v := range l.voiceList {
				v.local, _ = strconv.Atoi(m[1])
				v.global = max(v.global, inside.get(l))
			}
		}
		m := rankInPath.FindStringSubmatch(name)
		if m == nil || nodeInPath.MatchString(name) {
			continue
		}
		rank, _ := strconv.Atoi(m[1])
		if known, given := inside[l]; l.nested || len(l.processes) > 1 || (given && known != rank) || rank >= maxRanks {
			return
		}
		named[l] = rank
	}
	for _, l := range q.logs {
		rank, given := named[l]
		if !given {
			continue
		}
		if len(l.voiceList) == 0 { // a rank that said nothing of note is present all the same
			q.voices = append(q.voices, l.voice(nobody))
		}
		for _, v := range l.voiceList {
			if !slices.ContainsFunc(v.kept[hostMemory], (*finding).fromKernel) { // which may be of any process on the host
				v.global = rank
			}
		}
	}
}

// rankByLocal turns local ranks into global ones where it is known which host they are of.
func (q *inquest) rankByLocal() {
	type node struct {
		log   *log
		host  string
		label int
	}
	offsets, locals, hosts, seated := unique[node]{}, 0, map[string]bool{}, map[int]bool{}
	for _, v := range q.voices {
		if locals = max(locals, v.local+1); v.local != none && v.global != none {
			offsets.set(node{v.log, q.hostKey(v.host), v.label}, v.global-v.local)
			offsets.set(node{v.log, "", v.label}, v.global-v.local)
		}
	}
	for _, s := range q.seats {
		hosts[s.process.host], seated[s.global] = true, true
	}
	oneHost := q.stated && (q.size == locals || len(hosts) == 1 && len(seated) == q.size && !seated[none])
	for _, v := range q.voices {
		if v.global != none || v.local == none {
			continue
		}
		offset := offsets.get(node{v.log, q.hostKey(v.host), v.label})
		if oneHost && v.local < q.size {
			v.global = v.local
		} else if offset >= 0 && (v.host != "" || v.label != none || q.size <= locals) {
			v.global = offset + v.local
		}
	}
}
