// Package tuttidump reads the dumps of Tutti's own flight recorder, of every version so far.
package tuttidump

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/go-faster/jx"

	"github.com/tutti/tutti/internal/dump"
)

// The limits of a dump. Tutti's own are far below them.
const (
	maxLineBytes = 1 << 20
	maxLines     = 1 << 18
	maxRanks     = 1 << 20
	maxMembers   = 1 << 22 // of all groups together
	maxWordBytes = 64      // of a name
)

var (
	errCut    = fmt.Errorf("it ends early: %w", io.ErrUnexpectedEOF)
	errLayout = errors.New("the dump has been reformatted; give it as it was written, with one record a line")
)

// remarks begin the lines that people put around a dump: comments, and the fences of Markdown.
var remarks = []string{"#", "//", "```"}

// It also takes a dump that jq has laid out anew, whose errors would otherwise be read as those of a log.
var beginning = regexp.MustCompile(
	`^(\s*(` + strings.Join(remarks, "|") + `)[^\r\n]*[\r\n])*[\s[]*\{([^\n]*|[^{}]*)"format"\s*:\s*"` + dump.Format + `"`)

// Recognize reports whether head begins a dump.
func Recognize(head []byte) bool { return beginning.Match(head[:min(len(head), 16<<10)]) }

// Parse reads a dump. With an error it returns what came before the damage, or nil if that was the header.
func Parse(r io.Reader) (*dump.Dump, error) {
	p := parser{words: map[string]string{}}
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), maxLineBytes)
	lines.Split(splitLines)
	for number := 1; lines.Scan(); number++ {
		if number > maxLines {
			return p.dump, fmt.Errorf("it has more lines than the limit of %d", maxLines)
		}
		if err := p.line(bytes.TrimSpace(lines.Bytes())); err != nil {
			if _, syntax := errors.AsType[syntaxError](err); syntax && !lines.Scan() && lines.Err() == nil {
				err = errCut
			}
			return p.dump, fmt.Errorf("line %d: %w", number, err)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return p.dump, fmt.Errorf("a line is longer than the limit of %d bytes", maxLineBytes)
	case err == nil && !p.ended:
		return p.dump, errCut
	default:
		return p.dump, err
	}
}

// splitLines also ends a line at a lone carriage return.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	advance, line, err = bufio.ScanLines(data, atEOF)
	if line == nil {
		data = data[:max(len(data)-1, 0)] // the last byte may begin a CRLF
	} else {
		data = line
	}
	if end := bytes.IndexByte(data, '\r'); end >= 0 {
		return end + 1, data[:end], nil
	}
	return advance, line, err
}

type syntaxError struct{ error }

func (e syntaxError) Unwrap() error { return e.error }

type parser struct {
	dump    *dump.Dump
	ended   bool
	members int
	words   map[string]string // so that each name is allocated once
	decoder jx.Decoder
}

func (p *parser) line(text []byte) error {
	switch {
	case len(text) == 0, text[0] != '{' && isRemark(text):
		return nil
	case p.ended:
		return errors.New("more follows the end of the dump; keep each dump in a file of its own")
	case p.dump == nil:
		return p.header(text)
	}
	// Nearly all lines are calls, so each is first read as one, and encoding/json is left for the rest.
	var c dump.Call
	record, err := p.call(text, &c)
	if err != nil {
		var other struct{ Record string }
		if json.Unmarshal(text, &other) != nil || other.Record == dump.CallRecord {
			return syntaxError{fmt.Errorf("it is no valid record: %w", err)}
		}
		record = other.Record
	}
	switch record {
	case dump.CallRecord:
		p.dump.Calls = append(p.dump.Calls, c)
	case dump.GroupRecord:
		return p.group(text)
	case dump.EndRecord:
		p.ended = true
	}
	return nil
}

func isRemark(text []byte) bool {
	return slices.ContainsFunc(remarks, func(mark string) bool { return bytes.HasPrefix(text, []byte(mark)) })
}

func (p *parser) header(text []byte) error {
	// A later version may have changed the type of any other field.
	var stamp struct {
		Format  string
		Version int
	}
	switch err := json.Unmarshal(text, &stamp); {
	case text[0] == '[':
		return errLayout
	case string(text) == "{":
		return syntaxError{errLayout}
	case err != nil:
		return syntaxError{err}
	case stamp.Format != dump.Format || stamp.Version < 1:
		return errors.New("it is not the header of a dump")
	case stamp.Version > dump.Version:
		return fmt.Errorf("the dump is of version %d, and this program reads those up to %d; use a newer tutti", stamp.Version, dump.Version)
	}
	d := &dump.Dump{Header: dump.Header{Rank: -1}}
	if err := json.Unmarshal(text, &d.Header); err != nil {
		return err
	}
	if err := checkRanks(append([]int{d.Rank, max(d.Size-1, 0)}, d.Blamed...)); err != nil {
		return err
	}
	p.dump = d
	return nil
}

func (p *parser) group(text []byte) error {
	var g dump.Group
	if err := json.Unmarshal(text, &g); err != nil {
		return err
	}
	if p.members += len(g.Members); p.members > maxMembers {
		return fmt.Errorf("the groups have more members than the limit of %d", maxMembers)
	}
	if err := checkRanks(g.Members); err != nil {
		return err
	}
	p.dump.Groups = append(p.dump.Groups, g)
	return nil
}

func checkRanks(ranks []int) error {
	if slices.ContainsFunc(ranks, func(rank int) bool { return rank < 0 || rank >= maxRanks }) {
		return fmt.Errorf("a rank is missing, or is not from 0 to the limit of %d", maxRanks-1)
	}
	return nil
}

func (p *parser) call(text []byte, c *dump.Call) (record string, err error) {
	p.decoder.ResetBytes(text)
	err = p.decoder.ObjBytes(func(d *jx.Decoder, key []byte) (err error) {
		if d.Next() == jx.Null {
			return d.Null()
		}
		switch string(key) {
		case "record":
			record, err = p.word(d)
		case "group":
			c.Group, err = p.word(d)
		case "seq":
			c.Seq, err = d.UInt64()
		case "op":
			c.Op, err = p.word(d)
		case "count":
			c.Count, err = d.UInt64()
		case "type":
			c.Type, err = p.word(d)
		case "reduction":
			c.Reduction, err = p.word(d)
		case "peer":
			c.Peer = new(int)
			*c.Peer, err = d.Int()
		case "tag":
			c.Tag, err = d.Int()
		case "memory":
			c.Memory, err = p.word(d)
		case "stream":
			c.Stream, err = p.word(d)
		case "blocking":
			c.Blocking, err = d.Bool()
		case "started":
			c.Started, err = d.Bool()
		case "state":
			c.State, err = p.word(d)
		case "issued_ns":
			c.IssuedNs, err = d.Int64()
		case "ended_ns":
			c.EndedNs, err = d.Int64()
		default:
			err = d.Skip()
		}
		return err
	})
	if err == nil && p.decoder.Next() != jx.Invalid {
		err = errors.New("more follows it on its line")
	}
	return record, err
}

func (p *parser) word(d *jx.Decoder) (string, error) {
	text, err := d.StrBytes()
	if len(text) > maxWordBytes {
		return "", fmt.Errorf("a name is longer than the limit of %d bytes", maxWordBytes)
	}
	word, known := p.words[string(text)]
	if !known {
		word = string(text)
		p.words[word] = word
	}
	return word, err
}
