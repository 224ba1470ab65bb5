package ep_test

import (
	"context"
	"fmt"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
)

// Two ranks have two experts each. Expert e multiplies a token by e+1.
func Example() {
	config := ep.Config{Layout: ep.ExpertMajor, Weighted: true, Experts: 4, TopK: 2, Hidden: 3, MaxTokens: 8, Type: tutti.TypeFloat32}
	err := tutti.Spawn(context.Background(), 2, func(ctx context.Context, comm *tutti.Comm) error {
		group, err := ep.NewGroup(ctx, comm, nil, config)
		if err != nil {
			return err
		}
		defer group.Close() //nolint:errcheck // the calls have returned any failure
		out, err := group.Alloc()
		if err != nil {
			return err
		}
		handle, err := group.NewHandle()
		if err != nil {
			return err
		}
		err = handle.Dispatch(ctx, out.Received, ep.Batch{
			Tokens: tutti.Host([]float32{1, 2, 3}), Experts: tutti.Host([]int64{0, 3}), Weights: tutti.Host([]float32{0.5, 0.5}),
		})
		if err != nil {
			return err
		}
		rows, offsets := tutti.HostSlice[float32](out.Tokens), tutti.HostSlice[int32](out.Offsets)
		for local := range 2 {
			for i := int(offsets[local]) * config.Hidden; i < int(offsets[local+1])*config.Hidden; i++ {
				rows[i] *= float32(2*comm.Rank() + local + 1)
			}
		}
		if err = handle.Combine(ctx, out.Combined, out.Tokens); err == nil && comm.Rank() == 0 {
			fmt.Println(tutti.HostSlice[float32](out.Combined)[:config.Hidden])
		}
		return err
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: [2.5 5 7.5]
}
