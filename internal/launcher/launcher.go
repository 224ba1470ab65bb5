// Package launcher reads what torchrun, srun, mpirun or Kubernetes tell a rank through its
// environment. It opens no connection.
package launcher

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/settings"
)

// A Job is what the innermost launcher says about this process.
type Job struct {
	Launcher   string // for messages; empty if there is none, and the process is a world of one
	Rank, Size int    // the rank may lie beyond the size
	Name       string // equal on the ranks of a host, and different between jobs there; may be empty
	OneHost    bool   // the launcher started every rank on this host

	port     int    // the default for the meeting point, with host
	nodeList string // its first node is the default host
}

// A kind of launcher is recognised by its variables for the rank and the size.
type kind struct {
	name       string
	rank, size string
	applies    func() bool // nil means always
	complete   func(*Job)  // may be nil
}

// kinds is ordered from the innermost: a rank inherits the variables of the launchers around its own.
var kinds = []kind{
	{"torchrun's variables", "RANK", "WORLD_SIZE", func() bool { return !isKubeflowPod() }, completeTorchrun},
	{"Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", nil, completeOpenMPI},
	{"MPICH's mpirun", "PMI_RANK", "PMI_SIZE", func() bool { return isSet(hydraLocalSize) }, completeHydra},
	{"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", isSlurmStep, completeSlurm},
	{"a PMI launcher", "PMI_RANK", "PMI_SIZE", nil, nil},
	{kubeflow, "RANK", "WORLD_SIZE", nil, completeTorchrun},
	{"a Kubernetes Indexed Job", podIndex, "WORLD_SIZE", nil, nil},
}

const (
	kubeflow       = "Kubeflow"
	podIndex       = "JOB_COMPLETION_INDEX"
	hydraLocalSize = "MPI_LOCALNRANKS"
)

// Detect returns this process's job, or an error if the variables describe only a part of one.
// Running alone instead would give wrong results in silence.
func Detect() (Job, error) {
	k := innermost()
	if k == nil {
		return Job{Size: 1}, refuseFragments()
	}
	job := Job{Launcher: k.name}
	var err error
	if job.Size, err = wholeNumber(k.size, 1, math.MaxInt32); err != nil {
		return Job{}, err
	}
	if job.Rank, err = wholeNumber(k.rank, 0, math.MaxInt32); err != nil {
		return Job{}, err
	}
	if pods := settings.Getenv("PET_NNODES"); k.name == kubeflow && pods != "" && number("PET_NNODES") < job.Size && number("PET_NPROC_PER_NODE") > 1 {
		return Job{}, &fault.JoinError{
			Problem: fmt.Sprintf("Kubeflow's RANK numbers the %s pods, but its WORLD_SIZE counts %d processes", pods, job.Size),
			Remedy:  "start the program with torchrun in each pod, or give each process its own RANK and LOCAL_RANK",
		}
	}
	if k.complete != nil {
		k.complete(&job)
	}
	return job, nil
}

func innermost() *kind {
	for i, k := range kinds {
		if isSet(k.rank) && isSet(k.size) && (k.applies == nil || k.applies()) {
			return &kinds[i]
		}
	}
	return nil
}

// Rank returns this process's rank, also where the rest of the job is not described, or -1.
func Rank() int {
	variable := "RANK"
	if k := innermost(); k != nil {
		variable = k.rank
	}
	rank, err := strconv.Atoi(settings.Getenv(variable))
	if err != nil {
		return -1
	}
	return max(rank, -1)
}

// isKubeflowPod reports whether RANK is that of a pod, in which no torchrun has replaced it.
func isKubeflowPod() bool { return isSet("PET_NODE_RANK") && !isSet("LOCAL_RANK") }

func completeTorchrun(job *Job) {
	if isSet("MASTER_PORT") {
		job.Name = settings.Getenv("MASTER_ADDR") + ":" + settings.Getenv("MASTER_PORT") + "/" + settings.Getenv("TORCHELASTIC_RESTART_COUNT")
		job.OneHost = number("LOCAL_WORLD_SIZE") == job.Size
	}
}

func completeOpenMPI(job *Job) {
	job.OneHost = number("OMPI_COMM_WORLD_LOCAL_SIZE") == job.Size
	if job.Name = cmp.Or(settings.Getenv("PMIX_NAMESPACE"), settings.Getenv("OMPI_MCA_ess_base_jobid")); job.Name == "" {
		job.Name = starter("OMPI_COMM_WORLD_RANK")
	}
}

func completeHydra(job *Job) {
	job.OneHost, job.Name = number(hydraLocalSize) == job.Size, starter(hydraLocalSize)
}

// isSlurmStep is false in a batch script and in salloc's shell, which have special step numbers or none.
func isSlurmStep() bool {
	const firstSpecial = 0xfffffff0
	step, err := strconv.ParseUint(settings.Getenv("SLURM_STEP_ID"), 10, 32)
	return err == nil && step < firstSpecial
}

func completeSlurm(job *Job) {
	id := settings.Getenv("SLURM_JOB_ID")
	job.Name = "slurm " + id + "." + settings.Getenv("SLURM_STEP_ID")
	job.OneHost = number("SLURM_STEP_NUM_NODES") == 1
	job.nodeList = settings.Getenv("SLURM_STEP_NODELIST")
	job.port = Port(crc32.ChecksumIEEE([]byte(id))/2 + uint32(number("SLURM_STEP_ID"))) // a job's steps get different ports
}

// Port maps a number to a port that lies below those that Kubernetes (from 30000) and the kernel
// (from 32768) hand out by default, and below torchrun's (from 29400).
func Port(n uint32) int { return 20000 + int(n%9400) }

func refuseFragments() error {
	for _, pair := range [][2]string{{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"}, {"PMI_SIZE", "PMI_RANK"}, {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"}} {
		if size := number(pair[0]); size > 1 && !isSet(pair[1]) {
			return &fault.JoinError{
				Problem: fmt.Sprintf("%s shows that a launcher started %d ranks, but %s is not set", pair[0], size, pair[1]),
				Remedy:  "pass the launcher's variables on to the program",
			}
		}
	}
	if isSet(podIndex) {
		return &fault.JoinError{
			Problem: podIndex + " shows a Kubernetes Indexed Job, which does not tell a pod how many there are",
			Remedy:  "set WORLD_SIZE to the Job's completions; or RANK=0 and WORLD_SIZE=1 if the pods work apart",
		}
	}
	if !slices.ContainsFunc([]string{"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}, isSet) {
		return nil
	}
	return &fault.JoinError{
		Problem: "the environment describes a job, but lacks " + missing("RANK", "WORLD_SIZE"),
		Remedy: "start the ranks with `tutti run`, torchrun, srun or mpirun, or give each RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT; " +
			"unset all four to run alone",
	}
}

// A Point is where rank 0 is found.
type Point struct {
	Address  string // HOST:PORT
	Source   string // the variables that name it, for messages
	Token    string // tells the job from another that may have been given the same point; may be empty
	Occupied bool   // torchrun's agent serves its store there
}

// MeetingPoint returns master, which is the value of TUTTI_MASTER, or else the launcher's own point.
func (job Job) MeetingPoint(master string) (Point, error) {
	switch {
	case master != "":
		host, port, err := net.SplitHostPort(master)
		if n, _ := strconv.Atoi(port); err != nil || n < 1 || n > math.MaxUint16 {
			return Point{}, &fault.JoinError{
				Problem: fmt.Sprintf("TUTTI_MASTER is %q", master),
				Remedy:  "set it to rank 0's host and a free port, such as node1:29600 or [fd00::1]:29600",
			}
		}
		return Point{Address: net.JoinHostPort(host, port), Source: "TUTTI_MASTER"}, nil
	case isSet("MASTER_ADDR") && isSet("MASTER_PORT"):
		port, err := wholeNumber("MASTER_PORT", 1, math.MaxUint16)
		return Point{
			Address:  net.JoinHostPort(strings.Trim(settings.Getenv("MASTER_ADDR"), "[]"), strconv.Itoa(port)),
			Source:   "MASTER_ADDR and MASTER_PORT",
			Occupied: settings.Getenv("TORCHELASTIC_USE_AGENT_STORE") == "True",
		}, err
	case job.nodeList != "":
		host, err := firstNode(job.nodeList)
		return Point{Address: net.JoinHostPort(host, strconv.Itoa(job.port)), Source: "Slurm's node list and step", Token: job.Name}, err
	}
	return Point{}, &fault.JoinError{
		Problem: fmt.Sprintf("nothing says where the %d ranks meet: they come from %s, and the environment lacks %s",
			job.Size, job.Launcher, missing("MASTER_ADDR", "MASTER_PORT")),
		Remedy: "give every rank TUTTI_MASTER=HOST:PORT, with rank 0's host and a free port",
	}
}

func isSet(name string) bool { return settings.Getenv(name) != "" }

func missing(names ...string) string { return strings.Join(slices.DeleteFunc(names, isSet), " and ") }

// number returns 0 for a variable that holds none.
func number(name string) int {
	n, _ := strconv.Atoi(settings.Getenv(name))
	return n
}

func wholeNumber(name string, least, most int) (int, error) {
	n, err := strconv.Atoi(settings.Getenv(name))
	if err != nil || n < least || n > most {
		remedy := fmt.Sprintf("set it to a whole number from %d", least)
		if most < math.MaxInt32 {
			remedy += fmt.Sprintf(" to %d", most)
		}
		return 0, &fault.JoinError{Problem: fmt.Sprintf("%s is %q", name, settings.Getenv(name)), Remedy: remedy}
	}
	return n, nil
}
