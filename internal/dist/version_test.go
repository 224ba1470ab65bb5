package dist

import "testing"

func TestPythonVersion(t *testing.T) {
	const commit = "20260102030405-0123456789ab"
	for version, want := range map[string]string{
		"v1.2.3":                      "1.2.3",
		"v1.2.3+dirty":                "1.2.3+dirty",
		"v1.2.3-rc.1":                 "1.2.3rc1",
		"v1.2.3-beta2":                "1.2.3b2",
		"v1.2.3-Nightly-4":            "1.2.3.dev0+nightly.4",
		"v0.0.0-" + commit:            "0.0.0.dev20260102030405+g0123456789ab",
		"v0.0.0-" + commit + "+dirty": "0.0.0.dev20260102030405+g0123456789ab.dirty",
		"v1.2.4-0." + commit:          "1.2.4.dev20260102030405+g0123456789ab",
		"v1.2.3-alpha.1.0." + commit:  "1.2.3a1.post0.dev20260102030405+g0123456789ab",
		unknownVersion:                "0.0.0.dev0+unknown",
	} {
		if got := pythonVersion(version); got != want {
			t.Errorf("%s: got %s, want %s", version, got, want)
		}
	}
}
