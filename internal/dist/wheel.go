package dist

import (
	"archive/zip"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/csv"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// A wheel is an archive being written. Equal contents give equal bytes: it records no clock or umask.
type wheel struct {
	zip    *zip.Writer
	record [][]string
	err    error // the first one, after which nothing is added
}

// writeWheel packs the Python package of a source and the files of a home into a wheel in that
// home, and returns its name. It holds no extension module, so one wheel serves every Python.
func writeWheel(sourceDir, home, moduleVersion, arch string) (name string, err error) {
	source := os.DirFS(sourceDir)
	p, err := readProject(source)
	if err != nil {
		return "", err
	}
	version := pythonVersion(moduleVersion)
	tag := "py3-none-linux_" + cmp.Or(map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[arch], arch)
	info := p.Name + "-" + version + ".dist-info/"

	var archive bytes.Buffer
	w := &wheel{zip: zip.NewWriter(&archive)}
	w.addTree(p.Name, os.DirFS(filepath.Join(sourceDir, "python", p.Name)), func(file string) bool { return path.Ext(file) == ".py" })
	w.add(p.Name+"/py.typed", nil, false)
	w.addTree(p.Name, os.DirFS(home), func(string) bool { return true })
	for _, file := range p.LicenseFiles {
		w.add(info+"licenses/"+file, w.read(source, file), false)
	}
	w.add(info+"METADATA", p.metadata(version, w.read(source, p.Readme)), false)
	w.add(info+"WHEEL", []byte("Wheel-Version: 1.0\nGenerator: tutti\nRoot-Is-Purelib: false\nTag: "+tag+"\n"), false)
	w.add(info+"entry_points.txt", p.entryPoints(), false)
	if err := w.finish(info + "RECORD"); err != nil {
		return "", fmt.Errorf("cannot pack the wheel: %w", err)
	}
	name = p.Name + "-" + version + "-" + tag + ".whl"
	return name, os.WriteFile(filepath.Join(home, name), archive.Bytes(), 0o666)
}

func (w *wheel) read(tree fs.FS, file string) []byte {
	data, err := fs.ReadFile(tree, file)
	w.err = cmp.Or(w.err, err)
	return data
}

// addTree adds the wanted files of a tree beneath a folder of the archive.
func (w *wheel) addTree(folder string, tree fs.FS, wanted func(file string) bool) {
	err := fs.WalkDir(tree, ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && wanted(file) {
			w.add(folder+"/"+file, w.read(tree, file), file == CommandFile || strings.HasPrefix(file, "lib/"))
		}
		return err
	})
	w.err = cmp.Or(w.err, err)
}

func (w *wheel) add(name string, data []byte, executable bool) {
	if w.err != nil {
		return
	}
	// The date is the earliest that the format holds in every time zone.
	header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Date(1980, 1, 2, 0, 0, 0, 0, time.UTC)}
	if header.SetMode(0o644); executable {
		header.SetMode(0o755)
	}
	file, err := w.zip.CreateHeader(header)
	if w.err = err; err == nil {
		_, w.err = file.Write(data)
	}
	digest := sha256.Sum256(data)
	w.record = append(w.record, []string{name, "sha256=" + base64.RawURLEncoding.EncodeToString(digest[:]), strconv.Itoa(len(data))})
}

// finish adds the list of files, under the given name, and ends the archive.
func (w *wheel) finish(record string) error {
	var text bytes.Buffer
	err := csv.NewWriter(&text).WriteAll(append(w.record, []string{record, "", ""}))
	w.add(record, text.Bytes(), false)
	return errors.Join(err, w.err, w.zip.Close())
}

// removeOtherVersions removes the wheels beside this one that differ from it only in their version.
// Every commit has a new version, and `pip install dist/*.whl` fails if it matches two.
func removeOtherVersions(wheel string) error {
	dir, name := filepath.Split(wheel)
	fields := strings.SplitN(name, "-", 3)
	others, err := fs.Glob(os.DirFS(dir), fields[0]+"-*-"+fields[2])
	for _, other := range others {
		if other != name {
			err = errors.Join(err, os.Remove(filepath.Join(dir, other)))
		}
	}
	return err
}
