package device

import (
	_ "embed"
	"fmt"
	"strings"
	"sync"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
)

//go:generate go run ../../../internal/gpu/kernels/gen src/helix.cu helix.ptx
//go:generate go run ../../../internal/gpu/kernels/gen -capability 80 src/tensor.cu tensor.ptx
//go:generate go run ../../../internal/gpu/kernels/gen -capability 90a src/hopper.cu hopper.ptx
//go:generate go run ../../../internal/gpu/kernels/gen src/exchange.cu exchange.ptx

var (
	//go:embed helix.ptx
	helixPTX string
	//go:embed tensor.ptx
	tensorPTX string
	//go:embed hopper.ptx
	hopperPTX string
	//go:embed exchange.ptx
	exchangePTX string
)

// The kernels.
const (
	planKernel     = "tutti_helix_plan"
	attendKernels  = "tutti_helix_attend_" // and then a variant
	wideKernels    = attendKernels + "wide_"
	reduceKernel   = "tutti_helix_reduce"
	appendKernel   = "tutti_helix_append"
	packKernel     = "tutti_helix_pack"
	messagesKernel = "tutti_helix_merge_messages"
	stackKernel    = "tutti_helix_merge_stack"
	exchangeKernel = "tutti_helix_exchange"
	probeKernel    = "tutti_helix_probe"
)

// moduleOf returns PTX with the named kernel alone, so that the driver compiles no other.
func moduleOf(name string) string {
	for _, ptx := range [...]string{helixPTX, tensorPTX, hopperPTX} {
		const entry = ".visible .entry "
		header, _, _ := strings.Cut(ptx, entry)
		if _, rest, ok := strings.Cut(ptx, entry+name+"("); ok {
			body, _, _ := strings.Cut(rest, entry)
			return header + entry + name + "(" + body
		}
	}
	panic("helix: no kernel is named " + name)
}

// A kernel is compiled for one device, and lasts as long as the process.
type kernel struct {
	device      *gpu.Device
	function    cuda.Function
	sharedBytes uint32 // beyond what it declares
}

type kernelKey struct {
	device *gpu.Device
	name   string
}

var (
	loading sync.Mutex
	loaded  sync.Map // of *kernel, by kernelKey
)

func load(d *gpu.Device, name string) (*kernel, error) {
	if k, ok := loaded.Load(kernelKey{d, name}); ok {
		return k.(*kernel), nil
	}
	loading.Lock()
	defer loading.Unlock()
	if k, ok := loaded.Load(kernelKey{d, name}); ok {
		return k.(*kernel), nil
	}
	cur, k := d.Context().Enter(), &kernel{device: d}
	defer cur.Exit()
	err := cur.Relaxed(func() error { // another library may be capturing a graph
		module, err := cur.LoadModule(moduleOf(name))
		if err == nil {
			k.function, err = cur.Function(module, name)
		}
		if err == nil && strings.HasPrefix(name, wideKernels) {
			k.sharedBytes = wideSharedBytes
			err = cur.AllowShared(k.function, k.sharedBytes)
		}
		return err
	})
	if err != nil {
		return nil, &fault.DeviceError{
			Problem: fmt.Sprintf("the kernel %s did not load on GPU %d (%s)", name, d.Ordinal(), d.Info().Name),
			Remedy:  "check that the GPU has free memory and that the driver's PTX compiler (libnvidia-ptxjitcompiler) is installed",
			Err:     err,
		}
	}
	loaded.Store(kernelKey{d, name}, k)
	return k, nil
}

func (k *kernel) launch(stream *gpu.Stream, blocks, threads int, params []uint64) error {
	if err := stream.Usable("a call"); err != nil {
		return err
	}
	cur := k.device.Context().Enter()
	defer cur.Exit()
	shape := cuda.Launch{Grid: [3]uint32{uint32(blocks), 1, 1}, Block: uint32(threads), SharedBytes: k.sharedBytes}
	if err := cur.Launch(stream.Handle(), k.function, shape, params); err != nil {
		return &fault.DeviceError{Problem: "launching a kernel of helix failed", Err: err}
	}
	return nil
}

// spread launches a kernel whose threads stride over items, with extra blocks that do something else.
func (k *kernel) spread(stream *gpu.Stream, items, extra int, params []uint64) error {
	return k.launch(stream, extra+min(max(divideUp(items, blockThreads), 1), 32*k.device.Info().Processors), blockThreads, params)
}
