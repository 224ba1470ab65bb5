package decode

import (
	"fmt"
	"math"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
)

// rounding returns a type's greatest relative error, and the absolute one among its subnormals.
func rounding(t tutti.Type) (relative, absolute float64) {
	switch t {
	case tutti.TypeBFloat16:
		return 0x1p-8, 0x1p-126
	case tutti.TypeFloat16:
		return 0x1p-11, 0x1p-25
	}
	return 0x1p-24, 0x1p-126
}

// tolerance returns how far a row's logarithm and outputs may be off before their last rounding. The
// inputs are exact in the reference, and no value exceeds 1, so these errors are left:
//
//   - A score is summed in float32. Its n roundings add up like a random walk, and each is at most one
//     unit of the sum of the terms' magnitudes; so √n of those cover them, and the subtraction of the
//     maximum. An error e in every score moves the logarithm by at most e, and an output by 2e.
//   - The sums over tokens are in float32 too, which gives √tokens units, and a few for exp and the merge.
//   - Tensor cores multiply numbers of the element type, so a kernel may round each probability to that.
//     The errors are independent and their deviation is below 1/√3 units, so 4 units of the spread are
//     7 deviations. They cannot exceed one unit in all. In float16, small probabilities are subnormal.
func (r *Row) tolerance(probabilities tutti.Type) (logarithm, output float64) {
	single, _ := rounding(tutti.TypeFloat32)
	scores := single * math.Sqrt(float64(r.keySize)) * r.magnitude
	sums := single * (8 + math.Sqrt(float64(r.tokens)))
	relative, absolute := rounding(probabilities)
	weights := relative*min(4*r.spread, 1) + absolute*float64(r.tokens)/r.Sum
	return scores + sums, 2*scores + sums + weights
}

// Compare returns an error for the first element of a result that is not that of the rows, within what the types
// explain. probabilities is the type to which the kernel may round those: the cache's on a GPU, and float32 on the host.
// The result may be on a GPU whose work on it has ended.
func Compare(got helix.Result, want []Row, probabilities tutti.Type) error {
	if len(want) == 0 && got.Output.Len() == 0 {
		return nil
	}
	outputs, err := Values(got.Output)
	if err != nil {
		return err
	}
	logarithms, err := Values(got.LogSumExp)
	if err != nil {
		return err
	}
	if len(want) == 0 || len(outputs) != len(want)*len(want[0].Output) || (len(logarithms) != 0 && len(logarithms) != len(want)) {
		return fmt.Errorf("%d outputs and %d logarithms are not %d rows", len(outputs), len(logarithms), len(want))
	}
	for i := range want {
		r := &want[i]
		var ofLogarithm, ofOutput float64
		if r.tokens > 0 {
			ofLogarithm, ofOutput = r.tolerance(probabilities)
		}
		for d, x := range r.Output {
			if err := near(outputs[i*len(r.Output)+d], x, ofOutput, got.Output.Type()); err != nil {
				return fmt.Errorf("element %d of head %d of sequence %d %w", d, r.Head, r.Sequence, err)
			}
		}
		if len(logarithms) > 0 {
			// The logarithm and its sum with the maximum are each good to a unit or two.
			if err := near(logarithms[i], r.LogSumExp(), ofLogarithm+0x1p-22*math.Log(max(r.Sum, 1)), tutti.TypeFloat32); err != nil {
				return fmt.Errorf("the logarithm of head %d of sequence %d %w", r.Head, r.Sequence, err)
			}
		}
	}
	return nil
}

// near adds the rounding to a type to the tolerance. A NaN is near nothing, and an infinity only itself.
func near(got, want, tolerance float64, t tutti.Type) error {
	relative, absolute := rounding(t)
	if tolerance += relative*(math.Abs(want)+tolerance) + absolute; got == want || (!math.IsInf(want, 0) && math.Abs(got-want) <= tolerance) {
		return nil
	}
	return fmt.Errorf("is %.9g, but should be %.9g ± %.2g", got, want, tolerance)
}

// Values returns the elements of a buffer of bfloat16, float16 or float32.
func Values(b tutti.Buffer) ([]float64, error) {
	if b.Len() == 0 {
		return nil, nil
	}
	memory, values := make([]byte, b.Len()*b.Type().Size()), make([]float64, b.Len())
	host, err := tutti.HostBytes(memory, b.Type())
	if err == nil {
		err = tutti.Copy(host, b)
	}
	widen(values, memory, b.Type())
	return values, err
}
