// Package usertext takes text in from users' files, and makes it safe to show.
package usertext

import (
	"io"
	"strconv"
	"strings"
	"unicode"

	encodings "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns r as UTF-8. A byte order mark selects the encoding and is dropped; without one the
// bytes pass unchanged, so binary data survives.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, encodings.BOMOverride(transform.Nop))
}

// Printable spells out control and formatting characters, so that a name can neither command a
// terminal nor break or reverse a line.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}
