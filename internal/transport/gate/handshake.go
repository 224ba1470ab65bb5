package gate

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"time"
)

// The handshake has three messages of fixed sizes, and costs the caller one round trip:
//
//	hello    caller to gate   magic, service, both ranks, the caller's nonce, a proof
//	welcome  gate to caller   the gate's nonce, a proof; or zeros, if the hello is not for this gate
//	answer   caller to gate   a proof
//
// Each proof covers its message's name and all that went before, so it is of no use reflected,
// replayed, or relayed to another rank or service.
//
// The hello's proof answers no challenge and admits nobody. It tells ranks from strangers before the
// welcome, after which the caller counts on the connection; so the gate can drop strangers freely,
// and wait for a rank's answer however long that takes.
const (
	magic = "tutti-g\x01" // ends with the version

	nonceBytes   = 16
	proofBytes   = sha256.Size
	helloBytes   = len(magic) + 1 + 4 + 4 + nonceBytes + proofBytes
	welcomeBytes = nonceBytes + proofBytes
)

type nonce [nonceBytes]byte

func newNonce() (n nonce) {
	_, _ = rand.Read(n[:]) // never fails
	return n
}

type hello struct {
	service  Service
	from, to uint32
	nonce    nonce
}

func (h hello) fields() []byte {
	b := append(make([]byte, 0, helloBytes), magic...)
	b = append(b, byte(h.service))
	b = binary.LittleEndian.AppendUint32(b, h.from)
	b = binary.LittleEndian.AppendUint32(b, h.to)
	return append(b, h.nonce[:]...)
}

func (h hello) prove(key *Key, message string, challenge nonce) []byte {
	mac := hmac.New(sha256.New, key[:])
	mac.Write(h.fields())
	mac.Write(challenge[:])
	mac.Write([]byte(message))
	return mac.Sum(nil)
}

func (h hello) encode(key *Key) []byte { return append(h.fields(), h.prove(key, "hello", nonce{})...) }

// decodeHello accepts only what encode made with the same key.
func decodeHello(b []byte, key *Key) (hello, bool) {
	if len(b) != helloBytes {
		return hello{}, false
	}
	rest := b[len(magic):]
	h := hello{
		service: Service(rest[0]),
		from:    binary.LittleEndian.Uint32(rest[1:]),
		to:      binary.LittleEndian.Uint32(rest[5:]),
		nonce:   nonce(rest[9:]),
	}
	return h, hmac.Equal(b, h.encode(key))
}

// screen reads a stranger's hello, and reports whether it is a rank's new call to this gate.
func (g *Gate) screen(conn *net.TCPConn) (hello, bool) {
	b := make([]byte, helloBytes)
	n, err := io.ReadFull(conn, b)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		n += readArrived(conn, b[n:]) // the delay may have been ours
	}
	if n < helloBytes || string(b[:len(magic)]) != magic {
		return hello{}, false
	}
	h, ok := decodeHello(b, &g.key)
	if ok && int(h.to) == g.rank && int(h.from) < len(g.addresses) && g.handlers[h.service] != nil && g.firstSight(h.nonce) {
		return h, true
	}
	_, _ = conn.Write(make([]byte, welcomeBytes)) // a courtesy
	return hello{}, false
}

// challenge is the rest of the gate's half.
func (g *Gate) challenge(conn *net.TCPConn, h hello) bool {
	var deadline time.Time
	if g.answerLimit > 0 {
		deadline = time.Now().Add(g.answerLimit)
	}
	_ = conn.SetReadDeadline(deadline) // if conn is closed, the write fails too
	return welcome(conn, &g.key, h) && conn.SetReadDeadline(time.Time{}) == nil
}

// welcome challenges the caller of a genuine hello, and reports whether it has the key.
func welcome(conn io.ReadWriter, key *Key, h hello) bool {
	ours := newNonce()
	if _, err := conn.Write(append(ours[:], h.prove(key, "welcome", ours)...)); err != nil {
		return false
	}
	answer := make([]byte, proofBytes)
	_, err := io.ReadFull(conn, answer)
	return err == nil && hmac.Equal(answer, h.prove(key, "answer", ours))
}

// greet is the caller's half, but for sending the answer, which it returns.
func greet(conn io.ReadWriter, key *Key, h hello) (answer []byte, err error) {
	if _, err := conn.Write(h.encode(key)); err != nil {
		return nil, err
	}
	welcome := make([]byte, welcomeBytes)
	if _, err := io.ReadFull(conn, welcome); err != nil {
		return nil, err
	}
	theirs := nonce(welcome)
	if !hmac.Equal(welcome[nonceBytes:], h.prove(key, "welcome", theirs)) {
		return nil, errStranger
	}
	return h.prove(key, "answer", theirs), nil
}
