package doctor_test

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/tutti/tutti/internal/doctor/dumptest"
)

func TestLinksAndPipesInAFolder(t *testing.T) {
	files{"run/trace_0": dumptest.Pickle(dump(1)), "elsewhere/x": dumptest.Pickle(dump(2))}.enter(t)
	if err := errors.Join(os.Symlink(".", "run/loop"), os.Symlink("trace_0", "run/latest"), os.Symlink("../elsewhere/x", "run/trace_1"),
		os.Symlink("gone", "run/broken"), syscall.Mkfifo("run/dump.pipe", 0o600)); err != nil {
		t.Fatal(err)
	}
	c := read(t, nil, "run")
	if got := ranks(c); got != "0:1 1:2" || c.Dumps != 2 {
		t.Errorf("read %s from %d dumps", got, c.Dumps)
	}
	expectRemarks(t, c.Problems, map[string]string{"run/broken": "no such file"})
	expectRemarks(t, c.Skipped, map[string]string{"run/dump.pipe": "a pipe"})
}
