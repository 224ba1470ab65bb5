package doctor

import (
	"fmt"
	"strings"
	"testing"
)

func TestRanksFromNames(t *testing.T) {
	for names, want := range map[string]string{
		"trace_3": "[3]",
		"out/trace_0 out/trace_12.json out/trace_007": "[0 12 7]",
		"/tmp/x9/comm_lib_trace_rank_12.gz":           "[12]",
		"dump_2026_rank_3.pkl":                        "[3]",
		"rank_3_of_8.json.gz":                         "[3]",
		"Rank-5_localrank_1_tp_rank_0":                "[5]",
		"fr.2 fr.3":                                   "[2 3]",
		"llama70b_3":                                  "[3]",
		"3_llama70b 4_llama70b":                       "[3 4]",
		"trace_1_1798178775 trace_0_1798178776":       "[1 0]",
		"trace_1_pid4242 trace_0_pid4243":             "[1 0]",
		"node0_0 node0_1 node1_2 node1_3":             "[0 1 2 3]",
		"rank3/trace rank4/trace":                     "[3 4]",
		"rank3/dump_2026 rank4/dump_2026":             "[3 4]",
		"rank0/trace_4 rank0/trace_5":                 "[4 5]",
		"node_rank1/trace_9":                          "[9]",
		"run/3/trace run/10/trace":                    "[3 10]",
		"run1/trace_0 run2/trace_0":                   "[0 0]",
		"run7/trace":                                  "[-1]",
		"local_rank_0 local_rank_1":                   "[0 1]",
		"trace_1798178775":                            "[-1]",
		"stdin":                                       "[-1]",
		"/dev/fd/62 /dev/fd/63":                       "[-1 -1]",
		"2026-12-25/12/trace_1798178775":              "[-1]",
	} {
		var family []name
		for _, file := range strings.Fields(names) {
			if family = append(family, parseName(file)); family[len(family)-1].family() != family[0].family() {
				t.Fatalf("%s are not of one family", names)
			}
		}
		if got := fmt.Sprint(ranksOf(family)); got != want {
			t.Errorf("%s are ranks %s, want %s", names, got, want)
		}
	}
}
