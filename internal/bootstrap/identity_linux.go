package bootstrap

import (
	"os"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/launcher"
	"github.com/tutti/tutti/internal/settings"
)

// A processKey is a value of Member.Process.
type processKey = [16]byte

var thisProcess = sync.OnceValue(randomKey)

// thisMachine names the machine. It is equal in processes that can reach each other's abstract sockets.
var thisMachine = sync.OnceValue(func() string { return Kernel() + "/" + Namespace("net") })

// Kernel names the running kernel. It is equal in all containers of a machine.
var Kernel = sync.OnceValue(func() string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return HostName()
	}
	return strings.TrimSpace(string(boot))
})

// Namespace tells this process's namespace of a kind, such as "net", from the kernel's others.
func Namespace(kind string) string {
	name, _ := os.Readlink("/proc/self/ns/" + kind) // absent from kernels without namespaces
	return name
}

// HostName is for messages only: machines may share one.
func HostName() string {
	name, err := os.Hostname()
	if err != nil {
		return "an unnamed host"
	}
	return name
}

func thisMember() Member {
	m := Member{PID: os.Getpid(), Process: thisProcess(), JobRank: JobRank()}
	if unix.SchedGetaffinity(0, &m.CPUs) != nil { // the machine has more CPUs than a CPUSet holds
		for cpu := range runtime.NumCPU() {
			m.CPUs.Set(cpu)
		}
	}
	return m
}

// family holds the key that this process gives to the parties it leads. The first key that it uses
// or receives stays for good, so the communicators of one job find one GPU engine whoever leads them.
var family struct {
	once sync.Once
	key  [16]byte
}

func adoptFamily(key [16]byte) { family.once.Do(func() { family.key = key }) }

func leaderFamily(job string) [16]byte {
	if port := settings.Getenv("MASTER_PORT"); job == "" && port != "" { // a job of torchrun, whose groups may form in any order
		job = settings.Getenv("MASTER_ADDR") + ":" + port
	}
	if job == "" {
		launched, _ := launcher.Detect() // an error leaves no name
		job = launched.Name
	}
	if job != "" {
		key := derive("family of job", []byte(job))
		adoptFamily(key)
		return key
	}
	adoptFamily(randomKey())
	return family.key
}
