package helix_test

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
)

// Two ranks share a sequence of three tokens, in pages of two. All keys are equal, so each head gets the mean of the values.
func Example() {
	const size = 64
	config := helix.Config{Heads: 2, KVHeads: 1, HeadSize: size, Type: tutti.TypeFloat32, PageTokens: 2, MaxBatch: 1}
	rows := func(values ...float32) tutti.Buffer {
		var all []float32
		for _, v := range values {
			all = append(all, slices.Repeat([]float32{v}, size)...)
		}
		return tutti.Host(all)
	}
	err := tutti.Spawn(context.Background(), 2, func(ctx context.Context, comm *tutti.Comm) error {
		group, err := helix.NewGroup(ctx, comm, nil, config)
		if err != nil {
			return err
		}
		defer group.Close() //nolint:errcheck // the calls have returned any failure
		cache := helix.Cache{Keys: rows(0, 0), Values: rows(0, 0), Table: tutti.Host([]int32{0}), Lengths: tutti.Host([]int32{3})}
		if err := group.Append(ctx, cache, rows(1, 1, 1), rows(10, 20, 60)); err != nil {
			return err
		}
		out := make([]float32, size) // for one of the two heads
		if err = group.Attend(ctx, helix.Result{Output: tutti.Host(out)}, cache, rows(0.5, 0.25)); err == nil && comm.Rank() == 0 {
			tokens, _ := group.Held(3)
			fmt.Printf("rank 0 holds %d tokens, and its head gets %.3f\n", tokens, out[0])
		}
		return err
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: rank 0 holds 2 tokens, and its head gets 30.000
}

// Each of two ranks has attended to some tokens with a kernel of its own. Those of rank 1 weigh three times as much.
func ExampleGroup_Merge() {
	err := tutti.Spawn(context.Background(), 2, func(ctx context.Context, comm *tutti.Comm) error {
		group, err := helix.NewGroup(ctx, comm, nil, helix.Config{Heads: 2, HeadSize: 4, MaxBatch: 1})
		if err != nil {
			return err
		}
		defer group.Close() //nolint:errcheck // the calls have returned any failure
		value, logarithm := float32(8*comm.Rank()), float32(comm.Rank())*float32(math.Log(3))
		partial := helix.Partial{Output: tutti.Host(slices.Repeat([]float32{value}, 2*4)), LogSumExp: tutti.Host([]float32{logarithm, logarithm})}
		out := make([]float32, 4)
		if err = group.Merge(ctx, helix.Result{Output: tutti.Host(out)}, partial); err == nil && comm.Rank() == 0 {
			fmt.Printf("%.3f\n", out)
		}
		return err
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: [6.000 6.000 6.000 6.000]
}

// The first part has the scores 1 and 2 with the values 10 and 20, the second is empty, and the third has the score 3 with the value 30.
func ExampleMerge() {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	parts := helix.Partial{
		Output: tutti.Host([]float32{17.310586, 0, 0, 0, nan, nan, nan, nan, 30, 0, 0, 0}),
		MaxSum: tutti.Host([]float32{2, 1.3678794, -inf, 0, 3, 1}),
	}
	out, logarithm := make([]float32, 4), make([]float32, 1)
	err := helix.Merge(context.Background(), nil, helix.Result{Output: tutti.Host(out), LogSumExp: tutti.Host(logarithm)}, parts, 3)
	fmt.Printf("%.4f %.4f %v\n", out[0], logarithm[0], err)
	// Output: 25.7521 3.4076 <nil>
}
