package joblog_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
)

// excerpts returns the cases of testdata/*.txtar by name. The files of a case share a folder, in
// which "want" has the verdict and the culprits, and then lines that the diagnosis must contain.
func excerpts(t testing.TB) map[string]map[string]string {
	t.Helper()
	cases := map[string]map[string]string{}
	paths, _ := filepath.Glob("testdata/*.txtar") // fails only for a bad pattern
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range archive.Files {
			name, rest, _ := strings.Cut(file.Name, "/")
			if cases[name] == nil {
				cases[name] = map[string]string{}
			}
			cases[name][rest] = string(file.Data)
		}
	}
	if len(cases) == 0 {
		t.Fatal("testdata has no cases")
	}
	return cases
}

func TestExcerpts(t *testing.T) {
	for name, files := range excerpts(t) {
		t.Run(name, func(t *testing.T) {
			want := strings.Split(strings.TrimSpace(files["want"]), "\n")
			delete(files, "want")
			d, culprits := examine(t, files)
			if got := fmt.Sprint(d.Verdict, " ", culprits); got != want[0] {
				t.Errorf("got %s, want %s: %s", got, want[0], said(d))
			}
			for _, words := range want[1:] {
				if !strings.Contains(fmt.Sprint(said(d), d.Culprits), words) {
					t.Errorf("want %q in: %s %v", words, said(d), d.Culprits)
				}
			}
		})
	}
}
