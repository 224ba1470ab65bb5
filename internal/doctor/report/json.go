package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

type jsonReport struct {
	Verdict   evidence.Verdict `json:"verdict"`
	Culprits  []int            `json:"culprits"`
	Detail    string           `json:"detail"`
	Remedy    string           `json:"remedy"`
	Suspects  []int            `json:"suspects"`
	Locations []jsonLocation   `json:"locations"`
	Evidence  []jsonCitation   `json:"evidence"`
	Waits     []jsonWait       `json:"waits"`
	Cycle     []int            `json:"cycle"`
	Late      []jsonTardy      `json:"late"`
	Notes     []string         `json:"notes"`
	Read      jsonRead         `json:"read"`

	Unreadable []Remark `json:"unreadable"`
	Skipped    []Remark `json:"skipped"`
}

type jsonLocation struct {
	Rank int    `json:"rank"`
	Host string `json:"host,omitempty"`
	GPU  string `json:"gpu,omitempty"`
}

type jsonCitation struct {
	File     string      `json:"file"`
	Line     int         `json:"line,omitempty"`
	Entry    *int        `json:"entry,omitempty"`
	Rank     *int        `json:"rank,omitempty"`
	Text     string      `json:"text"`
	CallSite *jsonFrame  `json:"call_site,omitempty"`
	Stack    []jsonFrame `json:"stack,omitempty"`
}

type jsonFrame struct {
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
}

type jsonWait struct {
	Call     string `json:"call"`
	Group    string `json:"group"`
	Seq      int64  `json:"seq"`
	Waiting  []int  `json:"waiting"`
	Awaited  []int  `json:"awaited"`
	AllThere bool   `json:"all_there"`
}

type jsonTardy struct {
	Rank  int   `json:"rank"`
	Last  int   `json:"last"`
	Of    int   `json:"of"`
	LagNs int64 `json:"lag_ns"`
}

type jsonRead struct {
	Dumps int `json:"dumps"`
	Logs  int `json:"logs"`
	Ranks int `json:"ranks"`
	Calls int `json:"calls"`
}

// WriteJSON writes the whole diagnosis. No list is ever null.
func (c *Case) WriteJSON(w io.Writer) error {
	d := &c.Diagnosis
	ranks, calls := c.totals()
	out, err := json.MarshalIndent(jsonReport{
		Verdict: d.Verdict, Detail: d.Detail, Remedy: d.Remedy, Suspects: notNull(d.Suspects),
		Culprits:  each(d.Culprits, func(c evidence.Culprit) int { return c.Rank }),
		Locations: each(d.Culprits, func(c evidence.Culprit) jsonLocation { return jsonLocation(c) }),
		Evidence:  each(d.Citations, toJSONCitation),
		Waits: each(d.Waits, func(w evidence.Wait) jsonWait {
			return jsonWait{w.Label, w.Call.Group, w.Call.Seq, notNull(w.Waiting), notNull(w.Awaited), w.AllThere}
		}),
		Cycle: notNull(d.Cycle), Late: each(d.Late, func(t evidence.Tardy) jsonTardy { return jsonTardy(t) }),
		Notes: notNull(c.notes()), Read: jsonRead{c.Dumps, c.Logs, ranks, calls},
		Unreadable: notNull(c.Problems), Skipped: notNull(c.Skipped),
	}, "", "  ")
	if err == nil {
		_, err = w.Write(append(escapeInvisible(out), '\n'))
	}
	return err
}

func toJSONCitation(c evidence.Citation) jsonCitation {
	known := func(n int) *int {
		if n == evidence.Unknown {
			return nil
		}
		return &n
	}
	out := jsonCitation{File: c.File, Line: c.Line, Entry: known(c.Entry), Rank: known(c.Rank), Text: c.Text, CallSite: (*jsonFrame)(callSite(c.Site))}
	if c.Site != nil {
		out.Stack = each(c.Site.Frames, func(f evidence.Frame) jsonFrame { return jsonFrame(f) })
	}
	return out
}

// escapeInvisible escapes what package json leaves as it is and a terminal would obey, such as C1
// controls and marks that reverse a line.
func escapeInvisible(text []byte) []byte {
	var out bytes.Buffer
	for _, r := range string(text) {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.Bytes()
}

func each[From, To any](items []From, convert func(From) To) []To {
	out := make([]To, len(items))
	for i, item := range items {
		out[i] = convert(item)
	}
	return out
}

func notNull[T any](items []T) []T { return append([]T{}, items...) }
