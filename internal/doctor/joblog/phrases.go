package joblog

import (
	"encoding/binary"
	"sync"
)

// A phrase marks a record anywhere in a line. Its reader gets the place where it starts, and
// returns the place up to which the line needs no more searching, or 0.
type phrase struct {
	text string
	read func(l *log, at int) int
}

// An index finds many phrases at once by looking at every fourth byte. A phrase of 7 bytes or more
// has a word of 4 bytes that starts at such a byte, within its own first 4.
type index struct {
	slots   [1 << 15]uint16 // by the hash of a word: a place in buckets, or 0
	buckets [][]candidate
}

type candidate struct {
	word   uint32
	offset int // of the word in the phrase
	phrase
}

const (
	wordBytes      = 4
	shortestPhrase = 2*wordBytes - 1
)

func slotOf(word uint32) uint32 { return word * 0x9e3779b1 >> 17 }

func newIndex(phrases []phrase) *index {
	x := &index{buckets: make([][]candidate, 1)}
	for offset := wordBytes - 1; offset >= 0; offset-- { // so that an earlier phrase is read first
		for _, p := range phrases {
			if len(p.text) < shortestPhrase {
				panic("joblog: too short a phrase: " + p.text)
			}
			word := binary.LittleEndian.Uint32([]byte(p.text[offset:]))
			slot := &x.slots[slotOf(word)]
			if *slot == 0 {
				*slot = uint16(len(x.buckets))
				x.buckets = append(x.buckets, nil)
			}
			x.buckets[*slot] = append(x.buckets[*slot], candidate{word, offset, p})
		}
	}
	return x
}

// search calls the readers of the phrases in l's line, from left to right.
func (x *index) search(l *log) {
	text, from := l.text, l.from
	last := min(len(text)-wordBytes, l.to+wordBytes)
	for i := from; i <= last; i += wordBytes {
		word := binary.LittleEndian.Uint32(text[i:])
		bucket := x.slots[slotOf(word)]
		if bucket == 0 {
			continue
		}
		for k := range x.buckets[bucket] {
			c := &x.buckets[bucket][k]
			if at := i - c.offset; c.word == word && at >= from && at < l.to && hasPrefix(text[at:], c.text) {
				if done := c.read(l, at); done > at {
					from, i = done, max(i, done-wordBytes)
					break
				}
			}
		}
	}
}

var phraseIndex = sync.OnceValue(func() *index {
	phrases := []phrase{
		{" NCCL INFO ", (*log).readInfo},
		{" NCCL WARN ", (*log).readWarning},
		{"NCCL version ", (*log).readBanner},
		{"across cluster]", (*log).readFold},
		{"Watchdog caught collective operation timeout", (*log).readTimeout},
		{"ast enqueued ", (*log).readProgress},
		{"[Gloo] Rank ", (*log).readGlooBanner},
		{"Traceback (most recent call last)", (*log).readTraceback},
		{"Error: ", (*log).readLoneException},
		{"NVRM: Xid", (*log).readXid},
		{"DeepEP timeout check failed", (*log).readDeepEP},
		{"tutti: ", (*log).readTutti},
	}
	phrases = append(phrases, launcherPhrases...)
	for _, s := range signatures {
		for _, text := range s.phrases {
			phrases = append(phrases, phrase{text, func(l *log, at int) int { l.readSignature(s, at); return 0 }})
		}
	}
	return newIndex(phrases)
})
