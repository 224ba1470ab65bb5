package joblog_test

import (
	"encoding/binary"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

var rounds = flag.Int("rounds", 1, "how often to play each scenario under each launcher")

// A mishap is something that happens to logs on their way, and must not change the verdict.
type mishap struct {
	name  string
	apply func(text string) string
}

func eachLine(change func(line string) string) func(string) string {
	return func(text string) string {
		var out strings.Builder
		for line := range strings.Lines(text) {
			out.WriteString(change(strings.TrimSuffix(line, "\n")) + "\n")
		}
		return out.String()
	}
}

var mishaps = []mishap{
	{"none", func(text string) string { return text }},
	{"CRLF and BOM", func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }},
	{"CR", func(text string) string { return strings.ReplaceAll(text, "\n", "\r") }},
	{"UTF-16", func(text string) string {
		out, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
		return string(out)
	}},
	{"padding", eachLine(func(line string) string { return fmt.Sprintf("%-400s", line) })},
	{"colour", strings.NewReplacer("WARN", "\x1b[31mWARN\x1b[0m", "Error", "\x1b[1mError\x1b[m").Replace},
	{"Markdown", strings.NewReplacer("NCCL WARN", "NCCL **WARN**", "Watchdog", "**Watchdog**").Replace},
	{"typography", strings.NewReplacer(" - ", "\u00a0– ", "   ", " \u00a0 ", `File "`, "File “", `", line`, "”, line", " '", " ‘", "'\n", "’\n").Replace},
	{"progress bars", eachLine(func(line string) string {
		if strings.Contains(line, " NCCL ") || strings.Contains(line, "[rank") {
			return " 10%|█  | 1/10\r 20%|██ | 2/10 [00:01<00:04, 2.0it/s]" + line
		}
		return line
	})},
	{"glue", strings.NewReplacer("stream 0x55\n", "stream 0x55", "COMPLETE\nnode", "COMPLETEnode", "timing out.\n", "timing out.").Replace},
	{"wrapping", eachLine(func(line string) string {
		var rows []string
		for row := range slices.Chunk([]rune(line), 97) {
			rows = append(rows, string(row))
		}
		return strings.Join(rows, "\n")
	})},
}

func TestEveryScenarioUnderEveryLauncher(t *testing.T) {
	for i, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			for n := range *rounds * len(wrappers) {
				if testing.Short() && n%4 != i%4 {
					continue
				}
				random := rand.New(rand.NewPCG(uint64(i), uint64(n)))
				w, m := wrappers[n%len(wrappers)], mishaps[random.IntN(len(mishaps))]
				j := &job{bad: random.IntN(size)}
				j.peer = (j.bad/perHost+1)%2*perHost + random.IntN(perHost)
				s.play(j)
				files := map[string]string{"job.log": m.apply(j.text(w, random))}
				maps.Copy(files, j.files)
				var want []int
				if s.blamed {
					want = []int{j.bad}
				}
				d, culprits := examine(t, files)
				if d.Verdict != s.verdict || !slices.Equal(culprits, want) || !strings.Contains(said(d), s.says) {
					t.Errorf("seed %d, launcher %s, mishap %s: got %s %v, want %s %v and %q in: %s",
						n, w.name, m.name, d.Verdict, culprits, s.verdict, want, s.says, said(d))
				}
			}
		})
	}
}

func said(d evidence.Diagnosis) string {
	return strings.Join(append([]string{d.Detail, d.Remedy}, d.Notes...), " ")
}
