package joblog

import "bytes"

// A cursor reads fields from text. After a step has failed, ok stays false and later steps do
// nothing, so a sequence of them needs one check.
type cursor struct {
	rest []byte
	ok   bool
}

func read(text []byte) cursor { return cursor{text, true} }

func hasPrefix(text []byte, prefix string) bool {
	return len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix
}

func hasSuffix(text []byte, suffix string) bool {
	return len(text) >= len(suffix) && string(text[len(text)-len(suffix):]) == suffix
}

func contains(text []byte, parts ...string) bool {
	for _, part := range parts {
		if bytes.Contains(text, []byte(part)) {
			return true
		}
	}
	return false
}

// lastIndex is bytes.LastIndex for a part whose first byte is rare, which needs no hashing.
func lastIndex(text []byte, part string) int {
	last := -1
	for from := 0; ; from++ {
		i := bytes.IndexByte(text[from:], part[0])
		if i < 0 {
			return last
		}
		if from += i; hasPrefix(text[from:], part) {
			last = from
		}
	}
}

func isDigit(b byte) bool  { return b-'0' < 10 }
func isUpper(b byte) bool  { return b-'A' < 26 }
func isLetter(b byte) bool { return isUpper(b &^ 0x20) }
func inName(b byte) bool   { return nameBytes[b] }

var nameBytes = func() (table [256]bool) {
	for i := range table {
		b := byte(i)
		table[i] = isLetter(b) || isDigit(b) || b == '.' || b == '_' || b == '-'
	}
	return table
}()

// accept skips text if it comes next.
func (c *cursor) accept(text string) bool {
	if !c.ok || !hasPrefix(c.rest, text) {
		return false
	}
	c.rest = c.rest[len(text):]
	return true
}

// expect skips text, which must come next.
func (c *cursor) expect(text string) *cursor {
	c.ok = c.accept(text)
	return c
}

// past skips to the end of the next occurrence of text.
func (c *cursor) past(text string) *cursor {
	if c.ok {
		_, c.rest, c.ok = bytes.Cut(c.rest, []byte(text))
	}
	return c
}

func (c *cursor) spaces() *cursor {
	for len(c.rest) > 0 && (c.rest[0] == ' ' || c.rest[0] == '\t') {
		c.rest = c.rest[1:]
	}
	return c
}

// number reads a decimal number, which may be negative.
func (c *cursor) number() int {
	negative := c.accept("-")
	n, i := 0, 0
	for ; i < len(c.rest) && isDigit(c.rest[i]); i++ {
		n = 10*n + int(c.rest[i]-'0')
	}
	if c.ok = c.ok && i > 0 && i < 19; !c.ok {
		return 0
	}
	if c.rest = c.rest[i:]; negative {
		return -n
	}
	return n
}

// rank reads a number that can be a rank or a count of ranks.
func (c *cursor) rank() int {
	n := c.number()
	if c.ok = c.ok && n >= 0 && n <= maxRanks; !c.ok {
		return none
	}
	return n
}

func (c *cursor) hex() (n uint64) {
	c.accept("0x")
	i := 0
	for ; i < len(c.rest); i++ {
		if b := c.rest[i]; isDigit(b) {
			n = n<<4 | uint64(b-'0')
		} else if b |= 0x20; b-'a' < 6 {
			n = n<<4 | uint64(b-'a'+10)
		} else {
			break
		}
	}
	c.rest, c.ok = c.rest[i:], c.ok && i > 0
	return n
}

const longestName = 100

// name reads a host name or an identifier, which may have dots.
func (c *cursor) name() []byte {
	i, text := 0, c.rest[:min(len(c.rest), longestName+1)]
	for i < len(text) && inName(text[i]) {
		i++
	}
	if c.ok = c.ok && i > 0 && i <= longestName; !c.ok {
		return nil
	}
	name := c.rest[:i]
	c.rest = c.rest[i:]
	return name
}

// shape skips text that is like pattern, in which 9 stands for any digit.
func (c *cursor) shape(pattern string) bool {
	if !c.ok || len(c.rest) < len(pattern) {
		return false
	}
	for i := range len(pattern) {
		if c.rest[i] != pattern[i] && (pattern[i] != '9' || !isDigit(c.rest[i])) {
			return false
		}
	}
	c.rest = c.rest[len(pattern):]
	return true
}

// numberAfter returns the number that follows key in text.
func numberAfter(text []byte, key string) (int, bool) {
	c := read(text)
	n := c.past(key).spaces().number()
	return n, c.ok
}

// rankAfter returns the rank that follows key in text, or none.
func rankAfter(text []byte, key string) int {
	c := read(text)
	return c.past(key).spaces().rank()
}

// rankList reads ranks such as "3", "0-2,5" or "0-2, 5".
func (c *cursor) rankList() (ranks []int) {
	for next := *c; len(ranks) <= maxRanks && next.ok; next.expect(",").spaces() {
		first := next.rank()
		last := first
		if next.accept("-") {
			last = next.rank()
		}
		for rank := first; next.ok && rank <= last; rank++ {
			ranks = append(ranks, rank)
		}
		if next.ok {
			*c = next
		}
	}
	return ranks
}
