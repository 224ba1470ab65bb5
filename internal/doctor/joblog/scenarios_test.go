package joblog_test

import (
	"fmt"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A scenario is a job with one fault, and what the doctor must say of it.
type scenario struct {
	name    string
	verdict evidence.Verdict
	blamed  bool   // the bad rank is the culprit; otherwise nobody is
	says    string // in the detail, the remedy or a note
	play    func(j *job)
}

const (
	environment = evidence.Environment
	missing     = evidence.Missing
	mismatch    = evidence.Mismatch
	unknown     = evidence.Undecided
)

// atStart has the bad rank warn while the communicator is made.
func atStart(warning string) func(*job) {
	return func(j *job) {
		j.each(j.start)
		j.warn(j.bad, "%s", warning)
		j.raise(j.bad, "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:268, unhandled system error, NCCL version 2.27.3")
		j.torchrunSays(j.bad, 1)
	}
}

// inTraining has the bad rank warn, and all time out.
func inTraining(warning string) func(*job) {
	return func(j *job) {
		j.running()
		j.warn(j.bad, "%s", warning)
		j.othersTimeOut()
	}
}

func raises(exception string) func(*job) {
	return func(j *job) {
		j.running()
		j.raise(j.bad, exception)
		j.othersLosePeer()
		j.torchrunSays(j.peer, -6) // the first failure on its own host
	}
}

func ends(status int) func(*job) {
	return func(j *job) {
		j.running()
		j.othersLosePeer()
		j.torchrunSays(j.peer, 1)
		j.torchrunSays(j.bad, status)
	}
}

// kernelSays has all ranks time out, and a line in the bad rank's dmesg.
func kernelSays(line func(j *job) string) func(*job) {
	return func(j *job) {
		j.running()
		j.each(func(rank int) { j.timeout(rank, 41, "ALLREDUCE", 1024) })
		j.files = map[string]string{"dmesg-" + host(j.bad) + ".txt": "[ 1.5] eth0: link up\n" + line(j) + "\n"}
	}
}

func xid(j *job, number int) string {
	return fmt.Sprintf("NVRM: Xid (PCI:0000:%x:00): %d, pid='<unknown>', name=<unknown>, Ch 0", 0x1b+0x10*(j.bad%perHost), number)
}

// stalls has the bad rank stall while the kernel of a host, given by a rank on it, kills a process.
func stalls(on func(j *job) int, line string) func(*job) {
	return func(j *job) {
		j.running()
		j.othersTimeOut()
		j.files = map[string]string{"dmesg-" + host(on(j)) + ".txt": strings.ReplaceAll(line, "PID", fmt.Sprint(pid(j.bad))) + "\n"}
	}
}

func killedBeside(on func(j *job) int, line string) func(*job) {
	return func(j *job) {
		ends(-9)(j)
		j.files = map[string]string{"dmesg-" + host(on(j)) + ".txt": line + "\n"}
	}
}

func ownHost(j *job) int   { return j.bad }
func otherHost(j *job) int { return j.peer }

// differs has the bad rank make another last call than the rest.
func differs(op string, count int) func(*job) {
	return func(j *job) {
		j.running()
		j.steps(3)
		j.others(func(rank int) { j.call(rank, "AllReduce", 1024, 0) })
		if op != "" {
			j.call(j.bad, op, count, 0)
		}
	}
}

var scenarios = []scenario{
	{"shm, old", environment, true, "--shm-size", atStart("Call to posix_fallocate failed : No space left on device")},
	{"shm", environment, true, "--shm-size", atStart("Error: failed to extend /dev/shm/nccl-Ab3 to 9637892 bytes")},
	{"one GPU", environment, false, "local rank", atStart("Multiple Ranks are using the same GPU/Partition")},
	{"connect", environment, false, "10.0.0.2, which is node2", atStart("socketStartConnect: Connect to 10.0.0.2<40001> failed : No route to host")},
	{"connect, new", environment, false, "NCCL_SOCKET_IFNAME", atStart("socketPollConnect: connect to 172.17.0.1<7> returned Connection refused, exceeded error retry count (35)")},
	{"connect, old", environment, false, "NCCL_SOCKET_IFNAME", atStart("Call to connect failed : Connection timed out")},
	{"no interface", environment, true, "NCCL_SOCKET_IFNAME", atStart("Bootstrap : no socket interface found")},
	{"no subnet", environment, true, "NCCL_COMM_ID", atStart("Net : No interface found in the same subnet as remote address 10.1.1.1<5>")},
	{"locked memory", environment, true, "ulimit -l", atStart("Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory")},
	{"NVLS", environment, false, "NCCL_NVLS_ENABLE", atStart("Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1 'invalid argument'.")},
	{"NVLS, old", environment, false, "NCCL_NVLS_ENABLE", func(j *job) {
		j.each(j.start)
		j.say(j.bad, "%s transport/nvls.cc:158 NCCL WARN Cuda failure 1 'invalid argument'", header(j.bad))
	}},
	{"no listener", environment, true, "NCCL_SOCKET_IFNAME", atStart("NET/Socket : No usable listening interface found")},
	{"no family", environment, true, "NCCL_SOCKET_IFNAME", atStart("Net : Socket creation failed : Address family not supported by protocol")},
	{"shm segment", environment, true, "--shm-size", atStart("Error while creating shared memory segment /dev/shm/nccl-Ab3 (size 9637888)")},
	{"sizes of the job", environment, false, "WORLD_SIZE", atStart("Bootstrap Root : mismatch in rank count from procs 8 : 4")},
	{"versions", environment, false, "one version", atStart("Mismatched NCCL version detected : rank 0 version 22703 rank 4 version 22304")},
	{"banners", environment, false, "2.21.5", func(j *job) { j.say(j.bad, "NCCL version 2.21.5+cuda12.4"); j.each(j.start) }},
	{"out of step", environment, false, "stray", atStart("Message truncated : received 1024 bytes instead of 256")},
	{"magic", environment, false, "stray", atStart("socketFinalizeAccept: wrong magic 1 != 2")},
	{"rank claimed", environment, false, "WORLD_SIZE", atStart("Bootstrap Root : rank 1 of 8 ranks has already checked in")},
	{"RDMA", environment, false, "NCCL_IB_GID_INDEX", inTraining("NET/IB : Got completion from peer 10.0.0.2<5> with status=12 opcode=0 len=0 vendor err 129 (Recv)")},
	{"RDMA, old", environment, false, "NCCL_IB_GID_INDEX", inTraining("NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129")},
	{"RDMA, new", environment, false, "NCCL_IB_GID_INDEX", inTraining("NET/IB: Got completion from peer 10.0.0.2<5> with status=IBV_WC_RETRY_EXC_ERR(12) vendor_err=129")},
	{"flushed", unknown, false, "", func(j *job) {
		j.running()
		j.warn(j.peer, "NET/IB : Got completion from peer 10.0.0.2<5> with status=5 opcode=0 len=0 vendor err 249 (Recv)")
	}},
	{"truncated", mismatch, false, "counts", inTraining("NET/Socket : peer 10.0.0.1<5> message truncated : receiving 4096 bytes instead of 2048")},
	{"chunks", mismatch, false, "counts", inTraining("NET/IB : req 0/1 tag 0 peer 10.0.0.1<5> collective mismatch error, local size 8 remote size 4")},
	{"port", environment, false, "MASTER_PORT", func(j *job) {
		j.say(0, "[W socket.cpp:464] [c10d] The server socket has failed to bind to [::]:29500 (errno: 98 - Address already in use).")
		j.raise(0, "torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address. port: 29500, name: EADDRINUSE")
	}},
	{"loopback", environment, false, "GLOO_SOCKET_IFNAME", func(j *job) {
		j.say(j.bad, "[W304 10:00:00.1 ProcessGroupGloo.cpp:7] Warning: Unable to resolve hostname to a (local) address. Using the loopback address as fallback.")
		j.raise(j.peer, "RuntimeError: Gloo connectFullMesh failed with [pair.cc:144] no error, remote=[127.0.0.1]:4000")
	}},
	{"gloo's sizes", mismatch, false, "shapes", func(j *job) {
		j.say(j.bad, "  what():  [enforce fail at pair.cc:456] op.preamble.length <= op.nbytes. 668 vs 336.")
		j.others(func(rank int) { j.raise(rank, "RuntimeError: [gloo/pair.cc:5] Connection closed by peer [10.0.0.1]:5") })
		j.torchrunSays(j.bad, -6)
	}},
	{"fingerprints", mismatch, true, "same calls", func(j *job) {
		const text = "RuntimeError: Detected mismatch between collectives on ranks. Rank %d is running collective: CollectiveFingerPrint(OpType=%s), " +
			"but Rank %d is running collective: CollectiveFingerPrint(OpType=%s)."
		j.others(func(rank int) { j.raise(rank, fmt.Sprintf(text, rank, "ALLREDUCE", j.bad, "BARRIER")) })
		j.raise(j.bad, fmt.Sprintf(text, j.bad, "BARRIER", j.peer, "ALLREDUCE"))
	}},

	{"never joined", missing, true, "never began", func(j *job) { j.others(j.start) }},
	{"silent", missing, true, "timed out", func(j *job) { j.running(); j.othersTimeOut(); j.torchrunSays(j.peer, -6) }},
	{"silent, without NCCL's lines", missing, true, "timed out", func(j *job) { j.othersTimeOut(); j.torchrunSays(j.bad, -15) }},
	{"silent under gloo", missing, true, "timed out", func(j *job) {
		j.others(func(rank int) {
			j.raise(rank, "RuntimeError: [/pytorch/third_party/gloo/gloo/transport/tcp/unbound_buffer.cc:78] "+
				"Timed out waiting 5000ms for recv operation to complete")
		})
		j.torchrunSays(j.bad, -15)
	}},
	{"another operation", mismatch, true, "", func(j *job) { j.othersTimeOut(); j.timeout(j.bad, 41, "BROADCAST", 1024) }},
	{"another size", mismatch, true, "", func(j *job) { j.othersTimeOut(); j.timeout(j.bad, 41, "ALLREDUCE", 512) }},
	{"all stuck", environment, false, "NCCL_P2P_DISABLE", func(j *job) {
		j.running()
		j.each(func(rank int) { j.timeout(rank, 1, "ALLREDUCE", 1) })
	}},
	{"a call skipped", missing, true, "", differs("", 0)},
	{"another call", mismatch, true, "", differs("AllGather", 1024)},
	{"another count", mismatch, true, "", differs("AllReduce", 1000)},
	{"no receive", missing, true, "", func(j *job) {
		j.running()
		j.each(func(rank int) {
			for peer := range size {
				if j.call(rank, "Send", 8, peer); rank != j.bad || peer != j.peer {
					j.call(rank, "Recv", 8, peer)
				}
			}
		})
	}},

	{"exception", missing, true, "KeyError: 'label', at data.py:17", raises("KeyError: 'label'")},
	{"exception of any name", missing, true, "Diverged", raises("Diverged")},
	{"GPU memory", missing, true, "GPU memory", raises("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.")},
	{"CUDA error", missing, true, "illegal memory access", raises("RuntimeError: CUDA error: an illegal memory access was encountered")},
	{"NCCL's CUDA error", missing, true, "GPU memory", inTraining("Cuda failure 2 'out of memory'")},
	{"ECC", environment, true, "Xid", raises("RuntimeError: CUDA error: uncorrectable ECC error encountered")},
	{"SIGKILL", missing, true, "SIGKILL", ends(-9)},
	{"SIGSEGV", missing, true, "SIGSEGV", ends(-11)},
	{"exit", missing, true, "exited", ends(3)},
	{"Slurm's memory limit", missing, true, "host memory", func(j *job) {
		ends(-9)(j)
		j.say(size, "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed.")
	}},
	{"out-of-memory killer", missing, true, "host memory", func(j *job) {
		j.running()
		j.othersTimeOut()
		j.files = map[string]string{"syslog": fmt.Sprintf("Mar  4 10:00:01 %s kernel: Out of memory: Killed process %d (python) total-vm:9kB\n", host(j.bad), pid(j.bad))}
	}},
	{"a kill in the host's dmesg", missing, true, "host memory", stalls(ownHost, "[ 9.5] Out of memory: Killed process PID (train)")},
	{"a kill of another pid", missing, true, "All ranks timed out", stalls(ownHost, "[ 9.5] Out of memory: Killed process 77 (python)")},
	{"a kill of that pid on another host", missing, true, "All ranks timed out", stalls(otherHost, "[ 9.5] Out of memory: Killed process PID (python)")},
	{"a kill the day before", missing, true, "another job", stalls(ownHost, "[Tue Mar  3 08:00:00 2026] Out of memory: Killed process PID (python)")},
	{"a kill in another zone", missing, true, "host memory", stalls(ownHost, "[Tue Mar  3 23:00:00 2026] Out of memory: Killed process PID (python)")},
	{"a kill beside a stuck call", environment, false, "77 (cron)", kernelSays(func(*job) string { return "Out of memory: Killed process 77 (cron)" })},
	{"a kill in a container", missing, true, "host memory", killedBeside(ownHost, "Out of memory: Killed process 90210 (pt_main_thread)")},
	{"a kill at a container's limit", missing, true, "host memory", killedBeside(ownHost, "Memory cgroup out of memory: Killed process 90210 (train)")},
	{"a SIGKILL beside another's kill", missing, true, "died of SIGKILL", killedBeside(ownHost, "Out of memory: Killed process 77 (cron)")},
	{"a SIGKILL beside another host's kill", missing, true, "died of SIGKILL", killedBeside(otherHost, "Out of memory: Killed process 77 (python)")},
	{"Xid", environment, true, "Xid 79", kernelSays(func(j *job) string { return "[ 99.1] " + xid(j, 45) + "\n[ 99.2] " + xid(j, 79) })},
	{"harmless Xid", environment, false, "", kernelSays(func(j *job) string { return "[ 99.1] " + xid(j, 63) })},
	{"last month's Xid", environment, false, "another job", kernelSays(func(j *job) string { return "[Wed Feb  4 10:00:00 2026] " + xid(j, 79) })},
	{"caught exception", missing, true, "timed out", func(j *job) {
		j.running()
		j.say(j.peer, "Traceback (most recent call last):\n  File \"retry.py\", line 3, in get\nOSError: try again")
		j.othersTimeOut()
	}},

	{"healthy", evidence.Healthy, false, "", func(j *job) {
		j.each(j.start)
		j.warn(j.bad, "socketFinalizeAccept: wrong magic 1 != 2")
		j.each(func(rank int) { j.comm(rank, "Init COMPLETE") })
		j.steps(2)
		j.each(func(rank int) { j.comm(rank, "Destroy COMPLETE") })
	}},
	{"still running", unknown, false, "", func(j *job) { j.running(); j.steps(2) }},
	{"one host's log", unknown, false, "", func(j *job) {
		j.running()
		j.othersTimeOut()
		for rank := range perHost {
			j.streams[j.bad/perHost*perHost+rank] = nil
		}
	}},
	{"stopped before they spoke", unknown, false, "", func(j *job) { j.running(); j.timeout(j.peer, 41, "ALLREDUCE", 1); j.torchrunSays(j.peer, -6) }},
}
