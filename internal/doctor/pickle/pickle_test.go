package pickle

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/doctor/tree"
)

func parse(data string) (*tree.Tree, error) {
	doc := &tree.Tree{}
	return doc, new(Parser).Parse(doc, []byte(data))
}

func show(doc *tree.Tree, v tree.Value) string {
	if n, ok := doc.Int(v); ok {
		return fmt.Sprint(n)
	}
	var items []string
	for _, item := range slices.Concat(doc.List(v), doc.Pairs(v)) {
		items = append(items, show(doc, item))
	}
	switch v.Kind() {
	case tree.String:
		return fmt.Sprintf("%q", doc.Bytes(v))
	case tree.List:
		return "[" + strings.Join(items, " ") + "]"
	case tree.Dict:
		return "{" + strings.Join(items, " ") + "}"
	}
	return "None"
}

var plain = map[string]string{
	"(K\xffM\x00\x01J\xff\xff\xff\xff\x88\x89Nt":                                       "[255 256 -1 1 0 None]",
	"(\x8a\x00\x8a\x01\x80\x8a\x05\x00\x00\x00\x80\x00t":                               "[0 -128 2147483648]",
	"\x8a\x08\x01\x00\xb4\x93\x76\xe2\xfa\x18":                                         "1800000000000000001",
	"\x8a\x09\x00\x00\x00\x00\x00\x00\x00\x00\x01":                                     "None",
	"G\x40\x08\x00\x00\x00\x00\x00\x00":                                                "3",
	"X\x01\x00\x00\x00a\x8c\x01b\x8d\x01\x00\x00\x00\x00\x00\x00\x00c\x87":             `["a" "b" "c"]`,
	"}\x8c\x01k)s(\x8c\x01lK\x01\x85u":                                                 `{"k" [] "l" [1]}`,
	"\x95\x09\x00\x00\x00\x00\x00\x00\x00]\x94K\x01a(K\x02K\x03eK\x04ah\x00\x86":       "[[1 2 3 4] [1 2 3 4]]",
	"]q\x01(]r\x02\x00\x00\x00K\x07aj\x02\x00\x00\x00K\x08ae(C\x01xB\x00\x00\x00\x00e": `[[7 8] [7 8] "x" ""]`,
}

func TestPlainData(t *testing.T) {
	for body, want := range plain {
		data := "\x80\x04" + body + "."
		if doc, err := parse(data); err != nil || show(doc, doc.Root) != want {
			t.Errorf("%q is %s, %v; want %s", body, show(doc, doc.Root), err, want)
		}
		for length := range len(data) {
			if _, err := parse(data[:length]); !errors.Is(err, tree.ErrCut) {
				t.Errorf("%q gives %v", data[:length], err)
			}
		}
	}
}

func TestOpcodesThatBuildObjectsAreRefusedByName(t *testing.T) {
	for opcode, name := range map[string]string{
		"c": "GLOBAL", "\x93": "STACK_GLOBAL", "R": "REDUCE", "b": "BUILD", "i": "INST", "o": "OBJ", "\x81": "NEWOBJ",
		"\x92": "NEWOBJ_EX", "\x82": "EXT1", "\x83": "EXT2", "\x84": "EXT4", "P": "PERSID", "Q": "BINPERSID",
	} {
		err := Check([]byte("\x80\x02}(\x8c\x07entries" + opcode + "builtins\ndict\n)Ru."))
		if want := "opcode " + name + " at byte 13 builds an object"; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if old := []byte("cbuiltins\ndict\n(tR."); !Recognize(old) || Check(old) == nil || Recognize([]byte("cuda\nerror\n")) {
		t.Error("protocol 0 is not told from text")
	}
}

// doubling returns a pickle of lists that each hold the one before so many times.
func doubling(levels, width int) string {
	data := "(]q\x00"
	for level := range levels {
		data += "(" + strings.Repeat(string([]byte{'h', byte(level)}), width) + string([]byte{'t', 'q', byte(level + 1)})
	}
	return data + "t."
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ body, want string }{
		{doubling(20, 10), "references expand it past the limit"},
		{"(X\x00\x00\x01\x00" + strings.Repeat("x", 1<<16) + "q\x00" + strings.Repeat("h\x00", 1<<14) + "t.", "references expand it past the limit"},
		{doubling(40, 1), "deeper than the limit of 32"},
		{"N" + strings.Repeat("\x85", 1<<16) + ".", "deeper than the limit of 32"},
		{strings.Repeat("](", 1<<16), "deeper than the limit of 32"},
		{"(" + strings.Repeat("N", 3<<20), "more than the limit of 2097152 items"},
		{"]q\x00h\x00a.", "contains itself"},
		{"}q\x00(\x8c\x01k](h\x00N", "contains itself"}, // and is cut
		{"X\xff\xff\xff\xffabc", "declares a string of 4294967295 bytes"},
		{"\x8d\xff\xff\xff\xff\xff\xff\xff\xffabc", "declares a string of"},
		{"Nr\xff\xff\xff\x7f.", "does not fit"},
		{"h\x05.", "never stored"},
		{"N(a.", "does not fit"},
		{"}(Nu.", "does not fit"},
		{"](Nu.", "does not fit"},
		{"Ne.", "does not fit"},
		{"N(\x85.", "does not fit"},
		{"NN.", "ends in the middle"},
		{"\x8f.", "opcode EMPTY_SET"},
		{"\xfe.", "0xfe is not an opcode"},
		{"N.\x80\x02N.", "more follows"},
	} {
		if _, err := parse("\x80\x02" + c.body); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.30q: got %v, want %q", c.body, err, c.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for body := range plain {
		f.Add("\x80\x04" + body + ".")
	}
	f.Add(doubling(3, 2))
	f.Fuzz(func(t *testing.T, data string) {
		if doc, err := parse(data); err == nil || errors.Is(err, tree.ErrCut) {
			// Whatever is accepted can be walked in full.
			if text := show(doc, doc.Root); len(text) > 8*(1000*len(data)+1<<20) {
				t.Fatalf("%d bytes expand to %d", len(data), len(text))
			}
		}
	})
}
