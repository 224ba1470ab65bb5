package bootstrap

import (
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/launcher"
	"github.com/tutti/tutti/internal/settings"
)

func meetingWith(t *testing.T, variables string) (Meeting, error) {
	for _, pair := range strings.Fields(variables) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	return FromEnvironment(must(settings.FromEnvironment()))
}

func loopbackPort(address string) venue {
	return portVenue{Point: launcher.Point{Address: address, Source: "MASTER_ADDR and MASTER_PORT"}}
}

func TestEnvironment(t *testing.T) {
	for _, c := range []struct {
		variables  string
		rank, size int
		venue      venue // nil if it does not matter
	}{
		{"", 0, 1, nil},
		{"PMI_SIZE=1 TUTTI_JOB=j", 0, 1, nil},
		{"RANK=0 WORLD_SIZE=1", 0, 1, nil},
		{"RANK=1 WORLD_SIZE=2 TUTTI_JOB=j", 1, 2, newJobVenue("j")},
		{"RANK=1 WORLD_SIZE=2 TUTTI_JOB=j MASTER_ADDR=localhost MASTER_PORT=9", 1, 2, newJobVenue("j")},
		{"RANK=2 WORLD_SIZE=3 MASTER_ADDR=localhost MASTER_PORT=9 PMI_SIZE=8", 2, 3, loopbackPort("localhost:9")},
		{"RANK=0 WORLD_SIZE=2 MASTER_ADDR=[::1] MASTER_PORT=9", 0, 2, loopbackPort("[::1]:9")},
		{"RANK=0 WORLD_SIZE=2 MASTER_ADDR=0.0.0.0 MASTER_PORT=9", 0, 2, loopbackPort("127.0.0.1:9")},
		{"RANK=1 WORLD_SIZE=2 TUTTI_MASTER=n1:9", 1, 2, portVenue{launcher.Point{Address: "n1:9", Source: "TUTTI_MASTER"}, true}},
		{"RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=n1 MASTER_PORT=9", 1, 2, newJobVenue("torchrun's variables n1:9/")},
	} {
		t.Run(c.variables, func(t *testing.T) {
			m, err := meetingWith(t, c.variables)
			if err != nil || m.Rank != c.rank || m.Size != c.size || c.venue != nil && m.venue != c.venue {
				t.Errorf("got %+v, %v", m, err)
			}
		})
	}
}

func TestBadEnvironment(t *testing.T) {
	for variables, want := range map[string]string{
		"RANK=0":                 "lacks WORLD_SIZE",
		"MASTER_PORT=9":          "lacks RANK and WORLD_SIZE",
		"RANK=0 WORLD_SIZE=2":    "lacks MASTER_ADDR and MASTER_PORT",
		"RANK=1 WORLD_SIZE=1":    "rank 1 is out of range",
		"RANK=x WORLD_SIZE=2":    `RANK is "x"`,
		"RANK=-1 WORLD_SIZE=2":   `RANK is "-1"`,
		"RANK=0 WORLD_SIZE=0":    `WORLD_SIZE is "0"`,
		"RANK=0 WORLD_SIZE=1025": "from 1 to 1024",
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=65536": `MASTER_PORT is "65536"`,

		"OMPI_COMM_WORLD_SIZE=2": "OMPI_COMM_WORLD_SIZE shows that a launcher started 2 ranks",
		"PMI_SIZE=3":             "PMI_SIZE",
		"SLURM_STEP_NUM_TASKS=4": "SLURM_STEP_NUM_TASKS",
	} {
		t.Run(variables, func(t *testing.T) {
			_, err := meetingWith(t, variables)
			_ = wantError[*fault.JoinError](t, err, want)
		})
	}
}

func TestWhereIDsTravel(t *testing.T) {
	const twoHosts = "RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_PORT=9 "
	for variables, want := range map[string]bool{
		"":                                      false,
		"TUTTI_INTERFACE=eth0":                  true,
		twoHosts + "MASTER_ADDR=n1":             true,
		twoHosts + "MASTER_ADDR=n1 TUTTI_JOB=j": false,
		twoHosts + "MASTER_ADDR=n1 LOCAL_WORLD_SIZE=4 TUTTI_INTERFACE=eth0": false,
		twoHosts + "MASTER_ADDR=localhost TUTTI_INTERFACE=eth0":             false,
		"MASTER_ADDR=n1 MASTER_PORT=9":                                      true,
		"PMI_RANK=0 PMI_SIZE=4 MPI_LOCALNRANKS=2":                           true,
		"PMI_RANK=0 PMI_SIZE=4 MPI_LOCALNRANKS=4":                           false,
	} {
		t.Run(variables, func(t *testing.T) {
			_, _ = meetingWith(t, variables)
			if got := idsTravel(settings.Getenv("TUTTI_INTERFACE")); got != want {
				t.Errorf("got %v", got)
			}
		})
	}
}
