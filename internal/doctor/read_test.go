package doctor_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/tutti/tutti/internal/doctor"
	"github.com/tutti/tutti/internal/doctor/dumptest"
	"github.com/tutti/tutti/internal/doctor/report"
)

const oomLog = "[rank2]: Traceback (most recent call last):\n[rank2]:   File \"train.py\", line 9, in <module>\n" +
	"[rank2]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"

type files map[string][]byte

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// enter writes the files in a new folder, and makes that the working one.
func (f files) enter(t *testing.T) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, data := range f {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o777), os.WriteFile(name, data, 0o666)); err != nil {
			t.Fatal(err)
		}
	}
}

func (f files) tar() []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		_ = archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(f[name]))})
		must(archive.Write(f[name]))
	}
	_ = archive.Close()
	return out.Bytes()
}

func zipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(w.Write(data))
	_ = w.Close()
	return out.Bytes()
}

func dump(calls int) dumptest.Dict { return dumptest.Dump(4, dumptest.AllReduces(calls)...) }

// ranks lists each rank as its number and its calls, with a ! if it is cut.
func ranks(c *report.Case) string {
	var words []string
	for _, rank := range c.Job.Ranks {
		words = append(words, fmt.Sprintf("%d:%d%s", rank.Number, len(rank.Calls), map[bool]string{true: "!"}[rank.Cut]))
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func expectRemarks(t *testing.T, remarks []report.Remark, want map[string]string) {
	t.Helper()
	for _, remark := range remarks {
		if part, ok := want[filepath.ToSlash(remark.File)]; !ok || !strings.Contains(remark.Cause, part) {
			t.Errorf("%s: %s; want %q", remark.File, remark.Cause, part)
		}
	}
	if len(remarks) != len(want) {
		t.Errorf("got %v, want %v", remarks, want)
	}
}

func read(t *testing.T, stdin []byte, paths ...string) *report.Case {
	t.Helper()
	c, err := doctor.Read(paths, doctor.Options{Stdin: bytes.NewReader(stdin)})
	if err != nil {
		t.Fatalf("%v: %v, %v", err, c.Problems, c.Skipped)
	}
	return c
}

func TestFilesAreKnownByContent(t *testing.T) {
	noise := must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 1<<17)))
	files{
		"a/0.log":       dumptest.Pickle(dump(1)),
		"a/b/rank1.txt": append(zipped(dumptest.JSON(dump(2))), make([]byte, 512)...),
		"c_2.gz":        must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().Bytes(dumptest.JSON(dump(3)))),
		"d_3.pkl":       append([]byte("\ufeff\r\n"), dumptest.JSON(dump(4))...),
		"noise":         noise,
		"model.pt":      []byte("PK\x03\x04"),
		"old.pt":        []byte("\x80\x02}cbuiltins\ndict\n)R."),
		"vocabulary":    dumptest.Pickle(dumptest.Dict{"entries", []any{"a"}}),
		"config.json":   []byte(`{"version": "2.10", "entries": []}`),
		"train.py":      []byte("#!/usr/bin/python\nimport torch\nSAMPLE = '''\n" + oomLog),
		"shard":         files{"trace_9": dumptest.Pickle(dump(1))}.tar(),
		"blank":         nil,
	}.enter(t)
	c := read(t, nil, ".")
	if got := ranks(c); got != "0:1 1:2 2:3 3:4" || c.Dumps != 4 || c.Job.Size != 4 || len(c.Problems) > 0 {
		t.Errorf("read %s from %d dumps, with %v", got, c.Dumps, c.Problems)
	}
	expectRemarks(t, c.Skipped, map[string]string{"noise": "binary", "model.pt": "checkpoint", "old.pt": "GLOBAL", "vocabulary": "no flight-recorder dump",
		"config.json": "no line of NCCL", "train.py": "source code", "shard": "tar archive", "blank": "empty"})
}

func TestSavedFormsOfALogGiveTheSameClues(t *testing.T) {
	crlf := []byte(strings.ReplaceAll(oomLog, "\n", "\r\n"))
	files{}.enter(t)
	want := read(t, []byte(oomLog), "-").Job.Clues[0].Summary
	for name, data := range map[string][]byte{
		"BOM and CRLF":     append([]byte("\ufeff"), crlf...),
		"UTF-16":           must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(crlf)),
		"gzip in parts":    append(zipped(crlf[:20]), zipped(crlf[20:])...),
		"gzip, cut":        bytes.Clone(zipped(crlf)[:len(zipped(crlf))-4]),
		"rotated":          append(make([]byte, 5000), "\n"+oomLog...),
		"after its script": files{"log": []byte("#!/bin/bash\nsrun python train.py\n" + oomLog)}.tar(),
	} {
		if clues := read(t, data, "-").Job.Clues; len(clues) == 0 || clues[0].Summary != want {
			t.Errorf("%s: %+v", name, clues)
		}
	}
}

func TestDamagedDumpsAreReportedAndTheRestIsRead(t *testing.T) {
	whole := dumptest.Pickle(dump(500).With("pg_config", dumptest.Dict{}))
	files{
		"trace_0": whole, "trace_1": whole[:len(whole)-20], "trace_2": nil, "trace_3": []byte("No space left on device\n"),
		"trace_4":    []byte(`{"pg_config": <html>`),
		"trace_5.gz": zipped(whole)[:5], "trace_6": zipped(zipped(zipped(zipped(whole)))),
		"trace_7": []byte("\x80\x02}(\x8c\x09pg_configcbuiltins\ndict\n)Ru."), "trace_8.log": nil,
	}.enter(t)
	c := read(t, nil, ".")
	if got := ranks(c); got != "0:500 1:499! 2:0! 3:0! 4:0! 5:0! 6:0! 7:0!" {
		t.Errorf("read %s", got)
	}
	expectRemarks(t, c.Problems, map[string]string{"trace_1": "cut short", "trace_2": "empty", "trace_3": "named like the dumps", "trace_4": "not valid JSON",
		"trace_5.gz": "cut short", "trace_6": "limit of 3 layers", "trace_7": "GLOBAL"})
}

func TestGzipBombsAreRefused(t *testing.T) {
	if testing.Short() {
		t.Skip("unpacks 128 MiB")
	}
	bomb := func(mebibytes int) []byte {
		return append(zipped([]byte(`{"pg_config":`)), bytes.Repeat(zipped(make([]byte, 1<<20)), mebibytes)...)
	}
	files{"trace_0": dumptest.JSON(dump(1)), "trace_1": bomb(4096), "parts": zipped(files{"a": bomb(40), "b": bomb(40)}.tar())}.enter(t)
	expectRemarks(t, read(t, nil, ".", "parts").Problems,
		map[string]string{"trace_1": "limit of 500 times its size", "parts/a": "cut short", "parts/b": "limit of 500 times its size"})
}

func TestAnArchiveReadsLikeAFolder(t *testing.T) {
	files{}.enter(t)
	c := read(t, zipped(files{"./run/trace_0": dumptest.Pickle(dump(1)), "run/trace_1.gz": zipped(dumptest.Pickle(dump(2)))}.tar()), "-", "-")
	if got := ranks(c); got != "0:1 1:2" || c.Job.Ranks[0].File != "stdin/run/trace_0" {
		t.Errorf("read %s, the first from %s", got, c.Job.Ranks[0].File)
	}
}

func TestRepeatedDumpsOfAProcess(t *testing.T) {
	bare := dumptest.Entry(0, "nccl:all_reduce").With("frames", nil)
	files{
		"early/trace_0": dumptest.Pickle(dump(2)), "late/trace_0": dumptest.Pickle(dump(5)), "latest/trace_0": nil,
		"trace_1.json": dumptest.JSON(dumptest.Dump(4, bare)), "trace_1.pkl": dumptest.Pickle(dump(1)),
		"gloo_1": dumptest.Pickle(dumptest.Dump(4, dumptest.Entry(0, "gloo:barrier"), dumptest.Entry(1, "gloo:barrier"))),
	}.enter(t)
	c := read(t, nil, ".", "late", "./late/../late/trace_0")
	if got := ranks(c); got != "0:5 1:1 1:2" || c.Dumps != 5 || c.Job.Ranks[2].File != "trace_1.pkl" {
		t.Errorf("read %s from %d dumps, the last from %s", got, c.Dumps, c.Job.Ranks[2].File)
	}
}

func TestADumpWithNoRankInItsName(t *testing.T) {
	data := dumptest.Pickle(dump(1))
	files{"trace_0": data, "trace_1": data, "trace_3": data, "trace_4": data}.enter(t)
	c := read(t, dumptest.Pickle(dump(2)), ".", "-")
	if got := ranks(c); got != "0:1 1:1 2:2 3:1" || !strings.Contains(c.Notes[0], "taken for rank 2") {
		t.Errorf("read %s, with %q", got, c.Notes)
	}
	expectRemarks(t, c.Problems, map[string]string{"trace_4": "says rank 4, but the job has 4 ranks"})
	expectRemarks(t, read(t, data, "trace_0", "-").Problems, map[string]string{"stdin": "its rank cannot be told"})
}

func TestGlooListsAGroupThatNeedNotBeTheJob(t *testing.T) {
	data := dumptest.Pickle(dumptest.Dump(0, dumptest.Entry(0, "gloo:barrier")).With("pg_config", dumptest.Dict{"", dumptest.Dict{"ranks", "[0, 1]"}}))
	files{"trace_0": data, "trace_2": data}.enter(t)
	if c := read(t, nil, "."); ranks(c) != "0:1 2:1" || c.Job.Size != 0 || read(t, nil, "trace_0").Job.Size != 2 {
		t.Errorf("read %s of %d ranks", ranks(c), c.Job.Size)
	}
}

func TestErrors(t *testing.T) {
	files{
		"runs/a/trace_0": dumptest.Pickle(dump(1)), "other/notes": []byte("hello\n"), "cut/trace_0": dumptest.Pickle(dump(1))[:100],
		"runs/b/trace_0": dumptest.Pickle(dumptest.Dump(4, dumptest.Entry(0, "nccl:all_reduce").With("time_created_ns", 5))),
	}.enter(t)
	for path, want := range map[string]string{"runs": "are different dumps of rank 0", "other": "", "cut": "", "absent": "absent: "} {
		if _, err := doctor.Read([]string{path}, doctor.Options{}); err == nil || !strings.Contains(err.Error(), cmp.Or(want, doctor.ErrNothing.Error())) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func FuzzExamine(f *testing.F) {
	two := files{"trace_0": dumptest.Pickle(dump(2)), "trace_1": dumptest.JSON(dump(1)), "log": []byte(oomLog)}
	f.Add(two["trace_0"], two["trace_1"])
	f.Add(zipped(two.tar()), two["log"])
	f.Fuzz(func(t *testing.T, a, b []byte) {
		c, err := doctor.Examine([]string{"-"}, doctor.Options{Stdin: bytes.NewReader(files{"trace_0": a, "trace_1": b}.tar())})
		if err == nil {
			if err := errors.Join(c.WriteText(io.Discard), c.WriteJSON(io.Discard), c.WriteHTML(io.Discard), c.WriteTrace(io.Discard)); err != nil {
				t.Fatal(err)
			}
		}
	})
}
