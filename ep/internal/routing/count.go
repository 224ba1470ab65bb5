package routing

import "math"

// A Counter writes sheets.
type Counter struct {
	geometry *Geometry
	islandOf []int
	latest   []int // by expert, rank and island: 1 + the last token that went there
}

// NewCounter returns a counter for ranks on the given islands.
func NewCounter(g *Geometry, islandOf []int) *Counter {
	return &Counter{g, islandOf, make([]int, g.Experts+g.Ranks+g.Islands)}
}

// Count writes the sheet of a rank's expert ids. Without weights, each is 1.
func Count[ID int32 | int64](c *Counter, s *Sheet, rank int, ids []ID, weights []float32) {
	g := c.geometry
	clear(c.latest)
	clear(s.Tallies)
	clear(s.Lengths)
	// tally counts a token once for a key, and returns how many came before it.
	tally := func(count *int32, key, token int) int32 {
		if c.latest[key] != token+1 {
			c.latest[key] = token + 1
			*count++
		}
		return *count - 1
	}
	var fault Fault
	for entry, id := range ids {
		token, weight := entry/g.TopK, float32(1)
		if weights != nil {
			weight = weights[entry]
		}
		s.Experts[entry], s.Weights[entry] = -1, int32(math.Float32bits(weight))
		if kind := c.check(int64(id), token); kind != NoFault || id == -1 {
			if fault.Kind == NoFault && kind != NoFault {
				fault = Fault{kind, rank, entry, int64(id)}
			}
			continue
		}
		expert := int(id)
		receiver := expert / g.Local
		byExpert, byRank := tally(&s.Tallies[expert], expert, token), tally(&s.Tallies[g.Experts+receiver], g.Experts+receiver, token)
		if s.Experts[entry], s.Ordinals[entry] = int32(expert), byRank; g.ByExpert {
			s.Ordinals[entry] = byExpert
		}
		if island := c.islandOf[receiver]; g.Islands > 1 {
			s.Slots[entry] = tally(&s.Lengths[token/g.Chunk*g.Islands+island], g.Experts+g.Ranks+island, token)
		}
	}
	s.set(fault, len(ids)/g.TopK)
}

func (c *Counter) check(id int64, token int) FaultKind {
	switch {
	case id < -1 || id >= int64(c.geometry.Experts):
		return OutOfRange
	case id >= 0 && c.latest[id] == token+1:
		return Repeated
	}
	return NoFault
}
