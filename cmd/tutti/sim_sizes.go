package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tutti/tutti/internal/bench"
)

// sizeFlags choose the message sizes of sim collective, as a list or as a geometric sweep.
type sizeFlags struct {
	list, first, last string
	factor            int64
}

func (s *sizeFlags) add(flags *pflag.FlagSet) {
	flags.StringVarP(&s.first, "minbytes", "b", "8", "the first `size`")
	flags.StringVarP(&s.last, "maxbytes", "e", "8G", "the last `size`")
	flags.Int64VarP(&s.factor, "stepfactor", "f", 2, "multiply the size at each step")
	flags.StringVar(&s.list, "sizes", "", "a comma-separated `list` of sizes, in place of a sweep")
}

func (s *sizeFlags) sizes(flags *pflag.FlagSet) (sizes []int64, err error) {
	if flags.Changed("sizes") {
		for text := range strings.SplitSeq(s.list, ",") {
			size, err := simulatedSize("--sizes", text)
			if err != nil {
				return nil, err
			}
			sizes = append(sizes, size)
		}
		return sizes, exclude(flags, "sizes", "a list takes the place of a sweep", "minbytes", "maxbytes", "stepfactor")
	}
	first, errFirst := simulatedSize("-b", s.first)
	last, errLast := simulatedSize("-e", s.last)
	switch {
	case errFirst != nil || errLast != nil:
		return nil, cmp.Or(errFirst, errLast)
	case first == 0 || first > last:
		return nil, fmt.Errorf("no sweep leads from -b %s to -e %s; give 0 < b <= e", s.first, s.last)
	case s.factor < 2:
		return nil, fmt.Errorf("-f is %d; give a factor of 2 or more", s.factor)
	}
	for sizes = []int64{first}; first <= last/s.factor; sizes = append(sizes, first) {
		first *= s.factor
	}
	return sizes, nil
}

// A tokenCount is the value of a flag that takes K and M as sizes do.
type tokenCount int

func (c *tokenCount) String() string { return strconv.Itoa(int(*c)) }
func (c *tokenCount) Type() string   { return "int" }

func (c *tokenCount) Set(text string) error {
	count, err := simulatedSize("", text)
	if err != nil || strings.ContainsAny(text, ".,Bb") || count > math.MaxInt32 {
		return errors.New("give a whole number of tokens, such as 8192 or 8K")
	}
	*c = tokenCount(count)
	return nil
}

// simulatedSize reads a size, which may be larger than one that is run.
func simulatedSize(flag, text string) (int64, error) {
	size, err := bench.ParseSize(flag, text, 1<<44)
	return int64(size), err
}
