package nccl

import (
	"encoding/binary"
	"math"

	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/settings"
)

// A Config is the bytes of an ncclConfig_t, as many as its size field says and at most ConfigBytes.
// Nil stands for none.
type Config []byte

// The layout of an ncclConfig_t, whose unset fields are math.MinInt32.
const (
	ConfigBytes       = 96
	ConfigHeaderBytes = 16 // the size, the magic number and the version of the caller's header
	ConfigMagic       = 0xcafebeef
)

// A ConfigField is an int of ncclConfig_t. Only the first has an effect: the others tune NCCL's
// kernels and network, and are checked so that a bad program fails alike with either library.
type ConfigField struct {
	Name          string
	Offset, Since int
	Least, Most   int32
}

// ConfigFields lists those with limits.
var ConfigFields = []ConfigField{
	{"blocking", 16, 21400, 0, 1},
	{"cgaClusterSize", 20, 21700, 0, math.MaxInt32},
	{"minCTAs", 24, 21700, 1, math.MaxInt32},
	{"maxCTAs", 28, 21700, 1, math.MaxInt32},
	{"splitShare", 40, 0, 0, 1},
	{"collnetEnable", 56, 22700, 0, 1},
	{"CTAPolicy", 60, 22700, 0, 3},
	{"shrinkShare", 64, 22700, 0, 1},
	{"nvlsCTAs", 68, 22700, 1, math.MaxInt32},
	{"graphUsageMode", 80, 22900, 0, 2},
}

// blocking checks the configuration and returns its mode, or the given one if it has none.
func (c Config) blocking(op string, inherited bool) (bool, error) {
	const remedy = "start from NCCL_CONFIG_INITIALIZER"
	if c != nil && (len(c) < ConfigHeaderBytes || binary.NativeEndian.Uint32(c[8:]) != ConfigMagic) {
		return false, capi.Refuse(op, remedy, "the configuration is not initialised")
	}
	blocking := inherited
	for i, f := range ConfigFields {
		if len(c) < f.Offset+4 || int(binary.NativeEndian.Uint32(c[12:])) < f.Since {
			continue
		}
		switch value := int32(binary.NativeEndian.Uint32(c[f.Offset:])); {
		case value == math.MinInt32:
		case value < f.Least || value > f.Most:
			return false, capi.Refuse(op, remedy+", and leave it unset", "the configuration's %s cannot be %d", f.Name, value)
		case i == 0:
			blocking = value == 1
		}
	}
	if forced := settings.Getenv("NCCL_COMM_BLOCKING"); forced == "0" || forced == "1" {
		return forced == "1", nil
	}
	return blocking, nil
}
