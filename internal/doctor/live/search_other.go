//go:build !linux

package live

import "errors"

func search(int) ([]*sighting, []string, error) {
	return nil, nil, errors.New("a running job can be asked only on Linux")
}
