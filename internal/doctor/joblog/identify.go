package joblog

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// A unique is a value that all who give one must agree on.
type unique[K comparable] map[K]int

const disputed = -2

func (u unique[K]) set(key K, value int) {
	if old, given := u[key]; given && old != value {
		value = disputed
	}
	u[key] = value
}

func (u unique[K]) get(key K) int {
	if value, given := u[key]; given && value != disputed {
		return value
	}
	return none
}

type hostPID struct {
	host string // as hostKey gives it; empty for any
	pid  int
}

// hostKey makes the ways of naming a host alike.
func (q *inquest) hostKey(host string) string {
	if _, err := netip.ParseAddr(host); err == nil {
		if host = cmp.Or(q.hostAt[host], host); isDigit(host[0]) && strings.Count(host, ".") == 3 {
			return host
		}
	}
	host, _, _ = strings.Cut(strings.ToLower(host), ".")
	return host
}

// identify works out the global rank of each voice and seat, from the surest evidence to the least.
func (q *inquest) identify() {
	q.mapAddresses()
	q.byPID = unique[hostPID]{}
	least := 0 // that the size can be, by the ranks that are named
	for _, r := range q.dumps {
		least = max(least, r.Number+1)
		q.learnPID(r.Host, r.PID, r.Number)
	}
	for _, l := range q.logs {
		q.size, q.voices, q.seats = max(q.size, l.worldSize), append(q.voices, l.voiceList...), append(q.seats, l.seats...)
	}
	for _, s := range q.seats {
		for _, m := range s.members {
			q.size = max(q.size, m.size)
		}
	}
	for _, v := range q.voices {
		if v.global = v.rank; v.rank != none {
			least = max(least, v.rank+1)
			q.learnPID(v.host, v.pid, v.rank)
		}
	}
	labels := q.labelsMayBeRanks()
	for _, v := range q.voices {
		if labels {
			least = max(least, v.label+1)
		}
	}
	q.stated, q.size = q.size >= max(least, 1), max(q.size, least)

	q.rankSeats()
	q.rankByPID()
	if labels && !slices.ContainsFunc(q.voices, func(v *voice) bool { return v.label != none && v.global != none && v.label != v.global }) {
		for _, v := range q.voices {
			if v.label != none {
				v.global = v.label
			}
		}
	}
	q.rankByFile()
	for _, v := range q.voices {
		if v.global != none {
			q.size = max(q.size, v.global+1)
			q.learnPID(v.host, v.pid, v.global)
		}
	}
	q.rankByPID()
	q.rankByLocal()
	q.locate()
}

func (q *inquest) mapAddresses() {
	q.hostAt = map[string]string{}
	for _, l := range q.logs {
		for _, p := range l.processes {
			if old, given := q.hostAt[p.address]; given && old != p.host {
				q.hostAt[p.address] = "" // a container's bridge, or loopback
			} else if p.address != "" {
				q.hostAt[p.address] = p.host
			}
		}
	}
}

func (q *inquest) learnPID(host string, pid, rank int) {
	if pid > 0 {
		q.byPID.set(hostPID{"", pid}, rank)
		if host != "" {
			q.byPID.set(hostPID{q.hostKey(host), pid}, rank)
		}
	}
}

// labelsMayBeRanks reports whether each task of srun or mpirun looks like one rank.
func (q *inquest) labelsMayBeRanks() bool {
	pidOf, labelOf := unique[int]{}, unique[hostPID]{}
	for _, l := range q.logs {
		if l.nested || slices.ContainsFunc(l.processes, func(p *process) bool { return len(p.seats) > 1 }) {
			return false
		}
	}
	for _, v := range q.voices {
		if v.label == none {
			continue
		}
		if v.local != none || (v.rank != none && v.rank != v.label) {
			return false
		}
		if key := (hostPID{q.hostKey(v.host), v.pid}); v.pid != 0 {
			pidOf.set(v.label, v.pid)
			if labelOf.set(key, v.label); pidOf[v.label] == disputed || labelOf[key] == disputed {
				return false
			}
		}
	}
	return true
}

// rankSeats takes global ranks from communicators that are as large as the job. One that only looks
// so, since the job's was never made, gives itself away by ranks that clash.
func (q *inquest) rankSeats() {
	claims, holder, sound := map[*seat]int{}, map[int]*seat{}, true
	for _, s := range q.seats {
		if s.tutti {
			s.global, q.size = s.key, max(q.size, s.key+1)
			continue
		}
		i := slices.IndexFunc(s.members, func(m *member) bool { return m.size == q.size && !m.child && m.rank != none })
		if i < 0 {
			continue
		}
		p, rank := s.process, s.members[i].rank
		if old := holder[rank]; old != nil && (old.process.host != p.host || old.device != s.device) { // or it was restarted
			sound = false
		}
		if known := q.byPID.get(hostPID{q.hostKey(p.host), p.voice.pid}); known != none && known != rank && len(p.seats) == 1 {
			sound = false
		}
		claims[s], holder[rank] = rank, s
	}
	if !sound {
		q.stated = false
		q.note("Several processes claim one rank, so NCCL's ranks were not taken for those of the job. Give the logs of one run at a time.")
	}
	for _, s := range q.seats {
		if rank, claimed := claims[s]; claimed && sound {
			s.global = rank
		}
		if v := s.process.voice; s.global != none {
			q.learnPID(v.host, v.pid, s.global)
			if len(s.process.seats) == 1 && v.who != nobody {
				v.global = s.global
			}
		}
	}
}

func (q *inquest) rankByPID() {
	hosts := map[string]bool{}
	for key := range q.byPID {
		hosts[key.host] = true
	}
	for _, v := range q.voices {
		if v.global != none || v.pid == 0 {
			continue
		}
		key := hostPID{q.hostKey(v.host), v.pid}
		// A host that no rank is known on may be a container's name for one, or its address. But if
		// NCCL wrote that name, it is another host, whose pids may be equal.
		byNCCL := v.log.processAt[hostPID{v.host, v.pid}] != nil
		if !hosts[key.host] && (len(hosts) <= 1 || !byNCCL) {
			key.host = ""
		}
		v.global = q.byPID.get(key)
	}
}
