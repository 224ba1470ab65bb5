// Recovery fits a line by gradient descent while one rank is killed. The others shrink their
// communicator and go on, then admit a replacement and hand it the model. The answer is the same as
// without the death.
//
//	go build -o /tmp/recovery ./examples/recovery
//	go run ./cmd/tutti run -n 4 --survive 1 --replace /tmp/recovery
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/tutti/tutti"
)

const (
	samples = 1000
	steps   = 300
	dieAt   = 50
	// Every so many steps, the ranks wait a little for replacements.
	growEvery = 100
)

var (
	victim   = flag.Int("victim", 2, "the rank that kills itself; -1 for none")
	patience = flag.Duration("patience", 5*time.Second, "how long to wait for a replacement each time")
)

// A trainer has the whole model on every rank, so any survivor can restore it.
type trainer struct {
	comm  *tutti.Comm
	step  int64      // the number of updates in model
	model [2]float64 // slope and intercept
}

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	comm, err := tutti.Join(ctx) // in a replacement, this returns when the others call Grow
	if err != nil {
		return err
	}
	t := &trainer{comm: comm}
	defer func() { t.comm.Abort() }()
	for {
		err := t.train(ctx)
		if _, lost := errors.AsType[*tutti.PeerError](err); !lost {
			return errors.Join(err, t.comm.Close())
		}
		next, err := t.comm.Shrink(ctx)
		if err != nil {
			return err
		}
		t.comm = next
		fmt.Printf("step %d: lost %v, going on with %d ranks\n", t.step, next.Lost(), next.Size())
	}
}

func (t *trainer) train(ctx context.Context) error {
	if err := t.catchUp(ctx); err != nil {
		return err
	}
	for t.step < steps {
		if t.step == dieAt && t.comm.GlobalRank() == *victim && os.Getenv("TUTTI_REPLACEMENT") == "" {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
		if err := t.update(ctx); err != nil {
			return err
		}
		if t.step%growEvery == 0 && t.step < steps && len(t.comm.Lost()) > 0 {
			if err := t.grow(ctx); err != nil {
				return err
			}
		}
	}
	fmt.Printf("%d ranks found y = %.6f x + %.6f\n", t.comm.Size(), t.model[0], t.model[1])
	return nil
}

// update changes the model only once the sum is known to be good: a failed call spoils its destination.
func (t *trainer) update(ctx context.Context) error {
	gradient := make([]float64, len(t.model))
	for i := t.comm.Rank(); i < samples; i += t.comm.Size() { // the ranks that are there share all the data
		x := 2*float64(i)/samples - 1
		residual := t.model[0]*x + t.model[1] - (3*x + 2)
		gradient[0] += residual * x
		gradient[1] += residual
	}
	if err := t.comm.AllReduce(ctx, tutti.Host(gradient), tutti.Host(gradient), tutti.Sum); err != nil {
		return err
	}
	for i := range t.model {
		t.model[i] -= 0.2 * gradient[i] / samples
	}
	t.step++
	return nil
}

// catchUp gives every rank the model of one that has come farthest. A replacement is at step 0, and a
// survivor is one step behind if the last sum failed for it and not for all.
func (t *trainer) catchUp(ctx context.Context) error {
	reached := make([]int64, t.comm.Size())
	if err := t.comm.AllGather(ctx, tutti.Host(reached), tutti.Host([]int64{t.step})); err != nil {
		return err
	}
	farthest, model := slices.Max(reached), t.model
	if err := t.comm.Broadcast(ctx, tutti.Host(model[:]), tutti.Host(model[:]), slices.Index(reached, farthest)); err != nil {
		return err
	}
	if t.step < farthest-1 {
		fmt.Printf("step %d: took over as rank %d\n", farthest, t.comm.GlobalRank())
	}
	t.step, t.model = farthest, model
	return nil
}

func (t *trainer) grow(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, *patience)
	defer cancel()
	whole, err := t.comm.Grow(brief)
	if _, late := errors.AsType[*tutti.TimeoutError](err); late {
		return nil // on all ranks, so they go on as they are
	} else if err != nil {
		return err
	}
	t.comm = whole
	return t.catchUp(ctx)
}
