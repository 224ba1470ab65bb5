package p2p

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/pci"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/p2p/internal/hip"
	"github.com/tutti/tutti/p2p/internal/link"
)

// A PCI address has the fields Domain, Bus, Device and Function. It prints, and is marshalled, in the
// canonical form 0000:ca:00.0.
type PCI = pci.Address

// ParsePCI reads an address as any runtime or tool writes it, such as 00000000:CA:00.0.
func ParsePCI(text string) (PCI, error) { return pci.Parse(text) }

// An Identity names a GPU, or a host's memory, in a way that holds in every process.
type Identity struct {
	Host    string // its name, "#", and a mark of the running kernel and TUTTI_HOST_ID
	Runtime string // "cuda", "hip", or "" for host memory
	UUID    [16]byte
	PCI     PCI
	Name    string // the model
}

// Same reports whether the hosts and the UUIDs are. Hosts are compared by their marks, since the
// containers of one machine have different names.
func (i Identity) Same(other Identity) bool {
	mark := func(host string) string { return host[strings.LastIndexByte(host, '#')+1:] }
	return mark(i.Host) == mark(other.Host) && i.Runtime == other.Runtime && i.UUID == other.UUID &&
		(i.Runtime != "hip" || i.PCI == other.PCI) // AMD cards without a serial number share one UUID
}

// String gives the model, the UUID as the vendor's tools print it, the PCI address and the host.
func (i Identity) String() string {
	if i.Runtime == "" {
		return "host memory on " + i.Host
	}
	u := i.UUID[:]
	uuid := fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
	unreadable := func(r rune) bool { return r <= ' ' || r > '~' }
	if text := unix.ByteSliceToString(u); i.Runtime == "hip" && text != "" && !strings.ContainsFunc(text, unreadable) {
		uuid = text
	}
	return fmt.Sprintf("%s (GPU-%s, PCI %v) on %s", i.Name, uuid, i.PCI, i.Host)
}

// GPUs identifies the GPUs that this process sees, by their ordinals. It asks HIP if the process has
// loaded that, and otherwise CUDA and then HIP. If neither has a GPU, the error is a *tutti.DeviceError.
// AMD GPUs are identified, but carry no data.
func GPUs() ([]Identity, error) {
	host := hostOf(settings.Settings{HostID: settings.Getenv(settings.HostIDVariable)})
	if hip.Loaded() {
		if gpus, err := hipGPUs(host); err == nil {
			return gpus, nil
		}
	}
	driver, cudaErr := cuda.Load()
	if cudaErr == nil {
		return cudaGPUs(host, driver), nil
	}
	gpus, err := hipGPUs(host)
	if errors.Is(err, hip.ErrAbsent) {
		return nil, cudaErr
	}
	return gpus, err
}

func cudaGPUs(host string, driver cuda.Driver) (gpus []Identity) {
	for _, info := range driver.Devices() {
		gpus = append(gpus, cudaGPU(host, info))
	}
	return gpus
}

func cudaGPU(host string, info cuda.DeviceInfo) Identity {
	address, _ := pci.Parse(info.PCI) // package pci wrote it
	return Identity{Host: host, Runtime: "cuda", UUID: info.UUID, PCI: address, Name: info.Name}
}

func hipGPUs(host string) (gpus []Identity, err error) {
	devices, err := hip.Devices()
	if len(devices) == 0 {
		return nil, &fault.DeviceError{
			Problem: "neither CUDA nor HIP shows a GPU", Err: err,
			Remedy: "check the driver, CUDA_VISIBLE_DEVICES and HIP_VISIBLE_DEVICES, or use host buffers",
		}
	}
	for _, d := range devices {
		gpus = append(gpus, Identity{Host: host, Runtime: "hip", UUID: d.UUID, PCI: d.PCI, Name: d.Name})
	}
	return gpus, nil
}

// identify returns the identity of a GPU, or of the host's memory for nil.
func identify(device *tutti.Device, s settings.Settings) Identity {
	if device == nil {
		return Identity{Host: hostOf(s)}
	}
	return cudaGPU(hostOf(s), (*gpu.Device)(device).Info())
}

func hostOf(s settings.Settings) string {
	return fmt.Sprintf("%s#%x", bootstrap.HostName(), link.Machine(s))
}
