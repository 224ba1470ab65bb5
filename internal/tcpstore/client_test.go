package tcpstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/tcpstore/storetest"
)

func connect(t *testing.T, address string) *Client {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	c := New(conn)
	t.Cleanup(c.Close)
	if err := c.exchange([]byte(Greeting), Echo); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestGetWaitsForSet(t *testing.T) {
	address := storetest.Serve(t)
	setter, getter := connect(t, address), connect(t, address)
	set := make(chan error)
	time.AfterFunc(10*time.Millisecond, func() { set <- setter.Set(t.Context(), "key", []byte("a\x00b")) })
	value, err := getter.Get(t.Context(), "key")
	if err = errors.Join(err, <-set); err != nil || string(value) != "a\x00b" {
		t.Errorf("got %q, %v", value, err)
	}
}

func TestGetEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := connect(t, storetest.Serve(t)).Get(ctx, "absent"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

// A script is a server that gives fixed answers, whatever it is asked.
type script struct {
	net.Conn
	answers *bytes.Reader
}

func (s script) Read(b []byte) (int, error) { return s.answers.Read(b) }
func (script) Write(b []byte) (int, error)  { return len(b), nil }

func getFrom(answers []byte) ([]byte, error) {
	return New(script{answers: bytes.NewReader(answers)}).Get(context.Background(), "key")
}

func TestBadAnswers(t *testing.T) {
	for answers, want := range map[string]error{
		"HTTP/1.1 400":                           ErrProtocol,
		"\x00\xff\xff\xff\xff\xff\xff\xff\x7f":   ErrProtocol,
		"\x00\x03\x00\x00\x00\x00\x00\x00\x00ab": io.ErrUnexpectedEOF,
	} {
		if _, err := getFrom([]byte(answers)); !errors.Is(err, want) {
			t.Errorf("%q gave %v, want %v", answers, err, want)
		}
	}
}

func FuzzGet(f *testing.F) {
	f.Add(appendString([]byte{0}, "value"))
	f.Add(binary.LittleEndian.AppendUint64([]byte{0}, maxValueBytes+1))
	f.Fuzz(func(t *testing.T, answers []byte) {
		if value, err := getFrom(answers); err == nil && !bytes.HasPrefix(answers, appendString([]byte{0}, string(value))) {
			t.Errorf("%x gave %x", answers, value)
		}
	})
}
