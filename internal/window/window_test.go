package window

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func mapAll(s Shape) (mappings []*Memory) {
	fd := must(s.Create())
	defer unix.Close(fd) //nolint:errcheck // a test's own
	for place := range s.Ranks {
		mappings = append(mappings, must(s.Map(fd, place)))
	}
	return mappings
}

func TestAnInboxTakesOnlyWhatItsTicketSent(t *testing.T) {
	in := must(NewInbox())
	defer in.Close()
	wrong, right := must(os.Open(os.DevNull)), must(os.Open(t.TempDir()))
	defer wrong.Close() //nolint:errcheck // read only
	defer right.Close() //nolint:errcheck // read only
	must(0, Ticket{in.Name, in.Secret + 1}.Send(int(wrong.Fd())))
	must(0, in.Send(int(right.Fd())))
	got := os.NewFile(uintptr(must(in.Take())), "")
	defer got.Close() //nolint:errcheck // read only
	if !os.SameFile(must(got.Stat()), must(right.Stat())) {
		t.Error("the inbox gave a descriptor that came without its secret")
	}
	if _, err := in.Take(); err == nil {
		t.Error("an empty inbox gave a descriptor")
	}
}

func TestATableKeepsAWindowUntilAllRanksHaveClosedIt(t *testing.T) {
	var table Table
	defer table.Close()
	first, shape := mapAll(Shape{2, 100}), Shape{1, 0}
	table.Add(1, first[0])
	first[1].Part(1)[99] = 7
	first[0].Close()
	add := func(number int) {
		m := mapAll(shape)[0]
		table.Add(number, m)
		m.Close()
	}
	if add(2); table.Find(1) == nil || table.Find(1).Part(1)[99] != 7 {
		t.Fatal("a peer's part is gone while it is open")
	}
	first[1].Close()
	if add(3); table.Find(1) != nil {
		t.Error("a window is kept after all ranks have closed it")
	}
}

func TestALingeringPartLastsUntilAllRanksHaveClosed(t *testing.T) {
	for lingers, want := range map[bool]byte{false: 0, true: 7} {
		var table Table
		ranks := mapAll(Shape{2, 100})
		table.Add(1, ranks[1])
		ranks[0].Lingers, ranks[1].Lingers, ranks[0].Part(0)[0] = lingers, lingers, 7
		ranks[0].Close()
		before := ranks[1].Part(0)[0]
		if ranks[1].Close(); before != want || ranks[1].Part(0)[0] != 0 {
			t.Errorf("lingers %v: a closed part holds %d, and in the end %d", lingers, before, ranks[1].Part(0)[0])
		}
		table.Close()
	}
}

func TestRetiredAddressesAreBounded(t *testing.T) {
	for range mostRetired + 10 {
		mapAll(Shape{1, 1})[0].Close()
	}
	if len(retired.mappings) != mostRetired {
		t.Errorf("%d mappings are kept, want %d", len(retired.mappings), mostRetired)
	}
}

func TestRoom(t *testing.T) {
	if err := CheckRoom(1 << 50); err == nil || !strings.Contains(err.Error(), "has room for") {
		t.Errorf("a petabyte gives %v", err)
	}
}
