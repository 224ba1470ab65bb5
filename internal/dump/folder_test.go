package dump

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestAShelfKeepsTheLatestJobsAndAllThatIsNotItsOwn(t *testing.T) {
	shelf := Shelf(t.TempDir())
	foreign := []string{filepath.Join(string(shelf), "job-mine", FileName(0)), filepath.Join(string(shelf), JobName(1), "notes.txt")}
	for _, file := range foreign {
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil || os.WriteFile(file, nil, 0o600) != nil {
			t.Fatal("cannot make", file)
		}
	}
	var want []string
	for id := range uint64(KeptJobs + 3) {
		for range 2 {
			folder, err := shelf.Put(&Dump{Header: Header{Job: JobName(id), Rank: 7}})
			if then := time.Unix(int64(id), 0); err != nil || os.Chtimes(folder, then, then) != nil {
				t.Fatal(err)
			}
		}
		want = append(want, filepath.Join(string(shelf), JobName(id), "rank-7.jsonl"))
	}
	got, _ := filepath.Glob(filepath.Join(string(shelf), "*", "*"))
	if want = append(want[3:], foreign...); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the shelf holds %q", got)
	}
}

func TestAJobsNameCannotLeadOffTheShelf(t *testing.T) {
	if _, err := Shelf(t.TempDir()).Put(&Dump{Header: Header{Job: "../" + JobName(1)}}); err == nil {
		t.Error("it was saved")
	}
}
