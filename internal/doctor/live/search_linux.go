package live

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/recorder"
)

// A process is what /proc says of one.
type process struct {
	parent int
	state  byte
	inner  int // its pid in its own namespace, which is the one that it records
	user   int
}

// search returns the flight recorders that this user's processes hold, and why some could not be read.
// Given a pid, the user is that process's: the other ranks of its job need not be related to it.
func search(pid int) (sightings []*sighting, problems []string, err error) {
	all, err := processes()
	if err != nil {
		return nil, nil, err
	}
	return searchAmong(all, pid)
}

func searchAmong(all map[int]process, pid int) (sightings []*sighting, problems []string, err error) {
	target, exists := all[pid]
	if pid != 0 && !exists {
		return nil, nil, fmt.Errorf("there is no process %d", pid)
	}
	user := os.Geteuid()
	if pid != 0 {
		if _, err := os.ReadDir(descriptors(pid)); errors.Is(err, fs.ErrPermission) {
			return nil, nil, fmt.Errorf("process %d may not be inspected; run this as its user, or as root", pid)
		}
		user = target.user
	}
	seen := map[uint64]*sighting{} // by inode
	for holder, p := range all {
		chosen := pid == 0 || descends(all, holder, pid)
		if p.user != user && (pid == 0 || !chosen) {
			continue
		}
		for _, path := range recorders(holder) {
			s, err := sight(path, seen)
			switch {
			case err == nil:
				s.holders, s.chosen = append(s.holders, p.inner), s.chosen || chosen
				if p.inner == s.dump.PID {
					s.stopped = p.state == 'T' || p.state == 't'
				}
			case chosen && !errors.Is(err, fs.ErrNotExist): // or it has just been closed
				problems = append(problems, fmt.Sprintf("process %d cannot be asked: %v", holder, err))
			}
		}
	}
	for _, s := range seen {
		if sightings = append(sightings, s); s.dump.Fate == dump.Running && !s.isActive() {
			s.dump.Fate, s.dump.Error = dump.Died, "its process has ended"
		}
	}
	slices.Sort(problems)
	return sightings, slices.Compact(problems), nil
}

func sight(path string, seen map[uint64]*sighting) (*sighting, error) {
	// The descriptor may have been closed and used again, even for a pipe, on which opening could block.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	inode := info.Sys().(*syscall.Stat_t).Ino
	if seen[inode] == nil {
		d, err := recorder.Read(file)
		if err != nil {
			return nil, err
		}
		seen[inode] = &sighting{dump: d}
	}
	return seen[inode], nil
}

func descriptors(pid int) string { return fmt.Sprintf("/proc/%d/fd", pid) }

// recorders returns the paths of a process's descriptors that are flight recorders.
func recorders(pid int) (paths []string) {
	entries, _ := os.ReadDir(descriptors(pid)) // the process may have ended, or forbid it
	for _, entry := range entries {
		path := filepath.Join(descriptors(pid), entry.Name())
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "/memfd:"+recorder.FileName+" ") {
			paths = append(paths, path)
		}
	}
	return paths
}

func descends(all map[int]process, pid, ancestor int) bool {
	for range all { // a table that was not read at one instant could hold a loop
		if pid == ancestor || pid == 0 {
			break
		}
		pid = all[pid].parent
	}
	return pid == ancestor
}

func processes() (map[int]process, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, fmt.Errorf("cannot list the processes: %w", err)
	}
	all := map[int]process{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if status, err := os.ReadFile(filepath.Join("/proc", entry.Name(), "status")); err == nil {
			all[pid] = parseStatus(status, pid)
		}
	}
	return all, nil
}

func parseStatus(status []byte, pid int) process {
	p := process{inner: pid}
	for line := range bytes.Lines(status) {
		fields := strings.Fields(string(line))
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "State:":
			p.state = fields[1][0]
		case "PPid:":
			p.parent, _ = strconv.Atoi(fields[1])
		case "Uid:":
			p.user, _ = strconv.Atoi(fields[min(2, len(fields)-1)]) // the effective one
		case "NSpid:":
			p.inner, _ = strconv.Atoi(fields[len(fields)-1])
		}
	}
	return p
}
