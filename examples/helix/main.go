// Helix decodes with one attention layer whose KV cache is sharded by position, and checks every step
// against a rank that holds the whole cache. The number of ranks must divide 8.
//
//	go run ./cmd/tutti run -n 4 go run ./examples/helix
package main

import (
	"context"
	"fmt"
	"log"
	"math"

	"github.com/tutti/tutti"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	comm, err := tutti.Join(ctx)
	if err != nil {
		return err
	}
	defer comm.Abort() // tells the other ranks if we return early; does nothing after Close
	if err := compare(ctx, comm); err != nil {
		return err
	}
	return comm.Close()
}

func compare(ctx context.Context, comm *tutti.Comm) error {
	alone, err := comm.Split(ctx, comm.Rank(), 0)
	if err != nil {
		return err
	}
	defer alone.Abort()
	sharded, err := decode(ctx, comm)
	if err != nil {
		return err
	}
	whole, err := decode(ctx, alone)
	if err != nil {
		return err
	}
	var worst, largest float64
	for i, want := range whole {
		worst, largest = max(worst, math.Abs(float64(sharded[i]-want))), max(largest, math.Abs(float64(want)))
	}
	if !(worst < 1e-5*largest) { // only the order of float32 sums differs
		return fmt.Errorf("rank %d is off by %g in outputs of up to %g", comm.Rank(), worst, largest)
	}
	if comm.Rank() == 0 {
		fmt.Printf("%d steps on %d ranks match one rank: off by at most %.1e in outputs of up to %.1f\n", steps, comm.Size(), worst, largest)
	}
	return alone.Close()
}
