package tree_test

import (
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tutti/tutti/internal/doctor/tree"
)

func parse(text string) (*tree.Tree, error) {
	doc := &tree.Tree{}
	return doc, new(tree.JSON).Parse(doc, []byte(text))
}

func TestJSONKeepsNumbersAndStringsExact(t *testing.T) {
	doc, err := parse(` {"a\u0062": "x\n\ud83d\ude00", "n": [1800000000000000001, -9223372036854775808, -1, 1.8e18, 2.0, true, 0.5, 1e999, null]}` + "\r\n\x1a")
	if err != nil || string(doc.Bytes(doc.Get(doc.Root, "ab"))) != "x\n😀" {
		t.Fatalf("the string is %q: %v", doc.Bytes(doc.Get(doc.Root, "ab")), err)
	}
	whole := []int64{1800000000000000001, -1 << 63, -1, 1.8e18, 2, 1}
	numbers := doc.List(doc.Get(doc.Root, "n"))
	if len(numbers) != len(whole)+3 {
		t.Fatalf("there are %d numbers", len(numbers))
	}
	for i, v := range numbers {
		if n, ok := doc.Int(v); ok != (i < len(whole)) || ok && n != whole[i] {
			t.Errorf("number %d is %d, %v", i, n, ok)
		}
	}
}

func TestEveryPrefixOfJSONIsCut(t *testing.T) {
	const text = `{"a": [{"b": true, "c": null}, {"b": false, "d": -1.5e+3, "e": "x\u00e9\\"}], "f": 12}`
	for length := range len(text) {
		doc, err := parse(text[:length])
		if !errors.Is(err, tree.ErrCut) {
			t.Errorf("%s: %v", text[:length], err)
		}
		closed := 0
		for _, item := range doc.List(doc.Get(doc.Root, "a")) {
			if !doc.Open(item) {
				closed++
			}
		}
		if want := strings.Count(text[:length], "}"); closed != want {
			t.Errorf("%s has %d whole items, want %d", text[:length], closed, want)
		}
	}
}

func TestJSONRefusals(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("[", 1<<20):     "deeper than the limit of 32 levels",
		strings.Repeat(`{"a":`, 1<<10): "deeper than the limit of 32 levels",
		`{"a": 1} {"a": 2}`:            "more follows the end",
		`{"a": 1}]`:                    "more follows the end",
		"{\"a\": 1,\n\n 'b': 2}":       "not valid JSON at line 3, column 2",
		`{"a": nope}`:                  "not valid JSON at line 1, column 8",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30s: got %v, want %q", text, err, want)
		}
	}
}

// plain converts a value as package json would.
func plain(doc *tree.Tree, v tree.Value) any {
	switch v.Kind() {
	case tree.String:
		return string(doc.Bytes(v))
	case tree.Int, tree.Float:
		if n, ok := doc.Int(v); ok {
			return float64(n)
		}
	case tree.List:
		items := []any{}
		for _, item := range doc.List(v) {
			items = append(items, plain(doc, item))
		}
		return items
	case tree.Dict:
		fields := map[string]any{}
		for pair := range slices.Chunk(doc.Pairs(v), 2) {
			fields[string(doc.Bytes(pair[0]))] = plain(doc, pair[1])
		}
		return fields
	}
	return nil
}

// alike allows for what a tree does not tell: booleans from 0 and 1, and one fraction from another.
func alike(got, want any) bool {
	switch want := want.(type) {
	case bool:
		return got == map[bool]float64{true: 1}[want]
	case float64:
		return got == want || got == nil && (want != math.Trunc(want) || math.Abs(want) >= 1<<63)
	case []any:
		items, ok := got.([]any)
		return ok && slices.EqualFunc(items, want, alike)
	case map[string]any:
		fields, ok := got.(map[string]any)
		return ok && maps.EqualFunc(fields, want, alike)
	}
	return got == want
}

func FuzzJSONAgreesWithTheStandardParser(f *testing.F) {
	f.Add(`{"a": [1, -2.5e3, "x\u00e9\"", true, null, {"b": []}]}`)
	f.Add(`[{"a":1,"b":[2],"c":{"d":3}},{"a":1,"b":[2]},{"a":12,"b":[2],"c":{"d":3},"e":0},{"b":[2],"a":1}]`)
	f.Add(`[{` + strings.Repeat(`"k":1,"l":[2],`, 40) + `"m":01}]`)
	f.Fuzz(func(t *testing.T, text string) {
		doc, err := parse(text)
		if trimmed := strings.TrimSpace(strings.TrimRight(text, "\x00\x1a")); err == nil && !json.Valid([]byte(trimmed)) {
			t.Fatal("it is accepted")
		}
		var want any
		if json.Unmarshal([]byte(text), &want) != nil || !utf8.ValidString(text) || strings.Count(text, "[")+strings.Count(text, "{") > tree.MaxDepth {
			return
		}
		if got := plain(doc, doc.Root); err != nil || !alike(got, want) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}
