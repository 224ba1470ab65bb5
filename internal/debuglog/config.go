package debuglog

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

// A Subsystem is a set of topics of INFO lines. The names and bits are NCCL's.
type Subsystem uint32

// The subsystems in which Tutti has something to say.
const (
	Init      Subsystem = 1 << 0
	Coll      Subsystem = 1 << 1
	Net       Subsystem = 1 << 4
	Tuning    Subsystem = 1 << 6
	Env       Subsystem = 1 << 7
	Alloc     Subsystem = 1 << 8
	Bootstrap Subsystem = 1 << 12
	Reg       Subsystem = 1 << 13
	Destroy   Subsystem = 1 << 16
	AllocHost Subsystem = 1 << 17
)

var subsystemNames = [...]string{
	"INIT", "COLL", "P2P", "SHM", "NET", "GRAPH", "TUNING", "ENV", "ALLOC", "CALL", "PROXY", "NVLS", "BOOTSTRAP", "REG",
	"PROFILE", "RAS", "DESTROY", "ALLOC_HOST",
}

const (
	allSubsystems     Subsystem = 1<<len(subsystemNames) - 1
	defaultSubsystems           = Init | Bootstrap | Env
)

// String names the first subsystem of s.
func (s Subsystem) String() string {
	if s &= allSubsystems; s == 0 {
		return "NONE"
	}
	return subsystemNames[bits.TrailingZeros32(uint32(s))]
}

// A level includes those before it.
type level uint8

const (
	levelOff level = iota
	levelVersion
	levelWarn
	levelInfo
	levelAbort
	levelTrace
)

var levelNames = []string{"OFF", "VERSION", "WARN", "INFO", "ABORT", "TRACE"}

// A Config is what the variables ask for. The zero Config is off.
//
// Each setter takes the text of Tutti's variable and of NCCL's, which counts if the first is empty.
// Their errors complete the sentence "the value is not ...". NCCL runs whatever its variables hold,
// so a bad fallback is no error: it is ignored, and Open warns of it.
type Config struct {
	level level
	// flipped is how the chosen subsystems differ from the default, so that zero means the default.
	flipped      Subsystem
	file         string
	borrowedFile bool // from NCCL's variable
	format       string

	badLevel, badSubsystems string // the warnings
}

// SetLevel sets how much is logged.
func (c *Config) SetLevel(own, fallback string) error {
	var err error
	c.level, c.badLevel, err = choose(own, fallback, "NCCL_DEBUG", parseLevel)
	return err
}

// SetSubsystems sets the topics of INFO lines.
func (c *Config) SetSubsystems(own, fallback string) error {
	var err error
	c.flipped, c.badSubsystems, err = choose(own, fallback, "NCCL_DEBUG_SUBSYS", func(text string) (Subsystem, error) {
		chosen, err := parseSubsystems(text)
		return chosen ^ defaultSubsystems, err
	})
	return err
}

// SetFile sets the pattern of the file's name.
func (c *Config) SetFile(own, fallback string) error {
	if c.file, c.borrowedFile = own, false; own == "" && fallback != "" {
		c.file, c.borrowedFile = fallback, true
	}
	if strings.HasSuffix(own, "/") {
		return errors.New("the name of a file, such as " + own + "tutti.%h.%p.log")
	}
	return nil
}

// SetFormat chooses between text and JSON.
func (c *Config) SetFormat(text string) error {
	if c.format = strings.ToLower(text); !slices.Contains([]string{"", "text", "json"}, c.format) {
		return errors.New("one of text, json")
	}
	return nil
}

// choose parses own or else fallback, and returns the zero value if neither is usable.
func choose[T any](own, fallback, fallbackName string, parse func(string) (T, error)) (value T, warning string, err error) {
	if own != "" {
		value, err = parse(own)
		return value, "", err
	}
	if fallback == "" {
		return value, "", nil
	}
	parsed, err := parse(fallback)
	if err != nil {
		return value, fmt.Sprintf("tutti: %s is ignored, since %q is not %v", fallbackName, fallback, err), nil
	}
	return parsed, "", nil
}

func parseLevel(text string) (level, error) {
	if text = strings.ToUpper(text); text == "NONE" { // NCCL's name for it
		return levelOff, nil
	}
	i := slices.Index(levelNames, text)
	if i < 0 {
		return levelOff, errors.New("one of " + strings.Join(levelNames, ", "))
	}
	return level(i), nil
}

func parseSubsystems(text string) (Subsystem, error) {
	list, inverted := strings.CutPrefix(strings.ToUpper(text), "^")
	var chosen Subsystem
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		switch i := slices.Index(subsystemNames[:], name); {
		case i >= 0:
			chosen |= 1 << i
		case name == "ALL":
			chosen = allSubsystems
		case name != "":
			return 0, errors.New("a comma list, with one optional ^ in front, of ALL, " + strings.Join(subsystemNames[:], ", "))
		}
	}
	if inverted {
		chosen ^= allSubsystems
	}
	return chosen, nil
}
