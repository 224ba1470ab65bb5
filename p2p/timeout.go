package p2p

import (
	"context"
	"fmt"
	"time"

	"github.com/tutti/tutti"
)

// A timeoutError is a tutti.TimeoutError in words that name no rank.
type timeoutError struct{ tutti.TimeoutError }

func (e *timeoutError) Error() string {
	if e.Waited == 0 {
		return e.Err.Error()
	}
	return fmt.Sprintf("the endpoint's timeout of %v ran out; allow more time with its timeout option or TUTTI_TIMEOUT", e.Waited)
}

func (e *timeoutError) Unwrap() error { return &e.TimeoutError }

func newTimeoutError(waited time.Duration, err error) *timeoutError {
	return &timeoutError{tutti.TimeoutError{Rank: -1, Op: "p2p", Waited: waited, Err: err}}
}

// limit applies the timeout to a context that has no deadline.
func (e *Endpoint) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok || e.Timeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, e.Timeout, e.expiry)
}

// whyEnded tells the endpoint's timeout from the end of the caller's context. It is nil while ctx lasts.
func whyEnded(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	if expiry, ok := context.Cause(ctx).(*timeoutError); ok { //nolint:errorlint // a caller's cause may wrap an earlier one
		return newTimeoutError(expiry.Waited, expiry.Err)
	}
	return newTimeoutError(0, ctx.Err())
}
