package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/go-faster/jx"
)

// A JSON parses documents, reusing its memory. The zero value is ready.
type JSON struct {
	tree    *Tree
	decoder jx.Decoder
	text    []byte
}

// Parse fills t from data. After ErrCut, t holds what came before the cut.
func (p *JSON) Parse(t *Tree, data []byte) error {
	if len(data) > MaxBytes {
		return ErrLarge
	}
	p.tree, p.text = t, p.text[:0]
	p.decoder.ResetBytes(bytes.TrimRight(data, "\x00\x1a")) // a crash leaves zeros, and DOS a Ctrl-Z
	t.Reset(nil)
	err := p.value()
	t.Text = p.text
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		t.Salvage()
		return ErrCut
	case errors.Is(err, errDeep) || errors.Is(err, errMany):
		return err
	case err != nil:
		return fmt.Errorf("it is not valid JSON: %w", err)
	case !errors.Is(p.decoder.Skip(), io.EOF):
		return errors.New("more follows the end of its JSON; give each dump as a file of its own")
	}
	t.Root, _ = t.Top()
	return nil
}

// value pushes the next value.
func (p *JSON) value() error {
	switch p.decoder.Next() {
	case jx.String:
		text, err := p.decoder.StrBytes()
		if err == nil {
			p.pushString(text)
		}
		return err
	case jx.Number:
		return p.number()
	case jx.Bool:
		truth, err := p.decoder.Bool()
		if truth {
			p.tree.Push(pack(Int, 1))
		} else if err == nil {
			p.tree.Push(pack(Int, 0))
		}
		return err
	case jx.Array:
		return p.array()
	case jx.Object:
		return p.object()
	}
	err := p.decoder.Skip() // null, or an error that names the byte
	if err == nil {
		p.tree.Push(0)
	}
	return err
}

func (p *JSON) pushString(text []byte) {
	p.tree.Push(p.tree.NewString(len(p.text), len(text)))
	p.text = append(p.text, text...)
}

func (p *JSON) number() error {
	digits, err := p.decoder.Num()
	if err != nil {
		return err
	}
	if n, err := strconv.ParseInt(string(digits), 10, 64); err == nil {
		p.tree.Push(p.tree.NewInt(n))
	} else {
		f, _ := strconv.ParseFloat(string(digits), 64) // the syntax is checked, and an overflow is infinite
		p.tree.Push(p.tree.NewFloat(f))
	}
	return nil
}

func (p *JSON) array() error {
	if err := p.begin(List); err != nil {
		return err
	}
	items, err := p.decoder.ArrIter()
	for err == nil && items.Next() {
		if err = p.value(); err == nil {
			err = p.tree.CheckCount()
		}
	}
	return p.end(List, err, items.Err())
}

func (p *JSON) object() error {
	if err := p.begin(Dict); err != nil {
		return err
	}
	fields, err := p.decoder.ObjIter()
	for err == nil && fields.Next() {
		p.pushString(fields.Key())
		if err = p.value(); err == nil {
			err = p.tree.CheckCount()
		}
	}
	return p.end(Dict, err, fields.Err())
}

func (p *JSON) begin(kind Kind) error {
	p.tree.Push(p.tree.NewContainer(kind))
	return p.tree.Mark()
}

func (p *JSON) end(kind Kind, inner, syntax error) error {
	if inner != nil {
		return inner
	}
	if syntax == nil {
		count, _ := p.tree.Unmark()
		p.tree.Fill(kind, count)
	}
	return syntax
}
