package doctor

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
)

// The limits of unpacking. Repetitive logs shrink about 100 times, and a bomb about 1,000 times.
const (
	maxLayers     = 3 // a compressed archive of compressed files
	maxInflation  = 500
	freeInflation = 64 << 20 // bytes that any file may unpack to
)

var (
	errInflated = fmt.Errorf("it unpacks to more than the limit of %d times its size; if it is a real log, unpack it first", maxInflation)
	errLayers   = fmt.Errorf("it is packed in more than the limit of %d layers", maxLayers)
)

// A source counts the bytes that are read from a file, and those that they unpack to.
type source struct {
	from     io.Reader
	meter    *meter
	nbytes   int64
	unpacked [maxLayers + 1]int64 // by layer, over all the members of an archive
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.from.Read(p)
	s.nbytes += int64(n)
	s.meter.add(int64(n))
	return n, err
}

// limit makes a layer fail once it has come to too many times what was read from the file.
func (s *source) limit(unpacked io.Reader, layer int) io.Reader {
	return &inflation{unpacked, s, layer}
}

type inflation struct {
	from   io.Reader
	source *source
	layer  int
}

func (i *inflation) Read(p []byte) (int, error) {
	total := &i.source.unpacked[i.layer]
	if *total > max(freeInflation, maxInflation*i.source.nbytes) {
		return 0, errInflated
	}
	n, err := i.from.Read(p)
	*total += int64(n)
	if errors.Is(err, gzip.ErrHeader) {
		err = io.ErrUnexpectedEOF // junk follows a whole stream, which is still good
	}
	return n, err
}
