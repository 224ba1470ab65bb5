package main

// void core_close_at_fork(int fd);
import "C"

import "github.com/tutti/tutti/internal/transport/gate"

func init() { gate.CloseAtFork = func(fd int) { C.core_close_at_fork(C.int(fd)) } }
