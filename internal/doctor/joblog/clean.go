package joblog

import "unicode/utf8"

// marks finds the bytes that begin what clean changes.
type marks struct {
	at   int
	each [4]seeker
}

func newMarks() marks {
	return marks{-1, [...]seeker{{0x1b, -1}, {'*', -1}, {"\u00a0"[0], -1}, {"\u2013"[0], -1}}}
}

func (m *marks) next(data []byte, from int) int {
	if m.at < from {
		m.at = len(data)
		for i := range m.each {
			m.at = min(m.at, m.each[i].next(data, from))
		}
	}
	return m.at
}

// clean appends text without its escape sequences and Markdown's pairs of stars, and with plain
// spaces, dashes and quotes for those that a web page or a chat has put in their place.
func clean(to, text []byte) []byte {
	marks := newMarks()
	for at := 0; ; {
		mark := marks.next(text, at)
		if to = append(to, text[at:mark]...); mark == len(text) {
			return to
		}
		r, size := utf8.DecodeRune(text[mark:])
		switch at = mark + size; {
		case r == '*' && hasPrefix(text[at:], "*"):
			at++
		case r == 0x1b && hasPrefix(text[at:], "["):
			for at++; at < len(text) && text[at] < '@'; {
				at++
			}
			at = min(at+1, len(text))
		case r == 0x1b:
		case r == '\u00a0':
			to = append(to, ' ')
		case r == '–', r == '—':
			to = append(to, '-')
		case r == '‘', r == '’':
			to = append(to, '\'')
		case r == '“', r == '”':
			to = append(to, '"')
		default:
			for at < len(text) && text[at] >= utf8.RuneSelf && r >= '─' { // the rest of a progress bar
				at++
			}
			to = append(to, text[mark:at]...)
		}
	}
}
