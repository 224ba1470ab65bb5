package clustertest

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

const slurmConfiguration = `ClusterName=test
SlurmctldHost=node0
SlurmUser=root
AuthInfo=socket=DIR/munge.socket
StateSaveLocation=DIR/state
SlurmdSpoolDir=DIR/spool-%n
SlurmctldPidFile=DIR/slurmctld.pid
SlurmdPidFile=DIR/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
SelectType=select/linear
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
ReturnToService=2
NodeName=node[0-1] CPUs=2
PartitionName=all Nodes=ALL Default=YES
`

// startSlurm returns the variable that leads Slurm's programs to the cluster.
func (c *cluster) startSlurm() string {
	variable := "SLURM_CONF=" + c.write("slurm.conf", strings.ReplaceAll(slurmConfiguration, "DIR", c.dir))
	c.write("munge.key", strings.Repeat("not a secret ", 4))
	// All that a daemon starts ends with its pid namespace, in which the shell reaps orphans.
	const daemon = "%s exec unshare --pid --fork --kill-child --mount-proc sh -c '%s; true'"
	c.start(0, daemon, "", fmt.Sprintf("munged -F -f --key-file %s/munge.key -S %[1]s/munge.socket --pid-file %[1]s/munge.pid --seed-file %[1]s/seed", c.dir))
	c.await("Created 2 work threads")
	c.start(0, daemon, variable, "slurmctld -D")
	c.await("Running as primary controller")
	for host := range 2 {
		c.start(host, daemon, variable, "slurmd -D")
	}
	return variable
}

func TestSlurm(t *testing.T) {
	for _, program := range []string{"munged", "slurmctld", "slurmd", "srun", "sbatch"} {
		need(t, "", program)
	}
	c := newCluster(t, 2)
	slurm := c.startSlurm()
	c.succeed(c.start(0, "%s srun --nodes 2 --ntasks 3 RANK_PROGRAM", slurm))
	c.joined(c.Addr, 0, 0, 1)
	c.succeed(c.start(0, "%s srun --nodes 1 --ntasks 2 --mpi pmi2 RANK_PROGRAM", slurm))
	c.joined(c.Addr, 0, 0)

	example, err := filepath.Abs("../../../examples/cluster/job.sbatch")
	c.check(err)
	c.write("alone.sbatch", fmt.Sprintf("#!/bin/sh\n%s %s\n", c.self, rankArgument))
	const sbatch = "%s sbatch --wait --nodes 2 --ntasks-per-node 2 --output batch.out %s; cat batch.out"
	c.succeed(c.start(0, sbatch, slurm, example+" RANK_PROGRAM"))
	c.joined(c.Addr, 0, 0, 1, 1)
	c.succeed(c.start(0, sbatch, slurm, "alone.sbatch"))
	c.joined(c.Addr, 0)
}
