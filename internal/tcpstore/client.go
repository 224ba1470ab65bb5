// Package tcpstore is a client of PyTorch's TCPStore, which torchrun's agent or PyTorch's rank 0
// serves at MASTER_ADDR:MASTER_PORT. The store authenticates nobody, so nothing in it is secret.
package tcpstore

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"
)

// A request is an opcode and its fields. Numbers are little-endian, and a string follows its length.
const (
	opValidate = 0
	opSet      = 1
	opGet      = 3
	opWait     = 6
	opPing     = 13
)

const (
	// Greeting is what a client says first: the store's magic number, and a ping.
	Greeting = string(rune(opValidate)) + "\xce\xf7\x85\x3c" + string(rune(opPing)) + Echo
	// Echo is a store's answer to Greeting.
	Echo = "ping"

	maxValueBytes = 64 << 10
)

// ErrProtocol reports an answer that no TCPStore gives, or a value that is too long to be ours.
var ErrProtocol = errors.New("it does not answer as PyTorch's TCPStore does")

// A Client is one connection to a store, for one goroutine. After any error it is only good for Close.
type Client struct{ conn net.Conn }

// New takes over a connection on which Greeting has been answered with Echo.
func New(conn net.Conn) *Client { return &Client{conn} }

// Close hangs up.
func (c *Client) Close() { _ = c.conn.Close() }

// Set returns once the store holds the value.
func (c *Client) Set(ctx context.Context, key string, value []byte) error {
	return c.within(ctx, func() error {
		request := appendString(appendKey([]byte{opSet}, key), string(value))
		return c.exchange(append(append(request, opPing), Echo...), Echo) // a set has no answer of its own
	})
}

// Get waits until the key has been set.
func (c *Client) Get(ctx context.Context, key string) (value []byte, err error) {
	err = c.within(ctx, func() error {
		if err := c.exchange(appendKey(binary.LittleEndian.AppendUint64([]byte{opWait}, 1), key), "\x00"); err != nil {
			return err
		}
		if _, err := c.conn.Write(appendKey([]byte{opGet}, key)); err != nil {
			return err
		}
		value, err = readString(c.conn)
		return err
	})
	return value, err
}

// within runs talk, and interrupts it when ctx ends.
func (c *Client) within(ctx context.Context, talk func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Unix(1, 0)) })
	err := talk()
	if !stop() {
		return ctx.Err()
	}
	return err
}

func (c *Client) exchange(request []byte, want string) error {
	if _, err := c.conn.Write(request); err != nil {
		return err
	}
	answer := make([]byte, len(want))
	if _, err := io.ReadFull(c.conn, answer); err != nil {
		return err
	}
	if string(answer) != want {
		return ErrProtocol
	}
	return nil
}

// appendKey adds the slash that PyTorch's own clients put before every key.
func appendKey(b []byte, key string) []byte { return appendString(b, "/"+key) }

func appendString(b []byte, s string) []byte {
	return append(binary.LittleEndian.AppendUint64(b, uint64(len(s))), s...)
}

func readString(r io.Reader) ([]byte, error) {
	var length uint64
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
		return nil, err
	}
	if length > maxValueBytes {
		return nil, ErrProtocol
	}
	value := make([]byte, length)
	if _, err := io.ReadFull(r, value); err != nil {
		return nil, err
	}
	return value, nil
}
