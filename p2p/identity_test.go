package p2p

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/settings"
)

func TestPCIAddressesCompareByValue(t *testing.T) {
	parse := func(text string) PCI { return ranktest.Must(ParsePCI(text))(t) }
	ranktest.Equal(t, "nvidia-smi's spelling", parse("00000000:CA:00.0"), parse("0000:ca:00.0"))
	ranktest.Equal(t, "domains are equal", parse("0008:01:00.0") == parse("0009:01:00.0"), false)
	ranktest.Equal(t, "a wide domain", parse("10008:01:1F.7"), PCI{Domain: 0x10008, Bus: 1, Device: 31, Function: 7})
	for text, want := range map[string]string{"00000000:CA:00.0": "0000:ca:00.0", " 8:1:0.1\n": "0008:01:00.1", "FFFFFFFF:FF:1F.7": "ffffffff:ff:1f.7"} {
		ranktest.Equal(t, text, parse(text).String(), want)
	}
	for _, text := range []string{"", "ca:00.0", "0000:ca:00", "0000:100:00.0", "0000:ca:20.0", "0000:ca:00.8", "100000000:ca:00.0", "-1:ca:00.0", "0000:ca:00.0x"} {
		ranktest.Equal(t, text+" unmarshals", new(PCI).UnmarshalText([]byte(text)) == nil, false)
	}
}

func TestIdentityIsHostAndUUID(t *testing.T) {
	card := Identity{Host: "node#01", Runtime: "cuda", UUID: [16]byte{0: 0xab, 4: 1, 6: 2, 8: 3, 15: 4}, PCI: PCI{Bus: 0xca}, Name: "H100"}
	ranktest.Equal(t, "String", card.String(), "H100 (GPU-ab000000-0100-0200-0300-000000000004, PCI 0000:ca:00.0) on node#01")
	var decoded Identity
	ranktest.Equal(t, "the error", json.Unmarshal(ranktest.Must(json.Marshal(card))(t), &decoded), nil)
	ranktest.Equal(t, "after JSON", decoded, card)

	container, namesake, instance, amd := card, card, card, card
	container.Host, namesake.Host, instance.UUID[1], amd.Runtime = "pod#01", "node#02", 1, "hip"
	twin := amd
	twin.PCI.Domain = 1
	ranktest.Equal(t, "Same", []bool{card.Same(container), card.Same(namesake), card.Same(instance), card.Same(Identity{Host: card.Host}), amd.Same(amd), amd.Same(twin)},
		[]bool{true, false, false, false, true, false})
}

func TestIdentityHonoursHostID(t *testing.T) {
	as := func(id, rank string) Identity {
		t.Setenv("RANK", rank)
		t.Setenv("WORLD_SIZE", "2")
		return identify(nil, settings.Settings{HostID: id})
	}
	ranktest.Equal(t, "Same", []bool{as("", "0").Same(as("", "1")), as("a", "0").Same(as("b", "0")), as("%r", "0").Same(as("%r", "1")), as("%r", "1").Same(as("1", "0"))},
		[]bool{true, false, false, true})
	ranktest.Equal(t, "it names the host", strings.HasPrefix(as("", "0").String(), "host memory on "+ranktest.Must(os.Hostname())(t)), true)
}

func TestIdentityHoldsUnderReorderedVisibility(t *testing.T) {
	machine := ranktest.NewMachine(cudafake.Config{GPUs: 2})
	defer machine.Finish(t)
	see := func(visible ...int) []Identity {
		process, runtime := machine.Start(visible...)
		listed := cudaGPUs(hostOf(settings.Settings{}), process)
		for ordinal, want := range listed {
			ranktest.Equal(t, "an opened GPU", identify((*tutti.Device)(ranktest.Must(runtime.Device(ordinal))(t)), settings.Settings{}), want)
		}
		return listed
	}
	straight := see(0, 1)
	ranktest.Equal(t, "the reversed GPUs", see(1, 0), []Identity{straight[1], straight[0]})
	ranktest.Equal(t, "the second alone", see(1), straight[1:])
	ranktest.Equal(t, "two GPUs are the same", straight[0].Same(straight[1]), false)
	ranktest.Equal(t, "the second's address", straight[1].PCI.String(), "0001:ca:00.0")
}

const (
	listVariable = "TUTTI_TEST_LIST_GPUS" // 1, or a library to load first
	listMark     = "GPUs: "
)

// TestListGPUs is the child of gpusOfChild.
func TestListGPUs(t *testing.T) {
	library := os.Getenv(listVariable)
	if library == "" {
		t.Skip("runs only as a child")
	}
	if library != "1" {
		ranktest.Must(purego.Dlopen(library, purego.RTLD_NOW))(t)
	}
	gpus, err := GPUs()
	fmt.Printf("%s%s\n", listMark, ranktest.Must(json.Marshal(gpuList{gpus, fmt.Sprint(err)}))(t))
}

type gpuList struct {
	GPUs []Identity
	Err  string
}

// gpusOfChild has no PATH, so that no vendor's tool can answer.
func gpusOfChild(t *testing.T, variables ...string) (list gpuList) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), ranktest.Must(os.Executable())(t), "-test.run=^TestListGPUs$")
	cmd.Env = slices.Concat(os.Environ(), []string{listVariable + "=1", "PATH=", "GORACE=atexit_sleep_ms=0"}, variables)
	output, err := cmd.CombinedOutput()
	_, rest, _ := strings.Cut(string(output), listMark)
	if err = cmp.Or(err, json.NewDecoder(strings.NewReader(rest)).Decode(&list)); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return list
}

func TestIdentityFromHIP(t *testing.T) {
	compiler, err := exec.LookPath("cc")
	if err != nil && os.Getenv("REQUIRE_C") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("needs a C compiler")
	}
	library := filepath.Join(t.TempDir(), "libamdhip64.so")
	if output, err := exec.Command(compiler, "-shared", "-fPIC", "-Wl,-soname,libamdhip64.so.6", "-o", library, "testdata/hip.c").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	host := hostOf(settings.Settings{HostID: "amd"})
	t.Setenv(settings.HostIDVariable, "amd")
	first := Identity{host, "hip", [16]byte([]byte("0123456789abcdef")), PCI{Domain: 8, Bus: 1}, "Stand-in 0"}
	second := Identity{host, "hip", [16]byte([]byte("fedcba9876543210")), PCI{Domain: 9, Bus: 0xca, Function: 1}, "Stand-in 1"}
	ranktest.Equal(t, "String", second.String(), "Stand-in 1 (GPU-fedcba9876543210, PCI 0009:ca:00.1) on "+host)

	// One that is loaded is asked before CUDA, from wherever it came.
	ranktest.Equal(t, "a loaded runtime's GPUs", gpusOfChild(t, listVariable+"="+library, "STAND_IN=01").GPUs, []Identity{first, second})
	onPath := func(standIn string) gpuList {
		return gpusOfChild(t, "LD_LIBRARY_PATH="+filepath.Dir(library), "CUDA_VISIBLE_DEVICES=", "STAND_IN="+standIn)
	}
	ranktest.Equal(t, "the reversed GPUs", onPath("10").GPUs, []Identity{second, first})
	for fault, words := range map[string]string{"none": "HIP_VISIBLE_DEVICES", "uuid": "hipDeviceGetUuid: invalid device ordinal (101)", "pci": `"01:00.0" is not a PCI address`} {
		if list := onPath(fault); len(list.GPUs) > 0 || !strings.Contains(list.Err, words) {
			t.Errorf("the fault %q gives %+v, want an error with %q", fault, list, words)
		}
	}
}

func TestIdentityOnCards(t *testing.T) {
	if _, err := cuda.Load(); err != nil {
		t.Skipf("needs a GPU: %v", err)
	}
	gpus := ranktest.Must(GPUs())(t)
	s := ranktest.Must(settings.FromEnvironment())(t)
	ranktest.Equal(t, "an opened GPU", identify(ranktest.Must(tutti.OpenDevice(0))(t), s), gpus[0])
	slices.Reverse(gpus)
	var visible []string
	for i, gpu := range gpus {
		t.Log(gpu)
		ranktest.Equal(t, "the first GPU that is the same", slices.IndexFunc(gpus, gpu.Same), i)
		// The driver takes a UUID only as nvidia-smi prints it.
		_, rest, _ := strings.Cut(gpu.String(), " (GPU-")
		uuid, _, _ := strings.Cut(rest, ",")
		visible = append(visible, "GPU-"+uuid)
	}
	if len(gpus) == 1 {
		t.Log("this stayed on one GPU")
	}
	ranktest.Equal(t, "a child's GPUs", gpusOfChild(t, "CUDA_VISIBLE_DEVICES="+strings.Join(visible, ",")), gpuList{gpus, "<nil>"})
	ranktest.Equal(t, "a blind child's GPUs", gpusOfChild(t, "CUDA_VISIBLE_DEVICES=").GPUs, nil)
}
