package hostmem

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestTheTightestBoundCounts(t *testing.T) {
	const v2, v1, meminfo = "sys/fs/cgroup/", "sys/fs/cgroup/memory/", "MemFree: 1 kB\nMemAvailable:   25 kB\n"
	for name, test := range map[string]struct {
		files map[string]string
		want  int
	}{
		"nothing to read": {nil, math.MaxInt},
		"no limit":        {map[string]string{"proc/meminfo": meminfo, v2 + "memory.max": "max\n"}, 25 << 10},
		"a container": {map[string]string{
			"proc/meminfo": meminfo, "proc/self/cgroup": "0::/\n",
			v2 + "memory.max": "1000\n", v2 + "memory.stat": "active_anon 7\nanon 100\nfile 500\nshmem 20\n",
		}, 880},
		"a step of a Slurm job": {map[string]string{
			"proc/self/cgroup": "0::/slurm/job_7/step_0\n", v2 + "slurm/job_7/step_0/memory.max": "max\n",
			v2 + "slurm/job_7/memory.max": "500\n", v2 + "slurm/job_7/memory.stat": "anon 100\n", v2 + "slurm/job_8/memory.max": "1\n",
		}, 400},
		"the first version": {map[string]string{
			"proc/self/cgroup":                 "5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/\n",
			v1 + "memory.limit_in_bytes":       "9223372036854771712\n",
			v1 + "job/memory.limit_in_bytes":   "500\n",
			v1 + "job/memory.stat":             "rss 1\ntotal_rss 50\n",
			v1 + "other/memory.limit_in_bytes": "1\n",
		}, 450},
		"a container that sees the host's path": {map[string]string{"proc/self/cgroup": "4:memory:/docker/ab\n", v1 + "memory.limit_in_bytes": "70\n"}, 70},
		"past the limit":                        {map[string]string{v2 + "memory.max": "10\n", v2 + "memory.stat": "anon 11\n"}, 0},
	} {
		root := fstest.MapFS{}
		for file, text := range test.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := roomIn(root); got != test.want {
			t.Errorf("%s: there is room for %d, want %d", name, got, test.want)
		}
	}
}
