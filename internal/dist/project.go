package dist

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

// A project is the table of that name in pyproject.toml, the one statement of the wheel's metadata.
type project struct {
	Name           string
	Description    string
	Dynamic        []string
	Readme         string
	License        string
	LicenseFiles   []string `toml:"license-files"`
	RequiresPython string   `toml:"requires-python"`
	Classifiers    []string
	Extras         map[string][]string `toml:"optional-dependencies"`
	URLs           map[string]string
	Scripts        map[string]string
	EntryPoints    map[string]map[string]string `toml:"entry-points"`
}

// readProject refuses a key that it does not know, which the wheel would otherwise silently lack.
func readProject(source fs.FS) (project, error) {
	text, err := fs.ReadFile(source, "pyproject.toml")
	if err != nil {
		return project{}, err
	}
	var file struct {
		Project     project
		BuildSystem map[string]any `toml:"build-system"`
		Tool        map[string]any
	}
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&file)
	if unknown := (*toml.StrictMissingError)(nil); errors.As(err, &unknown) {
		return project{}, fmt.Errorf("pyproject.toml has a key that `tutti build` cannot put in a wheel:\n%s", unknown.String())
	} else if err != nil {
		return project{}, fmt.Errorf("pyproject.toml: %w", err)
	}
	return file.Project, nil
}

// metadata returns the wheel's METADATA file.
func (p project) metadata(version string, readme []byte) []byte {
	var text []byte
	field := func(name string, values ...string) {
		for _, value := range values {
			text = fmt.Appendf(text, "%s: %s\n", name, value)
		}
	}
	field("Metadata-Version", "2.4")
	field("Name", p.Name)
	field("Version", version)
	field("Summary", p.Description)
	field("License-Expression", p.License)
	field("License-File", p.LicenseFiles...)
	field("Requires-Python", p.RequiresPython)
	field("Classifier", p.Classifiers...)
	for _, label := range sortedKeys(p.URLs) {
		field("Project-URL", label+", "+p.URLs[label])
	}
	for _, extra := range sortedKeys(p.Extras) {
		field("Provides-Extra", extra)
		for _, requirement := range p.Extras[extra] {
			field("Requires-Dist", fmt.Sprintf("%s; extra == %q", requirement, extra))
		}
	}
	field("Description-Content-Type", "text/markdown")
	return append(append(text, '\n'), readme...)
}

// entryPoints returns the wheel's entry_points.txt.
func (p project) entryPoints() (text []byte) {
	groups := map[string]map[string]string{"console_scripts": p.Scripts}
	maps.Copy(groups, p.EntryPoints)
	for _, group := range sortedKeys(groups) {
		text = fmt.Appendf(text, "[%s]\n", group)
		for _, name := range sortedKeys(groups[group]) {
			text = fmt.Appendf(text, "%s = %s\n", name, groups[group][name])
		}
		text = append(text, '\n')
	}
	return text
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
