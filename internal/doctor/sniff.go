package doctor

import (
	"bytes"
	"regexp"
	"slices"
)

// headBytes is how much of a file decides what it is.
const headBytes = 64 << 10

func isGzip(head []byte) bool { return bytes.HasPrefix(head, []byte("\x1f\x8b")) }

func isTar(head []byte) bool {
	const magicAt = 257
	return len(head) >= 512 && (bytes.HasPrefix(head[magicAt:], []byte("ustar\x00")) || bytes.HasPrefix(head[magicAt:], []byte("ustar  \x00")))
}

// packings are the formats that the user must unpack.
var packings = []struct{ magic, what string }{
	{"PK\x03\x04", "a zip archive or a PyTorch checkpoint"},
	{"\x28\xb5\x2f\xfd", "compressed by zstd"},
	{"\xfd7zXZ\x00", "compressed by xz"},
	{"BZh91AY", "compressed by bzip2"},
	{"7z\xbc\xaf\x27\x1c", "a 7-Zip archive"},
}

// packing names the archive or compression that head begins, or is empty.
func packing(head []byte) string {
	for _, p := range packings {
		if bytes.HasPrefix(head, []byte(p.magic)) {
			return p.what
		}
	}
	return ""
}

// isBinary allows for the control characters that logs do have: colours, progress bars, and runs of
// zeros where a file was rotated or a machine crashed.
func isBinary(head []byte) bool {
	odd, zeros := 0, 0
	for i, b := range head {
		switch {
		case b == 0:
			if zeros++; i > 0 && head[i-1] != 0 {
				odd++
			}
		case b < '\a' || b > '\r' && b < ' ' && b != '\x1b':
			odd++
		}
	}
	return odd > 2+(len(head)-zeros)/50 || !bytes.ContainsAny(head, " \n") && zeros > 0
}

var (
	sourceStarts = [][]byte{[]byte("#!"), []byte("import "), []byte("from "), []byte("def "), []byte("class "), []byte("#include"),
		[]byte("#pragma"), []byte("package "), []byte("<!DOCTYPE"), []byte(`"""`)}
	sourceLine = regexp.MustCompile(`^(#!\s?/|import [\w.("]|from [\w.]+ import |def \w+\(|class \w+[(:]|#include\s*["<]|#pragma |package \w+\s*$|<!DOCTYPE |""")`)
	logLine    = regexp.MustCompile(`\d\d:\d\d:\d\d|:\d+:\d+ \[\d+\] NCCL |\[rank\d+\]:|(?m:^Traceback )`)
)

// isSource reports whether head is a program or a page, whose strings could pass for errors. Text
// that opens with code is, and so is text with code further on and nothing of a log. That spares a
// log which begins by echoing its shell script.
func isSource(head []byte) bool {
	opening, code := true, false
	for line := range bytes.Lines(head) {
		isCode := slices.ContainsFunc(sourceStarts, func(start []byte) bool { return bytes.HasPrefix(line, start) }) && sourceLine.Match(line)
		if opening && isCode && !bytes.HasPrefix(line, []byte("#!")) {
			return true
		}
		if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' && !bytes.HasPrefix(line, []byte("//")) {
			opening = false
		}
		if code = code || isCode; code && !opening {
			break
		}
	}
	return code && !logLine.Match(head)
}
