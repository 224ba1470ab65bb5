package tree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// A JSON parses documents, reusing its memory. The zero value is ready.
//
// A dump's entries are nearly alike, so each field is first compared with the same one of the object
// before it, and is taken over if the bytes are equal. That is several times as fast as a general
// parser. What is rare, namely escapes, fractions and errors, is left to package json.
type JSON struct {
	tree   *Tree
	data   []byte
	before [MaxDepth + 1][]field // the last object at each depth
}

// A field is a key and value as they were parsed from text, which ends with the comma or brace after them.
type field struct {
	text       []byte
	keyBytes   int // of text, with the colon
	key, value Value
}

// maxFields bounds what is remembered of an object.
const maxFields = 64

var errSyntax = errors.New("it is not valid JSON")

// Parse fills t from data, which t then points into. After ErrCut, t holds what came before the cut.
func (p *JSON) Parse(t *Tree, data []byte) error {
	if len(data) > MaxBytes {
		return ErrLarge
	}
	data = bytes.TrimRight(data, "\x00\x1a") // a crash leaves zeros, and DOS a Ctrl-Z
	p.tree, p.data = t, data
	for depth := range p.before {
		p.before[depth] = p.before[depth][:0]
	}
	t.Reset(data[:len(data):len(data)])
	end, err := p.value(0)
	if errors.Is(err, errSyntax) {
		err = explain(data)
	}
	if errors.Is(err, ErrCut) {
		t.Salvage()
	}
	if err != nil {
		return err
	}
	if len(bytes.TrimSpace(data[end:])) > 0 {
		return errors.New("more follows the end of its JSON; give each dump as a file of its own")
	}
	t.Root, _ = t.Top()
	return nil
}

// explain tells a cut from damage, and says where that is.
func explain(data []byte) error {
	err := json.NewDecoder(bytes.NewReader(data)).Decode(&struct{}{})
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return ErrCut
	}
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return errSyntax
	}
	before := data[:max(syntax.Offset-1, 0)]
	return fmt.Errorf("%w at line %d, column %d: %w", errSyntax, bytes.Count(before, []byte("\n"))+1, len(before)-bytes.LastIndexByte(before, '\n'), err)
}

// next returns the first byte from at that is no blank, and its place. The byte is 0 at the end.
func (p *JSON) next(at int) (byte, int) {
	for ; at < len(p.data); at++ {
		if c := p.data[at]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c, at
		}
	}
	return 0, at
}

// value pushes the value that begins at a place, and returns where it ends. So do the methods below.
func (p *JSON) value(at int) (end int, err error) {
	switch c, at := p.next(at); c {
	case '"':
		return p.string(at)
	case '[':
		return p.container(List, ']', at+1)
	case '{':
		return p.container(Dict, '}', at+1)
	case 't':
		return p.word(at, "true", pack(Int, 1))
	case 'f':
		return p.word(at, "false", pack(Int, 0))
	case 'n':
		return p.word(at, "null", 0)
	default:
		return p.number(at)
	}
}

func (p *JSON) word(at int, word string, v Value) (end int, err error) {
	if end = at + len(word); end > len(p.data) || string(p.data[at:end]) != word {
		return 0, errSyntax
	}
	p.tree.Push(v)
	return end, nil
}

func (p *JSON) string(at int) (end int, err error) {
	plain := true
	for end = at + 1; end < len(p.data) && p.data[end] != '"'; end++ {
		if c := p.data[end]; c == '\\' {
			plain, end = false, end+1
		} else if c < ' ' {
			return 0, errSyntax
		}
	}
	if end >= len(p.data) {
		return 0, errSyntax
	}
	if plain {
		p.tree.Push(p.tree.NewString(at+1, end-at-1))
		return end + 1, nil
	}
	var text string
	if json.Unmarshal(p.data[at:end+1], &text) != nil {
		return 0, errSyntax
	}
	p.tree.Push(p.tree.NewString(len(p.tree.Text), len(text)))
	p.tree.Text = append(p.tree.Text, text...)
	return end + 1, nil
}

func (p *JSON) number(at int) (end int, err error) {
	n := uint64(0)
	for end = at; end < len(p.data) && p.data[end]-'0' <= 9; end++ {
		n = 10*n + uint64(p.data[end]-'0')
	}
	digits := end - at
	for end < len(p.data) && numeric(p.data[end]) {
		end++
	}
	text := p.data[at:end]
	if len(text) == digits && (digits == 1 || 1 < digits && digits <= 19 && text[0] != '0') && n < 1<<63 {
		p.tree.Push(p.tree.NewInt(int64(n)))
	} else if !json.Valid(text) {
		return 0, errSyntax
	} else if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		p.tree.Push(p.tree.NewInt(n))
	} else {
		f, _ := strconv.ParseFloat(string(text), 64) // an overflow is infinite
		p.tree.Push(p.tree.NewFloat(f))
	}
	return end, nil
}

func numeric(c byte) bool {
	return c-'0' <= 9 || c == '-' || c == '+' || c == '.' || c == 'e' || c == 'E'
}

func (p *JSON) container(kind Kind, closer byte, at int) (end int, err error) {
	p.tree.Push(p.tree.NewContainer(kind))
	if err := p.tree.Mark(); err != nil {
		return 0, err
	}
	if c, place := p.next(at); c == closer {
		at = place + 1
	} else {
		for i := 0; i == 0 || p.data[at-1] == ','; i++ {
			if kind == Dict {
				at, err = p.field(at, i)
			} else {
				at, err = p.item(at, closer)
			}
			if err != nil {
				return 0, err
			}
		}
	}
	count, _ := p.tree.Unmark()
	p.tree.Fill(kind, count)
	return at, nil
}

// item reads a value, and the comma or closer after it.
func (p *JSON) item(at int, closer byte) (end int, err error) {
	if at, err = p.value(at); err != nil {
		return 0, err
	}
	c, at := p.next(at)
	if c != ',' && c != closer {
		return 0, errSyntax
	}
	return at + 1, p.tree.CheckCount()
}

// field reads the index'th key of an object, and its item.
func (p *JSON) field(at, index int) (end int, err error) {
	before := &p.before[len(p.tree.marks)]
	if index == len(*before) && index < maxFields {
		*before = append(*before, field{})
	}
	f := &(*before)[min(index, maxFields-1)]
	switch rest := p.data[at:]; {
	case f.text != nil && bytes.HasPrefix(rest, f.text):
		p.tree.stack = append(p.tree.stack, f.key, f.value)
		return at + len(f.text), p.tree.CheckCount()
	case f.text != nil && bytes.HasPrefix(rest, f.text[:f.keyBytes]):
		p.tree.Push(f.key)
	default:
		c, quote := p.next(at)
		if c != '"' {
			return 0, errSyntax
		}
		if end, err = p.string(quote); err != nil {
			return 0, err
		}
		if c, end = p.next(end); c != ':' {
			return 0, errSyntax
		}
		f.key, _ = p.tree.Top()
		f.keyBytes = end + 1 - at
	}
	if end, err = p.item(at+f.keyBytes, '}'); err != nil {
		return 0, err
	}
	f.value, _ = p.tree.Top()
	f.text = p.data[at:end]
	return end, nil
}
