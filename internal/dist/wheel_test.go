package dist

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

// pack returns the wheel of this checkout's Python, around stand-ins for what is compiled.
func pack(t *testing.T, mode fs.FileMode) (name string, data []byte) {
	t.Helper()
	home := t.TempDir()
	must(t, os.CopyFS(home, fstest.MapFS{CommandFile: {Mode: mode}, engineFile: {Mode: mode}, HeaderFile: {Mode: mode}}))
	name, err := writeWheel("../..", home, "v1.2.3", "arm64")
	must(t, err)
	data, err = os.ReadFile(filepath.Join(home, name))
	must(t, err)
	return name, data
}

func TestWheel(t *testing.T) {
	name, data := pack(t, 0o600)
	if name != "tutti-1.2.3-py3-none-linux_aarch64.whl" {
		t.Errorf("the name is %s", name)
	}
	if _, again := pack(t, 0o777); !bytes.Equal(data, again) {
		t.Error("equal contents gave another wheel")
	}
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	must(t, err)
	read := func(file string) string {
		text, err := fs.ReadFile(archive, file)
		must(t, err)
		return string(text)
	}
	const info = "tutti-1.2.3.dist-info/"
	record := ""
	for _, file := range archive.File {
		if wanted := file.Name == "tutti/"+CommandFile || file.Name == "tutti/"+engineFile; wanted != (file.Mode()&0o100 != 0) {
			t.Errorf("%s has mode %v", file.Name, file.Mode())
		}
		if file.Name != info+"RECORD" {
			digest := sha256.Sum256([]byte(read(file.Name)))
			record += fmt.Sprintf("%s,sha256=%s,%d\n", file.Name, base64.RawURLEncoding.EncodeToString(digest[:]), file.UncompressedSize64)
		}
	}
	for file, want := range map[string]string{
		info + "RECORD":           record + info + "RECORD,,\n",
		info + "METADATA":         "\nVersion: 1.2.3\n",
		info + "entry_points.txt": "[torch.backends]\ntutti = ",
		info + "licenses/LICENSE": "Apache License",
		"tutti/__main__.py":       "def main",
		"tutti/py.typed":          "",
	} {
		if got := read(file); !strings.Contains(got, want) {
			t.Errorf("%s lacks %q:\n%s", file, want, got)
		}
	}
}

func TestAKeyThatTheWheelWouldLackIsRefused(t *testing.T) {
	_, err := readProject(fstest.MapFS{"pyproject.toml": {Data: []byte("[project]\ndependencies = ['numpy']\n")}})
	if err == nil || !strings.Contains(err.Error(), "dependencies") {
		t.Errorf("got %v", err)
	}
}
