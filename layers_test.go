package tutti_test

import (
	"go/build"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// layers lists the packages from the top down. A package takes in those beneath its folder.
var layers = [][]string{
	{"cmd", "examples"},
	{"internal/launch", "internal/bench", "internal/dist", "internal/capi", "internal/nccl", "internal/ranktest",
		"internal/doctor"},
	{"sim", "ep", "p2p", "helix", "internal/unwrap"},
	{"."},
	{"internal/core", "internal/lease"},
	{"internal/host", "internal/gpu", "internal/span"},
	{"internal/transport", "internal/bootstrap", "internal/regcache", "internal/recorder", "internal/roster", "internal/hotline",
		"internal/gossip", "internal/deadlock", "internal/window", "internal/launcher", "internal/tcpstore"},
	{"mesh", "internal/plan", "internal/call", "internal/dtype", "internal/simd", "internal/cuda", "internal/fault", "internal/settings",
		"internal/transcript", "internal/netnstest", "internal/debuglog", "internal/dump",
		"internal/pci", "internal/hostmem", "internal/usertext", "internal/perfetto", "internal/browsertest"},
}

func layerOf(t *testing.T, dir string) int {
	t.Helper()
	i := slices.IndexFunc(layers, func(layer []string) bool {
		return slices.ContainsFunc(layer, func(p string) bool { return dir == p || strings.HasPrefix(dir, p+"/") })
	})
	if i < 0 {
		t.Fatalf("package %s is in no layer", dir)
	}
	return i
}

func TestImportsPointDown(t *testing.T) {
	const module = "github.com/tutti/tutti"
	context := build.Default
	context.CgoEnabled = true // or files that import "C" would go unseen
	edges := 0
	err := filepath.WalkDir(".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if dir == "build" || dir == "dist" || entry.Name() == "testdata" || (dir != "." && strings.HasPrefix(dir, ".")) {
			return filepath.SkipDir
		}
		pkg, _ := context.ImportDir(dir, 0) // a folder without Go files has no imports
		for _, path := range pkg.Imports {
			if path == "C" && dir != "cmd/libtutti" {
				t.Errorf("%s needs cgo, which only cmd/libtutti may", dir)
			}
			if rest, ok := strings.CutPrefix(path, module); ok {
				if edges++; layerOf(t, filepath.Clean("."+rest)) < layerOf(t, dir) {
					t.Errorf("%s imports %s, which is above it", dir, path)
				}
			}
		}
		return nil
	})
	if err != nil || edges == 0 {
		t.Fatalf("found %d imports: %v", edges, err)
	}
}
