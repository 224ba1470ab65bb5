package ranktest

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
)

// A Rank is a test as one of its ranks sees it.
type Rank interface {
	testing.TB
	Index() int
}

// Stop is Fatalf for any goroutine of a test.
func Stop(t testing.TB, format string, args ...any) {
	t.Helper()
	if r, ok := t.(Rank); ok {
		format = fmt.Sprintf("rank %d: %s", r.Index(), format)
	}
	t.Errorf(format, args...)
	runtime.Goexit()
}

// Must returns a function that gives the value, or stops at the error.
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			Stop(t, "%v", err)
		}
		return value
	}
}

// Equal stops unless the values are deeply equal.
func Equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		Stop(t, "%s is %v, want %v", what, got, want)
	}
}

// Eventually waits for what must happen without any help.
func Eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for start := time.Now(); !happened(); time.Sleep(time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			Stop(t, "still waiting for %s", what)
		}
	}
}

// Failure stops unless an error has the given type and words, and returns it.
func Failure[E error](t testing.TB, err error, words ...string) E {
	t.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		Stop(t, "got %T (%v), want a %T", err, err, typed)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			Stop(t, "%q does not say %q", err, word)
		}
	}
	return typed
}
