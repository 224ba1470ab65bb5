package launch

import (
	"errors"
	"net"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// bindAlone binds a port as a socket without SO_REUSEADDR does, such as that of an outgoing connection.
func bindAlone(t *testing.T, port int) error {
	t.Helper()
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	defer unix.Close(socket) //nolint:errcheck // it has carried nothing
	return unix.Bind(socket, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port})
}

func TestMasterPortIsKeptForTheJob(t *testing.T) {
	l := start(t, shell(1, `echo $MASTER_PORT; exec sleep 1000`))
	text := strings.TrimPrefix(l.lines(1)[0], "[0] ")
	port, err := strconv.Atoi(text)
	must(t, err)
	if err := bindAlone(t, port); !errors.Is(err, unix.EADDRINUSE) {
		t.Errorf("a stranger's bind gave %v", err)
	}

	listener, err := net.Listen("tcp", net.JoinHostPort(masterAddress, text))
	must(t, err)
	conn, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	must(t, errors.Join(conn.Close(), listener.Close(), l.Process.Signal(unix.SIGTERM)))
	l.finish(StatusFailed)
}

func TestAGivenMasterPortIsLeftFree(t *testing.T) {
	picked, release, err := masterPort(0)
	must(t, err)
	release()
	port, release, err := masterPort(picked)
	must(t, err)
	defer release()
	if err := bindAlone(t, picked); err != nil || port != picked {
		t.Errorf("port %d became %d, and binding it gave %v", picked, port, err)
	}
}
