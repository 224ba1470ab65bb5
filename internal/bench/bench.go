// Package bench times collectives through the public package, and validates every element of
// their results, bit for bit, against a serial reference.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/launch"
	"github.com/tutti/tutti/internal/launcher"
	"github.com/tutti/tutti/internal/settings"
)

// Run runs a benchmark, prints its results and returns the exit status, with an error for the caller
// to print if there is more to say. Under a launcher this process is one rank of that job. Otherwise
// the ranks are goroutines, or processes that run this program with the same arguments.
func Run(ctx context.Context, o Options, stdout io.Writer) (status int, err error) {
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
	p, err := newPlan(o)
	if err == nil {
		err = cmp.Or(p.fitMachine(launched && !job.OneHost), useTransport(o.Transport))
	}
	if err != nil {
		return launch.StatusUsage, err
	}

	var wrong int64
	rank := func(ctx context.Context, comm *tutti.Comm) error {
		found, err := runRank(ctx, p, comm, stdout)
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
	case p.Threads:
		err = tutti.Spawn(ctx, p.Ranks, rank)
	default:
		return p.launch()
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

func (p *plan) launch() (status int, err error) {
	self, err := os.Executable()
	if err != nil {
		return launch.StatusFailed, err
	}
	return launch.Run(launch.Job{
		Command: append([]string{self}, os.Args[1:]...),
		Ranks:   p.Ranks,
		// The GPU engine would inherit a rank's core, and compete with the rank for it.
		Bind:      p.Bind && p.gpus == 0 && p.Ranks <= runtime.NumCPU(),
		KillAfter: launch.DefaultKillAfter,
		Plain:     true,
	})
}

// fitMachine chooses the device, and refuses what this machine cannot run before any rank starts.
// With spread, the other ranks may be on other machines.
func (p *plan) fitMachine(spread bool) error {
	if _, err := settings.FromEnvironment(); err != nil {
		return err
	}
	available, sharers, place := availableMemory(), p.Ranks, "the host"
	if p.Device != "cpu" {
		gpus, err := usableGPUs()
		if err != nil && p.needsGPU() {
			return err
		}
		if p.gpus = len(gpus); p.gpus > 0 {
			available, sharers, place = int(gpus[0].Memory), (p.Ranks+p.gpus-1)/p.gpus, "GPU 0"
		}
	}
	if spread {
		sharers = 1
	}
	// Each rank checks before it joins and allocates after, so all of a job's ranks see the same.
	if needed := 2 * p.bufferBytes() * sharers; needed > available {
		return fmt.Errorf("two buffers of %s on each rank need %s, but %s has %s available; ask for smaller sizes or fewer ranks",
			FormatSize(p.bufferBytes()), FormatSize(needed), place, FormatSize(available))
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
