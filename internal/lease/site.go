package lease

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync"

	"github.com/tutti/tutti/internal/call"
)

// An Origin is a place in a program: a return address, or a text from another language.
type Origin struct {
	PC   uintptr
	Text string
}

func (o Origin) String() string {
	if o.PC == 0 {
		return cmp.Or(o.Text, "an unknown place")
	}
	frame, _ := runtime.CallersFrames([]uintptr{o.PC}).Next()
	return fmt.Sprintf("%s:%d", frame.File, frame.Line)
}

// sites numbers origins, so that every buffer of a lease can carry its own in two bytes.
type sites struct {
	byPC   map[uintptr]call.Site
	byText map[string]call.Site
	listed sync.Map // Origin by call.Site, for errors on any goroutine
}

// number returns 0, which is no place, once it has run out of numbers.
func (s *sites) number(o Origin) (site call.Site) {
	if o.PC != 0 {
		site = s.byPC[o.PC]
	} else {
		site = s.byText[o.Text]
	}
	known := len(s.byPC) + len(s.byText)
	if site != 0 || known == math.MaxUint16 {
		return site
	}
	if site, o.Text = call.Site(known+1), strings.Clone(o.Text); o.PC != 0 { // the text may be C's
		s.byPC[o.PC] = site
	} else {
		s.byText[o.Text] = site
	}
	s.listed.Store(site, o)
	return site
}

func (s *sites) name(site call.Site) string {
	found, _ := s.listed.Load(site)
	origin, _ := found.(Origin)
	return origin.String()
}
