package dist

import (
	"regexp"
	"runtime/debug"
	"strings"
)

// unknownVersion is what Go calls a build that it cannot place in the module's history.
const unknownVersion = "(devel)"

// stampedVersion is set by the linker when the source has no git history to take a version from.
var stampedVersion string

// Version returns the module's version, which names the commit for a build from a checkout.
func Version() string {
	if stampedVersion != "" {
		return stampedVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return unknownVersion
}

var (
	semanticVersion = regexp.MustCompile(`^v(\d+\.\d+\.\d+)(?:-([^+]+))?(?:\+(.+))?$`)
	untaggedCommit  = regexp.MustCompile(`^(?:(?:(.+)\.)?0\.)?(\d{14})-([0-9a-f]{12})$`)
	prerelease      = regexp.MustCompile(`^(?:(a)lpha|(b)eta|(rc))\.?(\d+)$`)
	punctuation     = regexp.MustCompile(`[^a-z0-9]+`)
)

// pythonVersion spells a module's version by PEP 440, keeping the order of releases, prereleases
// and the commits between them.
func pythonVersion(version string) string {
	parts := semanticVersion.FindStringSubmatch(version)
	if parts == nil {
		return "0.0.0.dev0+unknown"
	}
	public, label, build := parts[1], parts[2], parts[3]
	var dev, commit string
	if match := untaggedCommit.FindStringSubmatch(label); match != nil {
		label, dev, commit = match[1], ".dev"+match[2], "g"+match[3]
	}
	if prerelease.MatchString(label) {
		public, label = public+prerelease.ReplaceAllString(label, "$1$2$3$4"), ""
		if dev != "" {
			public += ".post0" // the commit follows that prerelease
		}
	} else if label != "" && dev == "" {
		dev = ".dev0"
	}
	local := strings.Trim(punctuation.ReplaceAllString(strings.ToLower(label+"."+commit+"."+build), "."), ".")
	return strings.TrimSuffix(public+dev+"+"+local, "+")
}
