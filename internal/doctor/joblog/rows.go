package joblog

// A log that was copied from a terminal has its lines broken into rows. This file joins them.

import (
	"bytes"
	"unicode/utf8"
)

// pass hands on a line, or holds it if it fills a row of the terminal. marked says that it may need cleaning.
func (s *lines) pass(text []byte, from int, marked bool, visit func(line)) {
	if s.width == 0 || from > 0 {
		if marked && from == 0 {
			s.cleaned = clean(s.cleaned[:0], text)
			text = s.cleaned
		}
		visit(line{text, from, len(text), s.number})
		return
	}
	columns := utf8.RuneCount(text)
	if len(s.held) > 0 && s.startsAnew(text) {
		s.release(visit)
	}
	if len(s.held) == 0 {
		s.heldAt = s.number
	}
	if s.held = append(s.held, text...); columns != s.width || len(s.held) > 4*reach || bytes.HasSuffix(text, []byte("  ")) {
		s.release(visit)
	}
	if columns > s.width {
		s.width = 0
	}
}

// startsAnew reports whether a row is a line of its own, although the one before it was full.
func (s *lines) startsAnew(row []byte) bool {
	if beginAlike(row, s.held) {
		return true
	}
	s.cleaned = clean(s.cleaned[:0], s.held)
	if parsePrefix(s.cleaned).end >= len(s.cleaned)-1 { // it broke within its prefixes
		return false
	}
	s.cleaned = clean(s.cleaned[:0], row)
	return startsRecord(s.cleaned)
}

func (s *lines) release(visit func(line)) {
	if len(s.held) > 0 {
		s.cleaned = clean(s.cleaned[:0], s.held)
		visit(line{s.cleaned, 0, len(s.cleaned), s.heldAt})
		s.held = s.held[:0]
	}
}

// wrapWidth returns the width of the terminal that text was copied from, or 0. The sign of one is
// that several lines are the longest, that most of them go on in the next row, and that they either say
// different things or have a prefix which that row lacks.
func wrapWidth(data []byte) (width int) {
	const narrowest, widest = 60, 300
	var first, full []byte // the first of the longest lines, and the line before if it is one
	var telling bool
	var longest, continued int
	for text := range bytes.Lines(data) {
		text = bytes.TrimRight(text, "\r\n")
		if full != nil && len(text) > 0 && !beginAlike(text, full) && !startsRecord(text) {
			continued, telling = continued+1, telling || isMarked(full) && !isMarked(text)
		}
		full = nil
		switch columns := utf8.RuneCount(text); {
		case columns > widest:
			return 0
		case columns > width:
			width, first, full, telling, longest, continued = columns, text, text, false, 1, 0
		case columns == width:
			full, telling, longest = text, telling || differences(first, text) > width/3, longest+1
		}
	}
	if width < narrowest || !telling || continued < 2 || 2*continued <= longest {
		return 0
	}
	return width
}

// beginAlike reports whether two lines seem to have the prefix of one launcher, known or not.
func beginAlike(a, b []byte) bool {
	const opening = 4
	return min(len(a), len(b)) >= opening && differences(a[:opening], b) == 0
}

func isMarked(text []byte) bool {
	return startsRecord(text) || parsePrefix(text).end > 0 || contains(text, "[rank")
}

// differences counts the places at which two texts differ by more than a digit.
func differences(a, b []byte) (n int) {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] && (!isDigit(a[i]) || !isDigit(b[i])) {
			n++
		}
	}
	return n
}
