package bench

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	defaultMinBytes  = 8
	defaultMaxBytes  = 64 << 20
	defaultStepBytes = 1 << 20
	largestSize      = 1 << 42 // beyond any memory, and small enough that no product overflows
	longestSweep     = 100000
)

var sizeSyntax = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)(?:([KMG])I?)?B?$`)

// ParseSize reads a flag's number of bytes, such as 8, 64K or 1.5GiB, up to a whole number of GiB.
func ParseSize(flag, text string, largest int) (int, error) {
	match := sizeSyntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%s: %q is not a size; give bytes, optionally with K, M or G", flag, text)
	}
	number, err := strconv.ParseFloat(match[1], 64)
	number *= map[string]float64{"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}[match[2]]
	if err != nil || number > float64(largest) {
		return 0, fmt.Errorf("%s: %s cannot fit in memory; give at most %dG", flag, text, largest>>30)
	}
	return int(number), nil
}

// FormatSize writes a number of bytes for people.
func FormatSize(nbytes int) string {
	size, units := float64(nbytes), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.4g %s", size, units[0])
}

// sizes returns the sizes that the flags ask for.
func (o *Options) sizes() (sizes []int, err error) {
	if o.Sizes == "" {
		return o.sweep()
	}
	if o.MinBytes != "" || o.MaxBytes != "" || o.StepBytes != "" || o.StepFactor != 0 {
		return nil, errors.New("--sizes replaces -b, -e, -i and -f; give one or the other")
	}
	for text := range strings.SplitSeq(o.Sizes, ",") {
		size, err := ParseSize("--sizes", text, largestSize)
		if err != nil {
			return nil, err
		}
		sizes = append(sizes, size)
	}
	return sizes, nil
}

func (o *Options) sweep() (sizes []int, err error) {
	sizeOr := func(flag, text string, otherwise int) int {
		if text == "" || err != nil {
			return otherwise
		}
		var size int
		size, err = ParseSize(flag, text, largestSize)
		return size
	}
	first := sizeOr("-b", o.MinBytes, defaultMinBytes)
	last := sizeOr("-e", o.MaxBytes, max(first, defaultMaxBytes))
	step := sizeOr("-i", o.StepBytes, defaultStepBytes)
	factor := o.StepFactor
	if o.StepBytes == "" {
		factor = cmp.Or(factor, 2)
	}
	if o.MinBytes == "" {
		first = min(first, last)
	}
	switch {
	case err != nil:
		return nil, err
	case first > last:
		return nil, fmt.Errorf("-b %s is above -e %s; swap them", o.MinBytes, o.MaxBytes)
	case factor < 0 || factor > 1<<20:
		return nil, fmt.Errorf("-f is %d; give a small positive factor, such as 2", factor)
	case factor <= 1 && step == 0:
		return nil, errors.New("-i is 0, so the sweep would never end; give a positive step")
	}
	for size := first; size <= last; {
		if sizes = append(sizes, size); len(sizes) > longestSweep {
			return nil, fmt.Errorf("the sweep has over %d sizes; give a larger -i, or -f", longestSweep)
		}
		if factor > 1 {
			size = max(size*factor, 1)
		} else {
			size += step
		}
	}
	return sizes, nil
}
