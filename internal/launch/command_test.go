package launch

import (
	"strings"
	"testing"
)

func TestNestedLauncher(t *testing.T) {
	for command, want := range map[string]string{
		"torchrun --nproc-per-node 2 train.py":          "torchrun",
		"/env/bin/python3.11 /env/bin/torchrun t.py":    "torchrun",
		"python -u -m torch.distributed.run train.py":   "torch.distributed.run",
		"accelerate launch train.py":                    "accelerate launch",
		"/opt/bin/tutti run -n 2 true":                  "tutti run",
		"mpirun":                                        "mpirun",
		"tutti bench all_reduce":                        "",
		"accelerate env":                                "",
		"python train.py --launcher torchrun":           "",
		"python train.py -m torch.distributed.launch x": "",
		"python -V": "",
	} {
		if got := nestedLauncher(strings.Fields(command)); got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}
