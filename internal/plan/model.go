package plan

import "time"

// A Model prices plans. A rank sends and receives at once, but one message at a time in each
// direction, and the network never holds it up. A message of several chunks is packed first, at the
// speed of a reduction. The first slice of the data takes every step at the pace of that step's
// slowest rank; later slices overlap it, and follow at the pace of the busiest rank.
type Model struct {
	Latency    time.Duration // of a message
	Bandwidth  float64       // in bytes a second; positive
	ReduceRate float64       // in bytes a second; positive
	SliceBytes int           // how much of the data the engine gives to one run of a plan; 0 for all
}

// TCP returns a model of TCP on a fast network.
func TCP() Model {
	return Model{Latency: 10 * time.Microsecond, Bandwidth: 2.5e9, ReduceRate: 10e9, SliceBytes: 512 << 10}
}

// Choose returns the override if that serves the collective, and otherwise the algorithm that the
// model finds fastest. nbytes is the size of the whole buffer, with every rank's block if there are
// blocks. It does not allocate, and equal arguments give the same choice on every machine.
func Choose(model Model, c Collective, ranks, nbytes int, override Algorithm) Algorithm {
	if override.Serves(c) {
		return override
	}
	best := served[c][0]
	if ranks == 1 {
		return best
	}
	prices := model.prices(nbytes)
	least := prices.seconds(costOf(c, best, ranks))
	for _, a := range served[c][1:] {
		if seconds := prices.seconds(costOf(c, a, ranks)); seconds < least {
			best, least = a, seconds
		}
	}
	return best
}

// A load counts chunks.
type load struct {
	wire   int // sent or received, whichever are more
	memory int // reduced or packed
}

// prices holds the seconds for a message, and for passing the first slice or the rest of the data
// over the wire or through memory.
type prices struct {
	message                float64
	firstWire, firstMemory float64
	restWire, restMemory   float64
}

func (m Model) prices(nbytes int) prices {
	first := nbytes
	if m.SliceBytes > 0 {
		first = min(nbytes, m.SliceBytes)
	}
	return prices{
		message:   float64(m.Latency) / float64(time.Second),
		firstWire: float64(first) / m.Bandwidth, firstMemory: float64(first) / m.ReduceRate,
		restWire: float64(nbytes-first) / m.Bandwidth, restMemory: float64(nbytes-first) / m.ReduceRate,
	}
}

func (p *prices) seconds(messages, chunks int, path, busiest load) float64 {
	data := times(path.wire, p.firstWire) + times(path.memory, p.firstMemory) +
		times(busiest.wire, p.restWire) + times(busiest.memory, p.restMemory)
	return times(messages, p.message) + data/float64(chunks)
}

// times rounds its product. Otherwise the compiler would fuse it with a sum on some architectures,
// and ranks could break a near tie differently.
func times(count int, price float64) float64 { return float64(float64(count) * price) }

// costOf returns what the plan from Build asks of at least two ranks, whatever the size of the data:
//   - messages, the most that any rank sends or receives in a step, summed over the steps;
//   - chunks, of all channels;
//   - path, the most load on any rank in a step, summed over the steps;
//   - busiest, the most load on any rank in the whole plan.
//
// As a struct these would pass through memory, which makes Choose several times slower.
func costOf(c Collective, a Algorithm, ranks int) (messages, chunks int, path, busiest load) {
	switch {
	case c == Barrier:
		return ceilLog(ranks), 1, load{}, load{}
	case c == AllReduce && a == Doubling:
		steps, folds := ceilLog(ranks), ceilLog(ranks)-floorLog(ranks)
		return steps + folds, 1, load{steps + folds, steps}, load{steps, steps}
	case c == AllReduce && a == Tree:
		return doubleTreeCost(ranks)
	case c == AllToAll && a == Bruck:
		return relayCost(ranks)
	case (c == Broadcast || c == Reduce) && a == Ring:
		steps := chain{ranks, chainChunks}.Steps()
		return steps, chainChunks, passing(c, steps), passing(c, chainChunks)
	case c == Broadcast || c == Reduce:
		root := passing(c, ceilLog(ranks))
		return ceilLog(ranks), 1, root, root
	default:
		return blockCost(c, a, ranks)
	}
}

// passing returns the load of chunks that arrive one at a time.
func passing(c Collective, chunks int) load {
	if c.reduces() {
		return load{chunks, chunks}
	}
	return load{wire: chunks}
}

// blockCost is for the plans in which all blocks but one pass through the busiest rank.
func blockCost(c Collective, a Algorithm, ranks int) (messages, chunks int, path, busiest load) {
	messages, packed := ranks-1, 0
	if a != Ring && a != Pairwise && a != Direct {
		messages, packed = ceilLog(ranks), ranks-2 // the shortest distance takes a lone block,
		if ranks > 2 && ranks-1 == 1<<floorLog(ranks) {
			packed-- // and so may the longest
		}
	}
	each := passing(c, ranks-1)
	if c == AllReduce { // which passes them again, as an all-gather
		messages, packed, each.wire = 2*messages, 2*packed, 2*each.wire
	}
	each.memory += packed
	return messages, ranks, each, each
}

func doubleTreeCost(ranks int) (messages, chunks int, path, busiest load) {
	// In every step up, some parent hears from two children, unless only a lopsided root is left.
	up := 2 * tree{ranks, treeChunks}.Steps()
	if ranks == 2 {
		up = treeChunks
	} else if ranks < 3<<(floorLog(ranks)-1) {
		up--
	}
	return 2 * up, 2 * treeChunks, load{2 * up, up}, load{min(ranks, 4) * treeChunks, min(ranks-1, 2) * treeChunks}
}

func relayCost(ranks int) (messages, chunks int, path, busiest load) {
	var each load
	for step := range ceilLog(ranks) {
		moved := relay{ranks}.moved(step)
		if each.wire += moved; moved > 1 {
			each.memory += moved
		}
	}
	return ceilLog(ranks), ranks, each, each
}
