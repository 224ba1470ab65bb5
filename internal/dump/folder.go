package dump

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// KeptJobs is how many jobs' dumps a Shelf holds.
const KeptJobs = 20

// A Shelf is a folder that holds a folder of dumps for each of the latest jobs.
type Shelf string

// Pruning goes by these patterns, so that it spares whatever else a user keeps on the shelf.
var (
	jobFolder = regexp.MustCompile(`^job-[0-9a-f]{16}$`)
	rankFile  = regexp.MustCompile(`^rank-\d+\.jsonl(\.\d+)?$`)
)

// JobName returns the name of the job with an id.
func JobName(id uint64) string { return fmt.Sprintf("job-%016x", id) }

// JobNamed returns the name of the job that a launcher knows by some text.
func JobNamed(text string) string {
	digest := sha256.Sum256([]byte(text))
	return JobName(binary.BigEndian.Uint64(digest[:]))
}

// FileName returns the name of a rank's dump in its job's folder.
func FileName(rank int) string { return fmt.Sprintf("rank-%d.jsonl", rank) }

// Put saves d in its job's folder, which it returns. A new folder displaces the oldest.
func (s Shelf) Put(d *Dump) (folder string, err error) {
	if !jobFolder.MatchString(d.Job) {
		return "", fmt.Errorf("%q is not the name of a job", d.Job)
	}
	folder = filepath.Join(string(s), d.Job)
	if _, err := os.Stat(folder); err != nil {
		s.prune(KeptJobs - 1)
	}
	return folder, d.Save(folder)
}

// Remove deletes a rank's dump, if there is one.
func (s Shelf) Remove(job string, rank int) {
	if os.Remove(filepath.Join(string(s), job, FileName(rank))) == nil {
		_ = os.Remove(filepath.Join(string(s), job)) // unless it holds more
	}
}

// prune may race with other ranks' doing the same, so it ignores errors.
func (s Shelf) prune(keep int) {
	type job struct {
		folder  string
		dumps   []os.DirEntry
		written time.Time
	}
	var jobs []job
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !entry.IsDir() || !jobFolder.MatchString(entry.Name()) {
			continue
		}
		folder := filepath.Join(string(s), entry.Name())
		files, _ := os.ReadDir(folder)
		if dumps := slices.DeleteFunc(files, func(f os.DirEntry) bool { return !rankFile.MatchString(f.Name()) }); len(dumps) > 0 {
			jobs = append(jobs, job{folder, dumps, info.ModTime()})
		}
	}
	slices.SortFunc(jobs, func(a, b job) int { return b.written.Compare(a.written) })
	for _, old := range jobs[min(keep, len(jobs)):] {
		for _, file := range old.dumps {
			_ = os.Remove(filepath.Join(old.folder, file.Name()))
		}
		_ = os.Remove(old.folder)
	}
}

// Save writes d to its rank's file in a folder, for this user alone. The file is replaced at once,
// so a rank that is killed meanwhile leaves its earlier dump whole.
func (d *Dump) Save(folder string) error {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	name := FileName(d.Rank)
	draft, err := os.CreateTemp(folder, name+".*")
	if err != nil {
		return err
	}
	if err = errors.Join(d.Write(draft), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), filepath.Join(folder, name))
	}
	if err != nil {
		_ = os.Remove(draft.Name())
	}
	return err
}
