// Package bench times collectives through the public package, and validates every element of
// their results, bit for bit, against a serial reference.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/hostmem"
	"github.com/tutti/tutti/internal/launch"
	"github.com/tutti/tutti/internal/launcher"
	"github.com/tutti/tutti/internal/settings"
)

// A setup is the options of any benchmark, and the machine that it runs on.
type setup struct {
	Options
	gpus       int  // how many are visible; 0 to run on the host
	spread     bool // the other ranks may be on other machines
	floorOnGPU bool // as Floor, but the host will do too
}

func (s *setup) hasFloor() bool { return s.Floor || (s.floorOnGPU && s.gpus > 0) }

// A benchmark is what the ranks do.
type benchmark interface {
	footprint() footprint
	// runRank does one rank's part, and returns how many elements were wrong on all ranks.
	runRank(ctx context.Context, st *station) (wrong int64, err error)
}

// A footprint is the memory that each rank needs, with words for when there is too little.
type footprint struct {
	nbytes          int // on the device
	onHost          int // on the host, whatever the device; 0 if little
	buffers, remedy string
}

// Run runs a benchmark, prints its results and returns the exit status, with an error for the caller
// to print if there is more to say. Under a launcher this process is one rank of that job. Otherwise
// the ranks are goroutines, or processes that run this program with the same arguments.
func Run(ctx context.Context, o Options, stdout io.Writer) (status int, err error) {
	return start(ctx, o, stdout, func(s *setup) (benchmark, error) { return newPlan(s) })
}

func start(ctx context.Context, o Options, stdout io.Writer, choose func(*setup) (benchmark, error)) (status int, err error) {
	job, err := launcher.Detect()
	launched := job.Launcher != ""
	if launched && o.Threads {
		err = errors.New("--threads cannot join a launcher's job; omit it, or run the benchmark by itself")
	}
	if err != nil {
		return launch.StatusUsage, err
	}
	if launched {
		o.Ranks = job.Size
	}
	if err := o.check(); err != nil {
		return launch.StatusUsage, err
	}
	s := &setup{Options: o, spread: launched && !job.OneHost}
	b, err := choose(s)
	if err == nil {
		err = cmp.Or(s.fitMachine(b.footprint()), useTransport(o.Transport))
	}
	if err != nil {
		return launch.StatusUsage, err
	}

	var wrong int64
	rank := func(ctx context.Context, comm *tutti.Comm) error {
		found, err := s.runRank(ctx, b, comm, stdout)
		if comm.Rank() == 0 {
			wrong = found
		}
		if err != nil {
			return fmt.Errorf("%w (reported by rank %d)", err, comm.Rank())
		}
		return nil
	}
	switch {
	case launched:
		err = join(ctx, rank)
	case s.Threads:
		err = tutti.Spawn(ctx, s.Ranks, rank)
	default:
		return s.launch()
	}
	if err == nil && wrong > 0 {
		err = fmt.Errorf("%d elements were wrong", wrong)
	}
	if err != nil {
		return launch.StatusFailed, err
	}
	return launch.StatusOK, nil
}

// useTransport makes every rank a host of its own, so that all data takes the transport asked for.
func useTransport(name string) error {
	if name != "tcp" && name != "ucx" {
		return nil
	}
	return errors.Join(os.Setenv(settings.TransportVariable, name), os.Setenv(settings.HostIDVariable, "%r"))
}

func join(ctx context.Context, rank func(context.Context, *tutti.Comm) error) error {
	comm, err := tutti.Join(ctx)
	if err != nil {
		return err
	}
	defer comm.Abort() // does nothing after Close
	if err := rank(ctx, comm); err != nil {
		return err
	}
	return comm.Close()
}

func (s *setup) launch() (status int, err error) {
	self, err := os.Executable()
	if err != nil {
		return launch.StatusFailed, err
	}
	return launch.Run(launch.Job{
		Command: append([]string{self}, os.Args[1:]...),
		Ranks:   s.Ranks,
		// The GPU engine would inherit a rank's core, and compete with the rank for it.
		Bind:      s.Bind && s.gpus == 0 && s.Ranks <= runtime.NumCPU(),
		KillAfter: launch.DefaultKillAfter,
		Plain:     true,
	})
}

// fitMachine chooses the device, and refuses what this machine cannot run before any rank starts.
func (s *setup) fitMachine(need footprint) error {
	if _, err := settings.FromEnvironment(); err != nil {
		return err
	}
	if s.Device != "cpu" {
		gpus, err := usableGPUs()
		if err != nil && s.needsGPU() {
			return err
		}
		if s.gpus = len(gpus); s.gpus > 0 {
			return cmp.Or(s.fit(need, need.nbytes, (s.Ranks+s.gpus-1)/s.gpus, "GPU 0", int(gpus[0].Memory)),
				s.fit(need, need.onHost, s.Ranks, "the host", hostmem.Room()))
		}
	}
	return s.fit(need, max(need.nbytes, need.onHost), s.Ranks, "the host", hostmem.Room())
}

func (s *setup) fit(need footprint, nbytes, sharers int, place string, available int) error {
	if s.spread {
		sharers = 1
	}
	// Each rank checks before it joins and allocates after, so all of a job's ranks see the same.
	if needed := min(nbytes, math.MaxInt/sharers) * sharers; needed > available {
		return fmt.Errorf("%s on each rank need %s, but %s has %s available; ask for %s",
			need.buffers, FormatSize(needed), place, FormatSize(available), need.remedy)
	}
	return nil
}

func usableGPUs() ([]cuda.DeviceInfo, error) {
	driver, err := loadDriver()
	if err != nil {
		return nil, err
	}
	for _, gpu := range driver.Devices() {
		if err := gpu.Check(); err != nil {
			return nil, err
		}
	}
	return driver.Devices(), nil
}
