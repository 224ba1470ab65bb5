package dist

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	modulePath = "github.com/tutti/tutti"
	// versionFile holds the module's version in a source archive. python/build_backend.py writes it.
	versionFile = "MODULE_VERSION"
)

// A source is a copy of the module to build.
type source struct {
	dir     string
	version string // empty for a checkout, whose version Go reads from git
	out     string // where to build unless told otherwise; empty if there is no such place
}

// findSource returns the checkout around the working directory, or else this command's own version.
func findSource(ctx context.Context) (source, error) {
	dir, err := os.Getwd()
	if err != nil {
		return source{}, err
	}
	for ; !holdsModule(dir); dir = filepath.Dir(dir) {
		if dir == filepath.Dir(dir) {
			return download(ctx, Version())
		}
	}
	version, _ := os.ReadFile(filepath.Join(dir, versionFile))
	return source{dir, strings.TrimSpace(string(version)), filepath.Join(dir, "dist")}, nil
}

func holdsModule(dir string) bool {
	text, _ := os.ReadFile(filepath.Join(dir, "go.mod"))
	for line := range strings.Lines(string(text)) {
		if slices.Equal(strings.Fields(line), []string{"module", modulePath}) {
			return true
		}
	}
	return false
}

// download returns a version from Go's module cache, where `go install` has usually left it.
func download(ctx context.Context, version string) (source, error) {
	const remedy = "run `tutti build` in a checkout of Tutti"
	if version == unknownVersion || strings.HasSuffix(version, "+dirty") {
		return source{}, errors.New("this command's version is " + version + ", which cannot be downloaded; " + remedy)
	}
	command := exec.CommandContext(ctx, "go", "mod", "download", "-json", modulePath+"@"+version)
	command.Dir = "/" // outside any module, whose go.sum it would edit
	output, err := command.Output()
	var module struct{ Dir, Error string }
	_ = json.Unmarshal(output, &module) // output that is not JSON leaves Dir empty
	if module.Dir == "" {
		if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
			err = errors.New(strings.TrimSpace(module.Error + "\n" + string(exit.Stderr)))
		}
		return source{}, fmt.Errorf("cannot download the source of %s: %w; %s", version, err, remedy)
	}
	return source{module.Dir, version, userHome(version)}, nil
}
