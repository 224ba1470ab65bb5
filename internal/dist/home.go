// Package dist builds what users install, and finds it again: the command, the C libraries, their
// header and the Python wheel. It drives the go command and a C compiler, and needs nothing else.
//
// A home is a folder with the layout below. The wheel's package folder is one too.
package dist

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tutti/tutti/internal/settings"
)

// The files of a home.
const (
	CommandFile = "bin/tutti"
	HeaderFile  = "include/tutti.h"
	LibraryFile = "lib/libtutti.so"
	// DropInFile is in a subfolder, so that putting lib on a search path never shadows a real NCCL.
	DropInFile = "lib/tutti/libnccl.so.2"

	coreFile   = "lib/tutti/libtutti-core.so" // the Go code, which both libraries load at their first call
	engineFile = "lib/tutti/tutti-gpu-engine"
)

// FindDropIn returns the absolute path of Tutti's libnccl.so.2. It looks in TUTTI_HOME or, without
// that, in the home that holds this executable and then in the user's home for this version.
func FindDropIn() (string, error) {
	homes := []string{ownHome(), userHome(Version())}
	named := os.Getenv(settings.HomeVariable)
	if named != "" {
		homes = []string{named}
	}
	for _, home := range homes {
		if path := filepath.Join(home, DropInFile); home != "" && exists(path) {
			return filepath.Abs(path)
		}
	}
	if named != "" {
		return "", fmt.Errorf("%s is %q, which lacks %s; set it to a folder that `tutti build` wrote",
			settings.HomeVariable, named, DropInFile)
	}
	return "", errors.New("the drop-in NCCL is not installed; get it with `tutti build`, which needs Go and a C compiler")
}

// ownHome returns the folder above that of the executable's real path, or "" if that is unknown.
func ownHome() string {
	executable, err := os.Executable() // on Linux, with links resolved
	if err != nil {
		return ""
	}
	return filepath.Dir(filepath.Dir(executable))
}

// userHome returns where a command from `go install` keeps its libraries, or "" if the user has no
// such place. Each version has its own, so that an upgrade never meets an older library.
func userHome(version string) string {
	data := os.Getenv("XDG_DATA_HOME")
	if !filepath.IsAbs(data) {
		home, err := os.UserHomeDir()
		if err != nil {
			return ""
		}
		data = filepath.Join(home, ".local", "share")
	}
	return filepath.Join(data, "tutti", version)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
