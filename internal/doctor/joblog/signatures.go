package joblog

import "github.com/tutti/tutti/internal/doctor/evidence"

// A signature is a kind of line that tells of trouble.
type signature struct {
	phrases []string                     // any one marks it; none if a reader of its own finds it
	context []string                     // if given, one of these must be near
	refine  func(text []byte) *signature // if set, it gives the signature from the phrase on, or nil

	role         evidence.Role
	verdict      evidence.Verdict
	what, remedy string // what completes a sentence about the writer

	own         bool // the process failed by itself, not in communication
	blames      bool // the writer is at fault; own implies this
	aside       bool // it does not show that the writer was held up by others
	byNCCL      bool // NCCL writes it, and it does no harm as INFO
	survivable  bool // it counts only if the writer did not go on
	onlyAsError bool // it does no harm as a warning
}

// signatures lists causes in the order in which they are believed, then symptoms, then hints. What
// cannot be the effect of another rank's failure comes before what can.
var signatures = []*signature{
	gpuFault, nodeLost, hostMemory,
	sharedMemory, duplicateGPU, noInterface, lockedMemory, nvlsFault, versionMismatch, rankClaimed, tuttiSetup,
	gpuMemory, killed, crashed, programXid, linkFault, cudaError,
	tuttiDeadlock, tuttiMismatch, detailMismatch, glooMismatch, tuttiInput, tuttiCapacity, tuttiMisuse, exception, portInUse, ncclMismatch,
	tuttiDevice, tuttiPeer, tuttiUnreachable, tuttiTimeout, barrierMissed,
	abortedItself, exited, outOfStep, glooLoopback, retriesExhausted, cannotConnect, noUniqueID, deepEPTimeout,

	watchdogTimeout, glooTimeout, tuttiWaiting, peerClosed, glooClosed, flushed, completion, pendingWork, communicationError,
	timeLimit, ncclWarning, dumpSignal, stopped,

	lesserXid, noInfiniBand, overSockets, overP2P, unresolvedHost,
}

func environment(s signature) *signature {
	s.role, s.verdict = evidence.Cause, evidence.Environment
	return &s
}

// Faults of the host, the network or the settings.
var (
	sharedMemory = environment(signature{
		phrases: []string{"posix_fallocate failed", "failed to extend /dev/shm/nccl-", "Error while creating shared memory segment"},
		byNCCL:  true, blames: true,
		what: "ran out of shared memory in /dev/shm",
		remedy: "Give the container more (--shm-size=1g; in Kubernetes a memory-backed emptyDir), and delete stale /dev/shm/nccl-* files. " +
			"NCCL_SHM_DISABLE=1 is a stopgap.",
	})
	duplicateGPU = environment(signature{
		phrases: []string{"Duplicate GPU detected", "Multiple Ranks are using the same GPU"}, byNCCL: true,
		what:   "found two ranks on one GPU",
		remedy: "Set the device from the local rank before any collective, and start no more ranks on a host than it has GPUs.",
	})
	noInterface = environment(signature{
		phrases: []string{
			"no socket interface found", "No usable listening interface found", "No interface found in the same subnet",
			"Socket creation failed : Address family not supported",
		},
		byNCCL: true, blames: true, survivable: true,
		what:   "found no usable network interface",
		remedy: "Make NCCL_SOCKET_IFNAME, and NCCL_COMM_ID if it is set, name an interface that the host has; a comma list is allowed.",
	})
	lockedMemory = environment(signature{
		phrases: []string{"Call to ibv_reg_mr", "Call to ibv_create_cq", "Call to ibv_create_qp"}, context: []string{"Cannot allocate memory"},
		byNCCL: true, blames: true, survivable: true,
		what:   "could not register memory for RDMA, since the limit on locked memory is too low",
		remedy: "Set ulimit -l unlimited, and check it inside the launcher.",
	})
	nvlsFault = environment(signature{
		phrases: []string{"Failed to bind NVLink SHARP"}, byNCCL: true, survivable: true,
		what:   "could not set up NVLink SHARP, which points to the Fabric Manager or an NVSwitch",
		remedy: "Restart the Fabric Manager or the host. NCCL_NVLS_ENABLE=0 is a stopgap.",
	})
	versionMismatch = environment(signature{
		phrases: []string{"Mismatched NCCL version detected"}, byNCCL: true,
		what: "found that ranks run different versions of NCCL", remedy: "Install one version of NCCL on all hosts.",
	})
	rankClaimed = environment(signature{
		phrases: []string{"ranks has already checked in", "Bootstrap Root : mismatch in"}, byNCCL: true,
		what:   "found that two processes claim one rank, or that ranks disagree on the size of the job",
		remedy: "Correct RANK and WORLD_SIZE, or the launcher's options that set them.",
	})
	outOfStep = environment(signature{
		phrases: []string{"Message truncated : received ", "wrong magic"}, byNCCL: true, survivable: true,
		what:   "got a message that does not fit NCCL's bootstrap",
		remedy: "Compare the versions and settings of NCCL on all hosts, then look for a stray connection, such as a port scan or another job.",
	})
	cannotConnect = environment(signature{
		phrases: []string{"Connect to ", "exceeded error retry count", "Call to connect failed", "Call to connect returned", "exceeded retries"},
		context: []string{"> failed", "socketStartConnect", "socketPollConnect", "Call to connect", "> returned "}, byNCCL: true, survivable: true,
		what: "could not connect to a peer",
		remedy: "Compare the hosts' Bootstrap lines, and set NCCL_SOCKET_IFNAME to an interface that all can reach; in containers, use the " +
			"host's network. Otherwise check the firewall, and that the peer was alive.",
	})
	retriesExhausted = environment(signature{
		what: "ran out of RDMA retries (status 12) with a peer",
		remedy: "If it was the first transfer, check NCCL_IB_GID_INDEX and test the pair with perftest. If it came later, check the link, " +
			"congestion and the peer; NCCL_IB_TIMEOUT helps only then.",
	})
	portInUse = environment(signature{
		phrases: []string{"The server socket has failed to listen"}, context: []string{"EADDRINUSE", "ddress already in use"},
		onlyAsError: true, survivable: true,
		what:   "could not listen, since the port is in use",
		remedy: "End the job that holds MASTER_PORT or choose another; in a program, bind port 0 and keep the socket.",
	})
	glooLoopback = environment(signature{
		phrases: []string{"connectFullMesh failed"},
		what:    "could not connect gloo's ranks",
		remedy:  "Set GLOO_SOCKET_IFNAME to an interface that all hosts can reach, and make each host's name resolve to its address.",
	})
	linkFault = environment(signature{
		own: true, what: "met a fault of a GPU's memory or of NVLink",
		remedy: "Look for Xid lines in dmesg on that host, and take it out of service if the fault returns.",
	})
	gpuFault = environment(signature{
		phrases: []string{"fallen off the bus and is not responding"}, own: true,
		remedy: "Reset the GPU or restart the host, and take it out of service if the fault returns.",
	})
	nodeLost = environment(signature{
		aside: true, what: "Slurm lost a node of the job, or took it away", remedy: "See the node's state with scontrol show node, and start the job again.",
	})
	tuttiSetup       = environment(signature{})
	tuttiDevice      = environment(signature{})
	tuttiUnreachable = environment(signature{})
	tuttiCapacity    = environment(signature{aside: true, survivable: true})
)

func mismatch(s signature) *signature {
	s.role, s.verdict = evidence.Cause, evidence.Mismatch
	return &s
}

// Calls that differ. Whoever notices may well be right.
var (
	ncclMismatch = mismatch(signature{
		phrases: []string{"collective mismatch error", "message truncated : receiving "}, byNCCL: true,
		what:   "received a message of another size than expected, so ranks differ in a count or in NCCL's settings",
		remedy: "Compare the ranks' counts (NCCL_DEBUG_SUBSYS=INIT,COLL logs them) and their \"set by environment\" lines.",
	})
	glooMismatch = mismatch(signature{
		phrases: []string{"op.preamble.length <= op.nbytes"},
		what:    "received more than fits the buffer, so that tensor is smaller than a neighbour's; either may be the odd one",
		remedy:  "Compare the shapes of the tensors on all ranks; the flight recorder's dumps have them.",
	})
	detailMismatch = mismatch(signature{
		phrases: []string{"Detected mismatch between collectives on ranks"},
		what:    "found that ranks make different collectives", remedy: "Make the same calls, in the same order and with the same shapes, on all ranks.",
	})
	tuttiMismatch = mismatch(signature{})
	tuttiInput    = mismatch(signature{aside: true, survivable: true}) // all ranks report one rank's bad ids or table
	tuttiDeadlock = &signature{role: evidence.Cause, verdict: evidence.Deadlock}
)

func missing(s signature) *signature {
	s.role, s.verdict = evidence.Cause, evidence.Missing
	return &s
}

const findHoldUp = "See what it was doing: its own output, or py-spy dump while the job hangs. Uneven batches and branches on the rank are common."

// Ranks that fail by themselves, or that others name as absent.
var (
	hostMemory = missing(signature{
		phrases: []string{"ut of memory: Kill", "oom-kill event", "oom_kill event", "OOMKilled"}, own: true,
		what:   "was killed for lack of host memory",
		remedy: "Raise the job's memory limit, or use less: fewer loader workers, less prefetching, no whole checkpoint on every rank.",
	})
	gpuMemory = missing(signature{
		phrases: []string{"CUDA out of memory", "HIP out of memory"}, own: true, survivable: true, onlyAsError: true,
		what: "ran out of GPU memory", remedy: "Use a smaller batch or shard more, and check with nvidia-smi that nothing else holds memory on that GPU.",
	})
	cudaError = missing(signature{
		phrases: []string{"CUDA error: ", "Cuda failure "}, own: true, byNCCL: true, survivable: true, onlyAsError: true,
		what: "met a CUDA error", remedy: "Run with CUDA_LAUNCH_BLOCKING=1 to find the kernel, and look for Xid lines in dmesg on that host.",
	})
	programXid = missing(signature{own: true, remedy: "This is usually a kernel of the program; find it with CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer."})
	killed     = missing(signature{
		own: true, what: "died of SIGKILL", remedy: "If nobody sent that, look for the out-of-memory killer in dmesg on that host.",
	})
	crashed = missing(signature{
		phrases: []string{"Fatal Python error: Segmentation", "Fatal Python error: Bus", "Caught signal 11 (", "Caught signal 7 (", "Segmentation fault"},
		own:     true, what: "crashed", remedy: "Get its stack from a core dump, or with PYTHONFAULTHANDLER=1. A bus error often means that /dev/shm is full.",
	})
	exception     = missing(signature{own: true, what: "raised", remedy: "Correct that error; what the other ranks report follows from it."})
	abortedItself = missing(signature{own: true, what: "died of SIGABRT", remedy: "Read the end of its output."})
	exited        = missing(signature{own: true, what: "exited with an error, and reported no trouble with other ranks", remedy: "Read the end of its output."})
	noUniqueID    = missing(signature{
		phrases: []string{"is setting up NCCL communicator and retrieving ncclUniqueId"},
		what:    "waited in vain for the first rank of the group, which died or never made the call", remedy: "Read the log of that first rank.",
	})
	barrierMissed = missing(signature{phrases: []string{"failed to pass monitoredBarrier"}, what: "missed a rank at a monitored barrier", remedy: findHoldUp})
	deepEPTimeout = missing(signature{what: "timed out at a barrier of DeepEP, which a peer did not reach", remedy: findHoldUp})
	tuttiMisuse   = missing(signature{own: true, survivable: true})
	tuttiPeer     = missing(signature{})
	tuttiTimeout  = missing(signature{})
)
