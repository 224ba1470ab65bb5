// Package storetest plays PyTorch's TCPStore for tests that must run without PyTorch.
package storetest

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"
	"time"
)

// Serve runs a store on a loopback port until the test ends, and returns its address.
func Serve(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var values sync.Map
	var workers sync.WaitGroup
	workers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			workers.Go(func() {
				defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
				(&session{conn: conn}).serve(ctx, &values)
				_ = conn.Close()
			})
		}
	})
	t.Cleanup(func() {
		cancel()
		_ = listener.Close()
		workers.Wait()
	})
	return listener.Addr().String()
}

type session struct {
	conn   net.Conn
	failed bool
}

func (s *session) serve(ctx context.Context, values *sync.Map) {
	s.failed = string(s.read(5)) != "\x00\xce\xf7\x85\x3c"
	for !s.failed {
		switch s.read(1)[0] {
		case 1: // set
			values.Store(s.text(), s.text())
		case 3: // get
			value, _ := values.Load(s.text())
			text, _ := value.(string)
			s.write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...))
		case 6: // wait, for one key
			s.read(8)
			for key := s.text(); ctx.Err() == nil; time.Sleep(time.Millisecond) {
				if _, set := values.Load(key); set {
					s.write([]byte{0})
					break
				}
			}
		case 13: // ping
			s.write(s.read(4))
		default:
			return
		}
	}
}

func (s *session) read(n uint64) []byte {
	b := make([]byte, n)
	_, err := io.ReadFull(s.conn, b)
	s.failed = s.failed || err != nil
	return b
}

func (s *session) text() string { return string(s.read(binary.LittleEndian.Uint64(s.read(8)))) }

func (s *session) write(b []byte) { _, _ = s.conn.Write(b) } // the next read fails too
