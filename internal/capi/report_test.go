package capi_test

import (
	"errors"
	"io"
	"testing"

	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/hotline"
	. "github.com/tutti/tutti/internal/ranktest" //nolint:revive,staticcheck // its assertions are most of these tests' words
	"github.com/tutti/tutti/internal/settings"
)

func TestTheLatestFailureIsReported(t *testing.T) {
	died := &fault.PeerError{Peer: 1, Cause: "died"}
	left := &fault.PeerError{Peer: 2, Cause: "closed the communicator", Left: true}
	for name, c := range map[string]struct {
		results []error
		want    error
	}{
		"no failure":       {[]error{nil, capi.ErrPending, capi.RefuseNull("send", "the data")}, nil},
		"other errors":     {[]error{left, died, fault.ErrClosed, nil}, died},
		"a peer that left": {[]error{died, left}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			job := t.TempDir()
			t.Setenv(settings.JobVariable, job)
			t.Setenv(settings.SecretVariable, "secret")
			launcher := Must(hotline.Listen(job, "secret"))(t)
			defer launcher.Close() //nolint:errcheck // nothing is left to read
			var library capi.Library
			for _, err := range c.results {
				library.Returning(err)
			}
			Must(0, library.ReportFailure())(t)
			launcher.Finish()
			switch got, err := launcher.Next(); {
			case c.want == nil && errors.Is(err, io.EOF):
			case c.want == nil || err != nil || got.Err.Error() != c.want.Error():
				t.Errorf("the launcher heard %v (%v), want %v", got.Err, err, c.want)
			}
		})
	}
}
