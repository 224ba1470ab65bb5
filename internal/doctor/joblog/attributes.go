package joblog

import "bytes"

// attributes are the values that matter in a line of Tutti's debug log. Those that it lacks are nil.
type attributes struct {
	host, pid, rank, group, groupRank, size, gpu, bus []byte
	seq, op, count, datatype, reduction, peer, tag    []byte
	whole                                             bool // the line goes on to its last attribute
}

// field returns where the value of a key belongs, or nil.
func (a *attributes) field(key []byte) *[]byte {
	switch string(key) {
	case "host":
		return &a.host
	case "pid":
		return &a.pid
	case "rank":
		return &a.rank
	case "group":
		return &a.group
	case "group_rank":
		return &a.groupRank
	case "size":
		return &a.size
	case "gpu":
		return &a.gpu
	case "bus":
		return &a.bus
	case "seq":
		return &a.seq
	case "op":
		return &a.op
	case "count":
		return &a.count
	case "type":
		return &a.datatype
	case "reduction":
		return &a.reduction
	case "root", "peer":
		return &a.peer
	case "tag":
		return &a.tag
	}
	return nil
}

// Where a key or an unquoted value ends, in slog's text and in JSON.
var textEnds, jsonEnds = [256]bool{' ': true, '=': true}, [256]bool{' ': true, ':': true, ',': true, '}': true}

// readText reads ` host=a pid=7`, up to a word that is no attribute. Of glued lines, the first counts.
func (a *attributes) readText(text []byte) {
	for c := read(text); c.accept(" "); {
		key := c.token(&textEnds)
		if !c.accept("=") {
			return
		}
		a.set(key, c.token(&textEnds))
		a.whole = a.whole || string(key) == "algorithm"
	}
}

// readJSON reads the inside of a flat object, in any order, since tools that ship logs sort the keys.
func (a *attributes) readJSON(text []byte) {
	c := read(text)
	for more := true; more; more = c.spaces().accept(",") {
		key := c.spaces().token(&jsonEnds)
		if !c.spaces().accept(":") {
			return
		}
		a.set(key, c.spaces().token(&jsonEnds))
	}
	a.whole = c.accept("}")
}

func (a *attributes) set(key, value []byte) {
	if field := a.field(key); field != nil && *field == nil {
		*field = value[:min(len(value), longestName)]
	}
}

// token reads a quoted string, whose escapes it leaves as they are, or else text up to one of ends.
func (c *cursor) token(ends *[256]bool) (text []byte) {
	if text = c.rest; !c.accept(`"`) {
		i := 0
		for i < len(text) && !ends[text[i]] {
			i++
		}
		c.rest = text[i:]
		return text[:i]
	}
	for text = c.rest; ; {
		i := bytes.IndexByte(c.rest, '"')
		if i < 0 {
			c.rest = nil
			return text
		}
		escaped := i > 0 && c.rest[i-1] == '\\'
		if c.rest = c.rest[i+1:]; !escaped {
			return text[:len(text)-len(c.rest)-1]
		}
	}
}

func numberIn(text []byte) int {
	c := read(text)
	return c.number()
}

func rankIn(text []byte) int {
	c := read(text)
	return c.rank()
}
