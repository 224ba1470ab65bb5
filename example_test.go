package tutti_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/tutti/tutti"
)

func Example() {
	err := tutti.Spawn(context.Background(), 4, func(ctx context.Context, comm *tutti.Comm) error {
		grads, sum := []float32{float32(comm.Rank()), 1}, make([]float32, 2)
		if err := comm.AllReduce(ctx, tutti.Host(sum), tutti.Host(grads), tutti.Sum); err != nil {
			return err
		}
		if comm.Rank() == 0 {
			fmt.Println(sum)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [6 4]
}

func ExampleJoin() {
	comm, err := tutti.Join(context.Background()) // without a launcher, a world of one
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(comm.Rank(), comm.Size(), comm.Close())
	// Output: 0 1 <nil>
}

// Every rank passes a message round a ring, and is free to compute meanwhile.
func ExampleGroup() {
	err := tutti.Spawn(context.Background(), 3, func(ctx context.Context, comm *tutti.Comm) error {
		next, previous := (comm.Rank()+1)%3, (comm.Rank()+2)%3
		out, in := []int64{int64(100 + comm.Rank())}, make([]int64, 1)
		request := comm.Group().Send(tutti.Host(out), next, 0).Recv(tutti.Host(in), previous, 0).Start(ctx)
		if err := request.Wait(); err != nil {
			return err
		}
		if comm.Rank() == 0 {
			fmt.Println(in)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [102]
}

func ExampleComm_AllGatherV() {
	err := tutti.Spawn(context.Background(), 3, func(ctx context.Context, comm *tutti.Comm) error {
		words, all := []string{"tu", "t", "ti!"}, make([]byte, 6)
		parts, err := tutti.Host(all).Split(2, 1, 3)
		if err != nil {
			return err
		}
		if err := comm.AllGatherV(ctx, parts, tutti.Host([]byte(words[comm.Rank()]))); err != nil {
			return err
		}
		if comm.Rank() == 0 {
			fmt.Println(string(all))
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: tutti!
}

func ExampleMismatchError() {
	err := tutti.Spawn(context.Background(), 4, func(ctx context.Context, comm *tutti.Comm) error {
		grads := make([]float32, 1000)
		if comm.Rank() == 2 {
			grads = grads[:999]
		}
		return comm.AllReduce(ctx, tutti.Host(grads), tutti.Host(grads), tutti.Sum)
	})
	if mismatch, ok := errors.AsType[*tutti.MismatchError](err); ok {
		fmt.Println(mismatch.Field, mismatch.Odd)
		fmt.Println(err)
	}
	// Output:
	// count [2]
	// tutti: all-reduce #1: ranks disagree on the count: rank 2 gave 999 elements, but ranks 0, 1, 3 gave 1000 elements; check the call on rank 2: ranks must make matching calls in the same order
}

// Each rank leases a window for one step. The all-reduce works in it directly.
func ExamplePool() {
	ctx := context.Background()
	err := tutti.Spawn(ctx, 3, func(ctx context.Context, comm *tutti.Comm) error {
		pool, err := comm.NewPool(ctx, nil, 64<<20)
		if err != nil {
			return err
		}
		return pool.Scope(nil, func(s tutti.Scope) error {
			lease, err := s.Take(ctx, tutti.TypeFloat32, 4096)
			if err != nil {
				return err
			}
			values := tutti.HostSlice[float32](lease.Buffer())
			for i := range values {
				values[i] = float32(comm.Rank())
			}
			if err = comm.AllReduce(ctx, lease.Buffer(), lease.Buffer(), tutti.Sum); comm.Rank() == 0 {
				fmt.Println(values[0])
			}
			return err
		})
	})
	fmt.Println(err)
	// Output:
	// 3
	// <nil>
}

// Rank 0 writes into rank 1's window, and then tells it so.
func ExampleWindow() {
	ctx := context.Background()
	err := tutti.Spawn(ctx, 2, func(ctx context.Context, comm *tutti.Comm) error {
		w, err := comm.NewWindow(ctx, nil, tutti.TypeInt32, 3)
		if err != nil {
			return err
		}
		if comm.Rank() == 0 {
			err = errors.Join(w.Put(ctx, 1, 0, tutti.Host([]int32{4, 5, 6})), w.Signal(ctx, 1))
		} else if err = w.Wait(ctx, 0); err == nil {
			fmt.Println(tutti.HostSlice[int32](w.Buffer()))
		}
		return errors.Join(err, w.Close())
	})
	fmt.Println(err)
	// Output:
	// [4 5 6]
	// <nil>
}
