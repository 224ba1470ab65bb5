package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/dist"
)

// Values of Job.NCCL.
const (
	NCCLAuto  = "auto"  // preload Tutti's if ranks share a GPU, which NVIDIA's refuses
	NCCLTutti = "tutti" // always preload it
	NCCLKeep  = "keep"  // never
)

const preloadVariable = "LD_PRELOAD"

// chooseDropIn returns the path of the library to preload, if any. A missing library is only worth
// a warning unless it was asked for, since the program may have no use for NCCL.
func chooseDropIn(job Job) (path, warning string, err error) {
	switch job.NCCL {
	case "", NCCLKeep:
		return "", "", nil
	case NCCLTutti:
		path, err = dist.FindDropIn()
		return path, "", err
	case NCCLAuto:
		userHasChosen := strings.Contains(os.Getenv(preloadVariable), "libnccl.so")
		if job.GPUs == 0 || job.Ranks <= job.GPUs || userHasChosen {
			return "", "", nil
		}
		if path, err = dist.FindDropIn(); err != nil {
			warning = "ranks share a GPU, which NVIDIA's NCCL may refuse, but " + err.Error()
		}
		return path, warning, nil
	}
	return "", "", fmt.Errorf("--nccl is %q; give %s, %s or %s", job.NCCL, NCCLAuto, NCCLTutti, NCCLKeep)
}

// Preloadable reports whether LD_PRELOAD can hold path. It has separators and tokens, but no escapes.
func Preloadable(path string) bool { return !strings.ContainsAny(path, " :$") }

// preload puts a library ahead of those that ranks would preload anyway. A path that the variable
// cannot hold is named through a descriptor that stays open for as long as this process.
func (env environment) preload(path string) error {
	if !Preloadable(path) {
		folder, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("cannot preload %s: %w", path, err)
		}
		path = fmt.Sprintf("/proc/%d/fd/%d/%s", os.Getpid(), folder, filepath.Base(path))
	}
	env[preloadVariable] = strings.TrimSuffix(path+":"+env[preloadVariable], ":")
	return nil
}
