package joblog

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

var (
	victimName = regexp.MustCompile(`process \d+ \(([^)]{1,32})\)`)
	// rankNames are what the kernel calls the processes of PyTorch, Ray, vLLM and SGLang.
	rankNames = regexp.MustCompile(`^(?i:python|pt_|ray::|vllm|sglang)`)
)

// placeKill sets the rank of a process that the kernel killed for lack of memory, and reports
// whether anything shows that it was this job's.
func (q *inquest) placeKill(f *finding) bool {
	v := f.voice
	host := q.hostOfKernel(v)
	mayBeThere := func(other string) bool { return host == "" || other == "" || q.hostKey(other) == host }

	// Hosts that share pids, as containers do, leave several ranks.
	ranks := slices.DeleteFunc(slices.Clone(q.ranksOfPID[v.pid]), func(rank int) bool {
		return !mayBeThere(q.hostOfRank(rank)) || q.complaints[subject{rank: rank}] != nil // which it lived to make
	})
	tied := len(ranks) > 0
	// The kernel has other pids than a container, so a rank's SIGKILL must stand in for them.
	name := victimName.FindStringSubmatch(f.text)
	likely := strings.Contains(f.text, "cgroup out of memory") || name != nil && rankNames.MatchString(name[1])
	if !tied {
		for _, dead := range q.sigkilled {
			if len(ranks) < 2 && (likely || dead.pid == v.pid && v.pid != 0) && mayBeThere(q.hostOf(dead)) {
				if tied = true; dead.global != none && !slices.Contains(ranks, dead.global) {
					ranks = append(ranks, dead.global)
				}
			}
		}
	}
	f.voice = &voice{who: v.who, log: v.log, global: none}
	if f.voice.host == "" {
		f.voice.host = host
	}
	if len(ranks) == 1 {
		f.voice.global = ranks[0]
	}
	return tied
}

// noteKillable lists the job's pids, and the processes that are known to have died of SIGKILL.
func (q *inquest) noteKillable(all []*finding) {
	q.ranksOfPID, q.dumpHosts = map[int][]int{}, map[int]string{}
	learn := func(pid, rank int) {
		if pid != 0 && !slices.Contains(q.ranksOfPID[pid], rank) {
			q.ranksOfPID[pid] = append(q.ranksOfPID[pid], rank)
		}
	}
	for rank, p := range q.places {
		learn(p.pid, rank)
	}
	for _, r := range q.dumps {
		if learn(r.PID, r.Number); r.Host != "" {
			q.dumpHosts[r.Number] = r.Host
		}
		if r.Fate == evidence.Died && strings.Contains(r.Error, "SIGKILL") {
			q.sigkilled = append(q.sigkilled, &voice{who: who{host: r.Host, pid: r.PID}, global: r.Number})
		}
	}
	for _, f := range all {
		if f.signature == killed {
			q.sigkilled = append(q.sigkilled, f.voice)
		}
	}
}

func (q *inquest) hostOfRank(rank int) string {
	if host := q.dumpHosts[rank]; host != "" {
		return host
	}
	return q.hostOf(&voice{global: rank})
}
