package nccl

import "time"

const RecoveryGrace = recoveryGrace

// TimeoutOf returns how long a communicator's calls may wait.
func TimeoutOf(l *Library, handle uintptr) time.Duration { return l.comms.Get(handle).cfg.Timeout }
