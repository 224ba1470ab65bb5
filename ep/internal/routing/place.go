package routing

// Place writes a rank's placement from all ranks' sheets and, unless there is a fault, adds each
// expert's tokens to load. It empties the sheets of masked ranks, which nobody has written.
func (g *Geometry) Place(p *Placement, rank int, sheets []Sheet, masked func(rank int) bool, load []int64) {
	var fault Fault
	for sender := range sheets {
		if s := &sheets[sender]; masked(sender) {
			s.set(Fault{}, 0)
			clear(s.Tallies)
		} else if fault.Kind == NoFault {
			fault = s.Fault()
		}
	}
	if fault.Kind == NoFault {
		fault = g.overflow(sheets, masked)
	}
	clear(p.Counts)
	clear(p.Sources)
	if fault.Kind == NoFault {
		for expert := range g.Experts {
			total := totalOf(sheets, expert)
			if load[expert] += int64(total); expert/g.Local == rank {
				p.Counts[expert%g.Local] = int32(total)
			}
		}
		for sender := range sheets {
			p.Sources[sender] = sheets[sender].Tallies[g.Experts+rank]
		}
	}
	p.Offsets[0] = 0
	for zone, used := range g.Used(p) {
		p.Offsets[zone+1] = p.Offsets[zone] + int32(g.span(int(used)))
	}
	p.set(fault, int(p.Offsets[g.Zones()]))
	if !g.ByExpert {
		copy(p.Bases, p.Offsets[:g.Ranks])
		return
	}
	for expert := rank * g.Local; expert < min((rank+1)*g.Local, g.Experts); expert++ {
		base := p.Offsets[expert%g.Local]
		for sender := range sheets {
			p.Bases[sender*g.Local+expert%g.Local] = base
			base += sheets[sender].Tallies[expert]
		}
	}
}

// span returns the rows from the start of a zone to that of the next.
func (g *Geometry) span(used int) int {
	if g.Fixed {
		return g.Capacity
	}
	return roundUp(used, g.Alignment)
}

func totalOf(sheets []Sheet, key int) (total int) {
	for i := range sheets {
		total += int(sheets[i].Tallies[key])
	}
	return total
}

// overflow returns the greatest, so that its count is a capacity that would do.
func (g *Geometry) overflow(sheets []Sheet, masked func(rank int) bool) (worst Fault) {
	consider := func(rank, zone, rows int) {
		if rows > g.Capacity && int64(rows) > worst.Value && !masked(rank) {
			worst = Fault{Overflow, rank, zone, int64(rows)}
		}
	}
	for rank := range g.Ranks {
		rows := 0
		for zone := range g.Zones() {
			used := 0
			if expert := rank*g.Local + zone; !g.ByExpert {
				used = int(sheets[zone].Tallies[g.Experts+rank])
			} else if expert < g.Experts {
				used = totalOf(sheets, expert)
			}
			if g.Fixed {
				consider(rank, zone, used)
			} else {
				rows += g.span(used)
			}
		}
		consider(rank, 0, rows)
	}
	return worst
}
