package joblog

import (
	"bytes"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

func symptom(s signature) *signature {
	s.role, s.verdict = evidence.Symptom, evidence.Undecided
	return &s
}

const (
	collectDumps = "Give the doctor the logs of all hosts and the flight recorder's dumps (TORCH_FR_BUFFER_SIZE=2000)."
	seekEarlier  = "Look for an earlier error in that peer's log, and in dmesg on its host."
)

// What victims say. None of these is ever the cause.
var (
	watchdogTimeout = symptom(signature{what: "timed out in a collective", remedy: collectDumps})
	pendingWork     = symptom(signature{what: "had collectives that did not finish", remedy: collectDumps})
	glooTimeout     = symptom(signature{
		phrases: []string{"ms for recv operation to complete", "ms for send operation to complete"},
		what:    "timed out waiting for a peer", remedy: collectDumps,
	})
	peerClosed = symptom(signature{
		phrases: []string{"Connection closed by remote peer", "remote process exited or there was a network error"}, byNCCL: true,
		what: "lost the connection to a peer", remedy: seekEarlier,
	})
	glooClosed = symptom(signature{
		phrases: []string{"Connection closed by peer", "Connection reset by peer"},
		context: []string{"gloo", "Gloo", "pair.cc", "NCCL", "c10d", "TCPStore", "RuntimeError", "torch.distributed", "by peer ["},
		what:    "lost the connection to a peer", remedy: seekEarlier,
	})
	completion = symptom(signature{
		phrases: []string{"Got completion "}, context: []string{"vendor err", "vendor_err"}, byNCCL: true,
		what: "had an RDMA transfer fail", remedy: seekEarlier,
	})
	flushed            = symptom(signature{what: "had RDMA transfers flushed after an earlier error on the connection", remedy: seekEarlier})
	communicationError = symptom(signature{
		phrases: []string{"NCCL error in: ", "NCCL communicator was aborted", "successfully reached monitoredBarrier", "watchdog got stuck for"},
		what:    "reported an error of communication", remedy: "Run with NCCL_DEBUG=INFO, and give the doctor the logs of all hosts.",
	})
	tuttiWaiting = symptom(signature{what: "waited long for other ranks", remedy: "While the job hangs, ask it with tutti doctor --live."})
	ncclWarning  = symptom(signature{aside: true, what: "printed a warning of NCCL that has no known meaning", remedy: collectDumps})
	dumpSignal   = symptom(signature{aside: true, what: "heard of a timeout on another rank", remedy: collectDumps})
	stopped      = symptom(signature{aside: true, what: "had to stop on a signal from the launcher or the user", remedy: collectDumps})
	timeLimit    = symptom(signature{aside: true, what: "reached the job's time limit", remedy: "Ask Slurm for more time, unless the job was hanging."})
)

// What healthy jobs say too.
var (
	lesserXid      = &signature{aside: true}
	noInfiniBand   = &signature{phrases: []string{"Failed to open libibverbs", "NET/IB : No device found"}, byNCCL: true}
	overSockets    = &signature{phrases: []string{"Using network Socket"}, byNCCL: true}
	overP2P        = &signature{phrases: []string{" via P2P/"}, byNCCL: true}
	unresolvedHost = &signature{phrases: []string{"Unable to resolve hostname to a (local) address"}}

	harmlessWarnings = []string{"NET/Plugin", "Failed to open libibverbs", "NET/IB : No device found", "Could not find real path of"}
)

// These name other signatures, and so cannot be part of the declarations.
func init() {
	completion.refine = func(text []byte) *signature {
		switch {
		case contains(text, "status=12 ", "error 12,", "error 12 ", "(12)"):
			return retriesExhausted
		case contains(text, "status=5 ", "error 5,", "error 5 ", "(5)"):
			return flushed
		}
		return completion
	}
	cudaError.refine = func(text []byte) *signature {
		switch text = text[:min(len(text), longestName)]; {
		case contains(text, "out of memory"):
			return gpuMemory
		case contains(text, "ECC error", "NVLink error", "over nvlink"):
			return linkFault
		case contains(text, "driver shutting down"):
			return nil
		}
		return cudaError
	}
	hostMemory.refine = func(text []byte) *signature {
		if hasPrefix(text, "OOMKilled") && bytes.Contains(text[:min(len(text), len(`OOMKilled": false`))], []byte("false")) {
			return nil
		}
		return hostMemory
	}
}
