package launch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/dist"
)

// fakeHome makes a home whose drop-in is a line of text, which the loader complains of and passes over.
func fakeHome(t *testing.T, name string) (home, dropIn string) {
	t.Helper()
	home = filepath.Join(t.TempDir(), name)
	dropIn = filepath.Join(home, dist.DropInFile)
	must(t, os.MkdirAll(filepath.Dir(dropIn), 0o700))
	must(t, os.WriteFile(dropIn, []byte("ours\n"), 0o600))
	return home, dropIn
}

func TestWhenTheDropInIsPreloaded(t *testing.T) {
	home, ours := fakeHome(t, "home")
	for name, c := range map[string]struct {
		mode            string
		gpus            int
		inherited, want string
	}{
		"no GPU":             {NCCLAuto, 0, "", ""},
		"a GPU each":         {NCCLAuto, 3, "", ""},
		"shared":             {NCCLAuto, 2, "", ours},
		"kept":               {NCCLKeep, 1, "", ""},
		"asked for":          {NCCLTutti, 0, "", ours},
		"with another":       {NCCLAuto, 1, "libm.so.6", ours + ":libm.so.6"},
		"the user's own":     {NCCLAuto, 1, "/none/libnccl.so.2", "/none/libnccl.so.2"},
		"ahead of their own": {NCCLTutti, 1, "/none/libnccl.so.2", ours + ":/none/libnccl.so.2"},
	} {
		t.Run(name, func(t *testing.T) {
			job := shell(3, `echo "<$LD_PRELOAD>"`)
			job.NCCL, job.GPUs = c.mode, c.gpus
			stdout := start(t, job, "TUTTI_HOME="+home, "LD_PRELOAD="+c.inherited).finish(StatusOK)
			if strings.Count(stdout, "<"+c.want+">") != 3 {
				t.Errorf("the ranks have %q, want %q", stdout, c.want)
			}
		})
	}
}

func TestEightRanksOnOneGPU(t *testing.T) {
	home, _ := fakeHome(t, "with a space: and a colon")
	job := shell(8, `echo "device $LOCAL_RANK of $CUDA_VISIBLE_DEVICES, $(cat $LD_PRELOAD)"`)
	job.NCCL, job.GPUs = NCCLAuto, 1
	stdout := start(t, job, "TUTTI_HOME="+home, "LD_PRELOAD=", "CUDA_VISIBLE_DEVICES=5").finish(StatusOK)
	if strings.Count(stdout, "device 0 of 5, ours\n") != 8 {
		t.Errorf("stdout is %q", stdout)
	}
}

func TestAMissingDropInCostsOneLine(t *testing.T) {
	job := shell(2, `true`)
	job.NCCL, job.GPUs = NCCLAuto, 1
	l := start(t, job, "TUTTI_HOME=", "LD_PRELOAD=", "XDG_DATA_HOME="+t.TempDir())
	l.finish(StatusOK, "warning: ranks share a GPU", "`tutti build`")
	if lines := strings.Count(l.stderr.String(), "\n"); lines != 1 {
		t.Errorf("stderr has %d lines", lines)
	}
}
