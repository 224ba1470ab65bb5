package launcher

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// starter names the launcher's process on this host, for launchers that give a job no name. It is the
// nearest ancestor that lacks a variable that the launcher sets, so scripts in between do not matter.
// The result is empty if there is no such ancestor, as in a container of this rank's own.
func starter(variable string) string {
	for pid := os.Getppid(); pid > 0; {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		// The fields after the command's name, which may hold any character, begin with the third.
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		const parent, startTime = 4 - 3, 22 - 3
		if err != nil || len(fields) <= startTime {
			break
		}
		environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // another user's process is no script of ours
		if !bytes.Contains(append([]byte{0}, environ...), []byte("\x00"+variable+"=")) {
			return fmt.Sprintf("process %d of %s", pid, fields[startTime])
		}
		pid, _ = strconv.Atoi(fields[parent])
	}
	return ""
}
