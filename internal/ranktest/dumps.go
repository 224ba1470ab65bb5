package ranktest

import (
	"os"

	"github.com/tutti/tutti/internal/settings"
)

// Tests fail communicators on purpose, and must not leave dumps in the user's folder.
func init() {
	if os.Getenv(settings.DumpsVariable) == "" {
		_ = os.Setenv(settings.DumpsVariable, "off") // the name is valid
	}
}
