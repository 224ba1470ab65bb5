package launcher

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/settings"
)

const (
	torchrun   = " RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 MASTER_ADDR=n1 MASTER_PORT=29500 TORCHELASTIC_USE_AGENT_STORE=True "
	openMPI    = " OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=prterun-n1-7@1 "
	hydra      = " PMI_RANK=1 PMI_SIZE=3 MPI_LOCALNRANKS=2 "
	sbatch     = " SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_NTASKS=6 SLURM_JOB_NODELIST=n[01-03] "
	srun       = " SLURM_JOB_ID=77 SLURM_STEP_ID=0 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=6 SLURM_STEP_NUM_NODES=3 SLURM_STEP_NODELIST=n[01-03,07] "
	pod        = " JOB_COMPLETION_INDEX=1 "
	pytorchJob = " RANK=1 WORLD_SIZE=2 PET_NODE_RANK=1 PET_NNODES=2 PET_NPROC_PER_NODE=1 MASTER_ADDR=job-master-0 MASTER_PORT=23456 "
)

// within makes the variables the whole environment. The first value of a name counts.
func within(t *testing.T, variables string) {
	settings.Environ = func() []string { return strings.Fields(variables) }
	t.Cleanup(func() { settings.Environ = os.Environ })
}

func describe() (string, error) {
	job, err := Detect()
	if err != nil {
		return "", err
	}
	text := fmt.Sprintf("%d of %d", job.Rank, job.Size)
	switch {
	case job.Launcher == "":
		return text + " alone", nil
	case job.OneHost:
		return text + " on one host", nil
	}
	point, err := job.MeetingPoint(settings.Getenv("TUTTI_MASTER"))
	if text += " at " + point.Address; point.Occupied {
		text += " in the store"
	}
	return text, err
}

func TestLaunchers(t *testing.T) {
	const master = " TUTTI_MASTER=m:1 "
	for _, c := range [][2]string{
		{"", "0 of 1 alone"},
		{torchrun, "5 of 8 at n1:29500 in the store"},
		{"LOCAL_WORLD_SIZE=8" + torchrun, "5 of 8 on one host"},
		{"TORCHELASTIC_USE_AGENT_STORE=False" + torchrun, "5 of 8 at n1:29500"},
		{"TUTTI_MASTER=[fd00::1]:7" + torchrun, "5 of 8 at [fd00::1]:7"},
		{"RANK=0 WORLD_SIZE=2 MASTER_ADDR=fd00::1 MASTER_PORT=9", "0 of 2 at [fd00::1]:9"},
		{openMPI + master, "2 of 4 at m:1"},
		{openMPI + "MASTER_ADDR=n1 MASTER_PORT=9", "2 of 4 at n1:9"},
		{"OMPI_COMM_WORLD_LOCAL_SIZE=4" + openMPI, "2 of 4 on one host"},
		{hydra + master, "1 of 3 at m:1"},
		{"MPI_LOCALNRANKS=3" + hydra, "1 of 3 on one host"},
		{"PMI_RANK=1 PMI_SIZE=3" + master, "1 of 3 at m:1"},
		{srun + master, "3 of 6 at m:1"},
		{"SLURM_STEP_NUM_NODES=1" + srun, "3 of 6 on one host"},
		{sbatch, "0 of 1 alone"},
		{"SLURM_STEP_ID=4294967290" + srun, "0 of 1 alone"}, // salloc's shell
		{pod + "WORLD_SIZE=2 TUTTI_MASTER=job-0.ranks:29600", "1 of 2 at job-0.ranks:29600"},
		{pytorchJob, "1 of 2 at job-master-0:23456"},

		// The innermost wins.
		{torchrun + srun, "5 of 8 at n1:29500 in the store"},
		{torchrun + openMPI + hydra + pod, "5 of 8 at n1:29500 in the store"},
		{torchrun + pytorchJob, "5 of 8 at n1:29500 in the store"},
		{openMPI + srun + master, "2 of 4 at m:1"},
		{openMPI + pytorchJob, "2 of 4 at job-master-0:23456"},
		{hydra + srun + master, "1 of 3 at m:1"},
		{"PMI_RANK=3 PMI_SIZE=6 SLURM_STEP_NUM_NODES=1" + srun, "3 of 6 on one host"}, // srun --mpi=pmi2
		{srun + pod + master + "WORLD_SIZE=2", "3 of 6 at m:1"},
	} {
		within(t, c[0])
		if got, err := describe(); got != c[1] || err != nil {
			t.Errorf("%s: got %q, %v; want %q", c[0], got, err, c[1])
		}
		if rank := Rank(); !strings.HasPrefix(c[1], fmt.Sprint(rank, " of")) && (rank != -1 || !strings.HasSuffix(c[1], "alone")) {
			t.Errorf("%s: the rank is %d", c[0], rank)
		}
	}
}

func TestErrorsSayWhatToSet(t *testing.T) {
	for _, c := range [][2]string{
		{openMPI, "Open MPI's mpirun, and the environment lacks MASTER_ADDR and MASTER_PORT; give every rank TUTTI_MASTER=HOST:PORT"},
		{hydra + srun, "TUTTI_MASTER=HOST:PORT"}, // the step is that of mpirun's daemons
		{pod, "set WORLD_SIZE to the Job's completions"},
		{pod + "WORLD_SIZE=2", "TUTTI_MASTER=HOST:PORT"},
		{hydra + "TUTTI_MASTER=n1", `TUTTI_MASTER is "n1"`},
		{hydra + "TUTTI_MASTER=n1:0", `TUTTI_MASTER is "n1:0"`},
		{"SLURM_STEP_NODELIST=n[1-" + srun, `SLURM_STEP_NODELIST is "n[1-"`},
		{"SLURM_PROCID=x" + srun, `SLURM_PROCID is "x"`},
		{"WORLD_SIZE=16 PET_NPROC_PER_NODE=8" + pytorchJob, "start the program with torchrun in each pod"},
	} {
		within(t, c[0])
		if got, err := describe(); !errors.As(err, new(*fault.JoinError)) || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%s: got %q, %v; want %q", c[0], got, err, c[1])
		}
	}
}

func TestSlurmStepsMeetApart(t *testing.T) {
	seen := map[string]bool{}
	for _, step := range []string{"", "SLURM_STEP_ID=1", "SLURM_JOB_ID=78", "SLURM_JOB_ID=78 SLURM_STEP_ID=1"} {
		within(t, step+srun)
		text, err := describe()
		if err != nil || !strings.HasPrefix(text, "3 of 6 at n01:2") || seen[text] {
			t.Errorf("%q gives %q, %v, after %v", step, text, err, seen)
		}
		seen[text] = true
	}
}

func TestFirstNode(t *testing.T) {
	for list, want := range map[string]string{
		"n1": "n1", "a,b": "a", "n[01-03,07]": "n01", "n[9,10],m[1-2]": "n9", "gpu-a,n[1-2]": "gpu-a",
		"r[1-2]n[03,4]-ib.site": "r1n03-ib.site", "10.0.0.[4-5]": "10.0.0.4",
		"": "", ",n": "", "n[": "", "n[]": "", "n[a-b]": "", "n]": "",
	} {
		if got, err := firstNode(list); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q, %v", list, got, err)
		}
	}
}

func TestStarterLooksThroughScripts(t *testing.T) {
	const variable = "LAUNCHER_TEST_RANK"
	if os.Getenv(variable) != "" {
		fmt.Println(starter(variable))
		return
	}
	rank := exec.Command("sh", "-c", `"$0" -test.run=TestStarter; true`, os.Args[0])
	rank.Env = append(os.Environ(), variable+"=1", "GORACE=atexit_sleep_ms=0")
	if out, err := rank.Output(); err != nil || !strings.HasPrefix(string(out), fmt.Sprintf("process %d of ", os.Getpid())) {
		t.Errorf("got %q, %v", out, err)
	}
}
