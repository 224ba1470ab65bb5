package debuglog

import (
	"strings"
	"testing"
)

func TestLevelsAndSubsystems(t *testing.T) {
	for _, c := range []struct {
		level, ncclLevel, list, ncclList string
		want                             Subsystem
	}{
		{"", "", "ALL", "", 0},
		{"version", "", "ALL", "", 0},
		{"Warn", "", "ALL", "", failures},
		{"INFO", "", "", "", failures | Init | Bootstrap | Env},
		{"", "info", "", "coll,Alloc", failures | Coll | Alloc},
		{"abort", "", " init , reg,", "COLL", failures | Init | Reg},
		{"trace", "", "^INIT,COLL", "", failures | tracing | allSubsystems&^(Init|Coll)},
		{"info", "", "all", "", failures | allSubsystems},
		{"info", "", "^all", "", failures},
		{"info", "", "ALLOC_HOST,DESTROY,TUNING,NET", "", failures | AllocHost | Destroy | Tuning | Net},
		{"off", "INFO", "", "", 0},
		{"", "NONE", "", "", 0},
		{"", "1", "", "", 0},
		{"info", "nonsense", "", "COLL,NOVEL", failures | defaultSubsystems},
	} {
		var config Config
		if err := config.SetLevel(c.level, c.ncclLevel); err != nil {
			t.Fatal(err)
		}
		if err := config.SetSubsystems(c.list, c.ncclList); err != nil {
			t.Fatal(err)
		}
		if got := config.bits(); got != c.want {
			t.Errorf("%+v: got %#x", c, uint32(got))
		}
	}
}

func TestBadValuesSayWhatIsExpected(t *testing.T) {
	var c Config
	for want, err := range map[string]error{
		"VERSION, WARN, INFO": c.SetLevel("1", "INFO"),
		"INIT, COLL":          c.SetSubsystems("INIT,^COLL", ""),
		"logs/tutti.%h":       c.SetFile("logs/", ""),
		"text, json":          c.SetFormat("xml"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestRanges(t *testing.T) {
	if got := ranges([]int{0, 1, 2, 7, 5, 6}); got != "0-2,7,5-6" {
		t.Errorf("got %s", got)
	}
}
