package report

import (
	"fmt"
	"strconv"
)

func duration(us float64) string {
	switch {
	case us >= 1e6:
		return fmt.Sprintf("%.3f s", us/1e6)
	case us >= 1e3:
		return fmt.Sprintf("%.2f ms", us/1e3)
	}
	return fmt.Sprintf("%.1f µs", us)
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

// share is part over whole, or 0 for a step that takes no time.
func share(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return part / whole
}

func size(nbytes float64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}
	for nbytes >= 1024 && len(units) > 1 {
		nbytes, units = nbytes/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", nbytes, units[0])
}

func gib(nbytes int64) string { return fmt.Sprintf("%.1f", float64(nbytes)/(1<<30)) }

func parameters(n int64) string {
	if n < 1e9 {
		return fmt.Sprintf("%.1fM", float64(n)/1e6)
	}
	return fmt.Sprintf("%.1fB", float64(n)/1e9)
}

// grouped writes a whole number with commas.
func grouped(x float64) string {
	digits := strconv.FormatFloat(x, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// counted puts a number before a noun, or before its plural.
func counted(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return grouped(float64(n)) + " " + many
}
