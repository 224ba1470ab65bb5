package link

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/transport/gate"
)

func message(value any) []byte {
	text, _ := json.Marshal(value)
	return append(binary.LittleEndian.AppendUint16(nil, uint16(len(text))), text...)
}

// callRaw connects to a listener of the test's own, and proves its key if asked to.
func callRaw(t testing.TB, to Address, local, proven bool) lifeline {
	switch {
	case local:
		conn := ranktest.Must(net.DialUnix("unix", nil, &net.UnixAddr{Name: to.socket()}))(t)
		if proven {
			wantError(t, "proving the key", gate.Prove(conn, to.key(nil)), nil)
		}
		return conn
	case proven:
		return ranktest.Must(gate.Call(context.Background(), gate.Interface{}, to.TCP, to.key(nil), lifelineService))(t)
	}
	return ranktest.Must(net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(to.TCP)))(t)
}

func wantHangUp(t testing.TB, conn lifeline) {
	t.Helper()
	defer conn.Close() //nolint:errcheck // the other side has
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	if _, err := io.Copy(io.Discard, conn); os.IsTimeout(err) {
		t.Fatal("the listener keeps the connection")
	}
}

func FuzzHandshake(f *testing.F) {
	for _, seed := range [][]byte{
		nil, []byte("GET / HTTP/1.1\r\n\r\n"), noise(3, 300), {0xff, 0xff, '{'}, message(nil),
		message(greeting{Version: version + 1, PID: 1}),
		message(greeting{Version: version, PID: 1, Hello: make([]byte, MaxHello+1)}),
		slices.Concat(message(greeting{Version: version, PID: 1, Silence: -1, UCX: true}), []byte{0, 0, 0, 0}),
		slices.Concat(message(greeting{Version: version, PID: 1}), message("ready")),
	} {
		for way := range byte(4) {
			f.Add(way, seed)
		}
	}
	s := settingsFor(Unix, "")
	s.HeartbeatTimeout = 5 * time.Second // a script that promises a stream is kept for that long
	l := listen(f, s, "")
	f.Fuzz(func(t *testing.T, way byte, script []byte) {
		conn := callRaw(t, l.Address(), way&1 != 0, way&2 != 0)
		_, _ = conn.Write(script[:min(len(script), 1<<16)]) // the listener may hang up first
		_ = conn.CloseWrite()
		wantHangUp(t, conn)
		ranktest.Equal(t, "admissions", len(l.admitted), 0)
	})
}

func TestSilentCallersHoldNobodyUp(t *testing.T) {
	leaveNoFiles(t)
	to := listen(t, settingsFor(Unix, ""), "")
	var silent []lifeline
	for way := range 40 {
		silent = append(silent, callRaw(t, to.Address(), way&1 != 0, way&2 != 0))
	}
	for _, kind := range []Kind{Unix, TCP} {
		a, b := connect(t, listen(t, settingsFor(kind, "a"), ""), to)
		wantCarries(t, a, b)
	}
	to.Close()
	for _, conn := range silent {
		wantHangUp(t, conn)
	}
	ranktest.Equal(t, "tickets", len(to.tickets), 0)
}

func TestGarbageOnALifelineEndsTheLink(t *testing.T) {
	a, b := pair(t, Unix)
	ranktest.Must(a.lifeline.Write([]byte("?")))(t)
	wantError(t, "Read", b.Read([][]byte{{0}}), errGarbled)
}

func TestALongHelloIsRefused(t *testing.T) {
	_, err := Listen(Config{Settings: settingsFor(Unix, ""), Hello: make([]byte, MaxHello+1)})
	wantWords(t, ranktest.Failure[error](t, err).Error(), "at most 4096")
}
