package clustertest

import (
	"fmt"
	"path/filepath"
	"testing"
)

func torchrun(t *testing.T) string { return need(t, "TEST_TORCHRUN", "torchrun") }

func TestTorchrunStatic(t *testing.T) {
	program, c := torchrun(t), newCluster(t, 2)
	const agent = "%s --nnodes 2 --node-rank %d --master-addr node0 --nproc-per-node %d --no-python RANK_PROGRAM"
	c.succeed(c.start(0, agent, program, 0, 2), c.start(1, agent, program, 1, 1))
	c.joined(c.Addr, 0, 0, 1)
}

func TestTorchrunOnOneHost(t *testing.T) {
	program, c := torchrun(t), newCluster(t, 1)
	c.succeed(c.start(0, "%s=crashed %s --standalone --max-restarts 1 --nproc-per-node 2 --no-python RANK_PROGRAM", crashVariable, program))
	c.joined(c.Addr, 0, 0)
}

// The store keeps the keys of the first try, and the agent whose workers were healthy counts no restart.
func TestTorchrunRestart(t *testing.T) {
	program, c := torchrun(t), newCluster(t, 2)
	const agent = "%s=crashed %s --nnodes 2 --rdzv-backend c10d --rdzv-endpoint node0:29400 --rdzv-id j --max-restarts 1 " +
		"--nproc-per-node 2 --no-python RANK_PROGRAM"
	c.succeed(c.start(0, agent, crashVariable, program), c.start(1, agent, crashVariable, program))
	c.await("restart 1")
	c.joined(c.Addr, 0, 0, 1, 1)
}

func TestPyTorchHoldsThePort(t *testing.T) {
	python, c := filepath.Join(filepath.Dir(torchrun(t)), "python"), newCluster(t, 2)
	c.write("first.py", `import subprocess, sys, torch.distributed as dist
store = dist.TCPStore("node0", 29500, is_master=True, wait_for_workers=False)
sys.exit(subprocess.call(sys.argv[1:]))`)
	const variables = "WORLD_SIZE=3 MASTER_ADDR=node0 MASTER_PORT=29500"
	c.succeed(
		c.start(0, "RANK=0 %s %s first.py RANK_PROGRAM", variables, python),
		c.start(0, "RANK=1 %s RANK_PROGRAM", variables),
		c.start(1, "RANK=2 %s RANK_PROGRAM", variables),
	)
	c.joined(c.Addr, 0, 0, 1)
}

// checkMpirun takes what starts four ranks on one host, and two on each of two.
func (c *cluster) checkMpirun(oneHost, twoHosts string) {
	c.succeed(c.start(0, "%s sh -c 'RANK_PROGRAM; true'", oneHost))
	c.joined(c.Addr, 0, 0, 0, 0)
	c.succeed(c.start(0, "%s env TUTTI_MASTER=node0:29600 RANK_PROGRAM", twoHosts))
	c.joined(c.Addr, 0, 0, 1, 1)
	c.succeed(c.start(0, "%s sh -c 'RANK_PROGRAM; true'", twoHosts))
	c.await("give every rank TUTTI_MASTER=HOST:PORT")
}

func TestOpenMPI(t *testing.T) {
	mpirun, c := need(t, "TEST_OPENMPI_MPIRUN", "mpirun.openmpi"), newCluster(t, 2)
	mpirun = fmt.Sprintf("TMPDIR=%s %s --allow-run-as-root --bind-to none --prtemca plm_ssh_agent %s -n 4 --host ", c.dir, mpirun, c.ssh)
	c.checkMpirun(mpirun+"node0:4", mpirun+"node0:2,node1:2")
}

func TestMPICH(t *testing.T) {
	mpirun, c := need(t, "TEST_MPICH_MPIRUN", "mpirun.mpich"), newCluster(t, 2)
	mpirun += " -launcher rsh -launcher-exec " + c.ssh + " -n 4 -hosts "
	c.checkMpirun(mpirun+"node0:4", mpirun+"node0:2,node1:2")
}
