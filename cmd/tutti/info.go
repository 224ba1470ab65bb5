package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/tutti/tutti/internal/bench"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/dist"
	"github.com/tutti/tutti/internal/launch"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/transport/ucx"
)

func infoCommand() *cobra.Command {
	var asJSON, ncclPath bool
	command := &cobra.Command{
		Use:     "info",
		Short:   "Show CPU features, GPUs, transports and settings",
		Example: "  tutti info\n  TUTTI_SIMD=go tutti info --json\n  LD_PRELOAD=$(tutti info --nccl-path) torchrun --nproc-per-node 2 train.py",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := exclude(command.Flags(), "nccl-path", "it prints only a path", "json"); err != nil {
				return err
			} else if ncclPath {
				return printDropIn(command.OutOrStdout())
			}
			// A bad setting is reported after the list, which helps to mend it.
			parsed, badSetting := settings.FromEnvironment()
			m := describeMachine(parsed)
			write := m.writeText
			if asJSON {
				write = m.writeJSON
			}
			if err := write(command.OutOrStdout()); err != nil {
				return exit{launch.StatusFailed, err}
			}
			if badSetting != nil {
				return exit{launch.StatusUsage, badSetting}
			}
			return nil
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	command.Flags().BoolVar(&ncclPath, "nccl-path", false, "print only the path of Tutti's libnccl.so.2, for LD_PRELOAD")
	return command
}

func printDropIn(w io.Writer) error {
	path, err := dist.FindDropIn()
	if err == nil && !launch.Preloadable(path) {
		err = fmt.Errorf("LD_PRELOAD cannot hold %q, because of a space, colon or dollar sign; set %s to a link without one, or use `tutti run`",
			path, settings.HomeVariable)
	}
	if err != nil {
		return exit{launch.StatusFailed, err}
	}
	_, err = fmt.Fprintln(w, path)
	return written(err)
}

type machine struct {
	Version     string    `json:"version"`
	Go          string    `json:"go"`
	Platform    string    `json:"platform"`
	CPUs        int       `json:"cpus"`
	CPUFeatures []string  `json:"cpu_features"`
	CPUKernels  string    `json:"cpu_kernels"`
	CUDA        string    `json:"cuda_version,omitempty"`
	GPUs        []gpu     `json:"gpus"`
	NoGPU       string    `json:"no_gpu_reason,omitempty"`
	NCCL        string    `json:"nccl_path,omitempty"`
	NoNCCL      string    `json:"no_nccl_reason,omitempty"`
	Transports  []string  `json:"transports"`
	Settings    []setting `json:"settings"`
}

type gpu struct {
	Ordinal    int    `json:"ordinal"`
	Name       string `json:"name"`
	PCI        string `json:"pci"`
	Capability string `json:"compute_capability"`
	Memory     uint64 `json:"memory_bytes"`
	Problem    string `json:"problem,omitempty"`
}

type setting struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Default string `json:"default"`
	Help    string `json:"help"`
}

func describeMachine(parsed settings.Settings) *machine {
	m := &machine{
		Version:     dist.Version(),
		Go:          runtime.Version(),
		Platform:    runtime.GOOS + "/" + runtime.GOARCH,
		CPUs:        runtime.NumCPU(),
		CPUFeatures: append([]string{}, simd.Features()...),
		CPUKernels:  simd.Select(parsed.SIMD).Name(),
		GPUs:        []gpu{},
		Transports:  []string{"shm", "tcp"},
	}
	if ucx.Load(parsed.UCXLibrary) == nil {
		m.Transports = append(m.Transports, "ucx")
	}
	m.findGPUs()
	var err error
	if m.NCCL, err = dist.FindDropIn(); err != nil {
		m.NoNCCL = err.Error()
	}
	for _, v := range settings.Variables {
		value := v.Value()
		if v.Name == settings.SecretVariable && value != "" {
			value = "(hidden)"
		}
		m.Settings = append(m.Settings, setting{v.Name, value, v.Default, v.Help})
	}
	return m
}

func (m *machine) findGPUs() {
	reason := func(err error) string {
		if err == nil {
			return ""
		}
		return strings.TrimPrefix(err.Error(), "tutti: ")
	}
	driver, err := cuda.Load()
	if err != nil {
		m.NoGPU = reason(err)
		return
	}
	m.CUDA = fmt.Sprintf("%d.%d", driver.Version()/1000, driver.Version()%1000/10)
	for _, d := range driver.Devices() {
		m.GPUs = append(m.GPUs, gpu{d.Ordinal, d.Name, d.PCI, fmt.Sprintf("%d.%d", d.Major, d.Minor), d.Memory, reason(d.Check())})
	}
}

func (m *machine) writeJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(m)
}

func (m *machine) writeText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Version\t%s, built with %s for %s\n", m.Version, m.Go, m.Platform)
	fmt.Fprintf(table, "CPUs\t%d\n", m.CPUs)
	fmt.Fprintf(table, "CPU features\t%s\n", cmp.Or(strings.Join(m.CPUFeatures, " "), "none that Tutti uses"))
	fmt.Fprintf(table, "CPU kernels\t%s\n", m.CPUKernels)
	if m.NoGPU != "" {
		fmt.Fprintf(table, "GPUs\tnone: %s\n", m.NoGPU)
	} else {
		fmt.Fprintf(table, "CUDA driver\t%s\n", m.CUDA)
	}
	for _, g := range m.GPUs {
		fmt.Fprintf(table, "GPU %d\t%s, %s, compute capability %s, PCI %s\n",
			g.Ordinal, g.Name, bench.FormatSize(int(g.Memory)), g.Capability, g.PCI)
		if g.Problem != "" {
			fmt.Fprintf(table, "\t%s\n", g.Problem)
		}
	}
	fmt.Fprintf(table, "Drop-in NCCL\t%s\n", cmp.Or(m.NCCL, "none: "+m.NoNCCL))
	fmt.Fprintf(table, "Transports\t%s\n\nSettings\n", strings.Join(m.Transports, " "))
	for _, s := range m.Settings {
		fmt.Fprintf(table, "  %s\t%s\t%s\n", s.Name, cmp.Or(s.Value, "(unset)"), s.Help)
	}
	return table.Flush()
}
