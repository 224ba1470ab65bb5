package bench

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/dtype"
)

func TestSizes(t *testing.T) {
	for _, c := range []struct {
		options Options
		want    string // the sizes, or part of an error
	}{
		{Options{Sizes: "8, 64k,1.5M,1GiB,0"}, "[8 65536 1572864 1073741824 0]"},
		{Options{MaxBytes: "70"}, "[8 16 32 64]"},
		{Options{MaxBytes: "4"}, "[4]"},
		{Options{MinBytes: "32M"}, "[33554432 67108864]"},
		{Options{MinBytes: "1G"}, "[1073741824]"},
		{Options{MinBytes: "0", MaxBytes: "16", StepFactor: 4}, "[0 1 4 16]"},
		{Options{MinBytes: "1K", MaxBytes: "3K", StepBytes: "1K"}, "[1024 2048 3072]"},
		{Options{MinBytes: "1M", MaxBytes: "3M", StepFactor: 1}, "[1048576 2097152 3145728]"},
		{Options{MinBytes: "2K", MaxBytes: "1K"}, "-b 2K is above -e 1K"},
		{Options{MinBytes: "-8"}, "not a size"},
		{Options{Sizes: "8,,16"}, "not a size"},
		{Options{Sizes: "99999999999999999999G"}, "cannot fit"},
		{Options{Sizes: "8", MaxBytes: "1K"}, "one or the other"},
		{Options{StepBytes: "0"}, "never end"},
		{Options{StepBytes: "1"}, "give a larger -i"},
	} {
		sizes, err := c.options.sizes()
		if got := fmt.Sprint(sizes, err); !strings.Contains(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestMethod(t *testing.T) {
	for want, p := range map[string]setup{
		"median of 7 batches of at least 10ms":             {Options: Options{CSV: true}},
		"median of 3 batches of at least 500µs":            {Options: Options{CSV: true, Batches: 3, BatchMillis: 0.5}},
		"median of 5 batches of 20 calls (5 above 16 MiB)": {Options: Options{CSV: true}, gpus: 1},
		"median of 5 batches of 20 calls":                  {Options: Options{Floor: true}, gpus: 1},
		"mean over 9 calls":                                {Options: Options{Iterations: 9}},
	} {
		if got := p.method().String(); !strings.HasSuffix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTraffic(t *testing.T) {
	// With 4 ranks, in blocks.
	want := map[string]int{
		"all_reduce": 8, "reduce": 5, "broadcast": 5, "all_gather": 20, "reduce_scatter": 20, "gather": 8, "scatter": 8,
		"all_to_all": 32, "alltoallv": 32, "all_gatherv": 20, "sendrecv": 8, "hypercube": 20, "barrier": 0,
	}
	for _, c := range collectives {
		s := series{collective: c, Reduction: dtype.Reduction{Type: dtype.Float32}}
		if got := s.traffic(shape{ranks: 4, count: 7}); got != want[c.name]*7*4 {
			t.Errorf("%s moves %d bytes, want %d blocks of 28", c.name, got, want[c.name])
		}
	}
}

func TestResultsDependOnEveryRank(t *testing.T) {
	const ranks = 8
	for _, typ := range upTo[dtype.Type](dtype.NumTypes) {
		for _, op := range upTo[dtype.Op](dtype.NumOps) {
			if !op.Supports(typ) {
				continue
			}
			p := newPattern(typ, op, ranks, 0)
			want := p.tile(piece{source: allRanks})
			for mistaken := range ranks {
				if bytes.Equal(want[:200*typ.Size()], reduceWith(p, 200, func(inputs []uint64) { inputs[mistaken] = inputs[(mistaken+1)%ranks] })) {
					t.Errorf("%v of %v hides a wrong input from rank %d", op, typ, mistaken)
				}
			}
			for i := range period {
				if typ.IsNaN(typ.Load(want, i)) {
					t.Fatalf("%v of %v gives a NaN, whose bits are not defined", op, typ)
				}
			}
		}
	}
}

func TestSumsDependOnOrder(t *testing.T) {
	p := newPattern(dtype.Float32, dtype.Sum, 3, 0)
	if bytes.Equal(p.tile(piece{source: allRanks}), reduceWith(p, period, slices.Reverse)) {
		t.Error("summing in reverse gives the same bits")
	}
}

// reduceWith reduces the first elements of a pattern after tampering with the inputs.
func reduceWith(p *pattern, count int, tamper func(inputs []uint64)) []byte {
	result, inputs := make([]byte, count*p.Type.Size()), make([]uint64, p.ranks)
	for i := range count {
		for rank := range inputs {
			inputs[rank] = p.Type.Load(p.tile(piece{source: rank}), i)
		}
		tamper(inputs)
		p.Type.Store(result, i, p.Combine(inputs))
	}
	return result
}
