// Package pci reads and writes PCI addresses, which every runtime and tool spells its own way.
package pci

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// An Address places a device on one host. Equal addresses compare equal, however they were spelled.
type Address struct {
	Domain                uint32
	Bus, Device, Function uint8
}

// String returns the canonical form: 0000:ca:00.0.
func (a Address) String() string {
	return fmt.Sprintf("%04x:%02x:%02x.%x", a.Domain, a.Bus, a.Device, a.Function)
}

// The domain is not optional: GPUs of one host may differ in nothing else.
var form = regexp.MustCompile(`^([[:xdigit:]]{1,8}):([[:xdigit:]]{1,2}):([01]?[[:xdigit:]])\.([0-7])$`)

// Parse reads domain:bus:device.function, in hexadecimal of either case and any padding.
func Parse(text string) (Address, error) {
	fields := form.FindStringSubmatch(strings.TrimSpace(text))
	if fields == nil {
		return Address{}, fmt.Errorf("%.40q is not a PCI address with its domain, such as 0000:ca:00.0", text)
	}
	number := func(i int) uint64 {
		n, _ := strconv.ParseUint(fields[i], 16, 32) // the form allows nothing else
		return n
	}
	return Address{uint32(number(1)), uint8(number(2)), uint8(number(3)), uint8(number(4))}, nil
}

// MarshalText returns the canonical form.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText is Parse.
func (a *Address) UnmarshalText(text []byte) (err error) {
	*a, err = Parse(string(text))
	return err
}
