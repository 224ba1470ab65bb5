package link

import (
	"context"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/ranktest"
)

func wantPath(t *testing.T, k *Link, kind Kind, fallback bool, words ...string) {
	t.Helper()
	ranktest.Equal(t, "the kind and Fallback", []any{k.Kind, k.Fallback}, []any{kind, fallback})
	wantWords(t, k.Reason, words...)
}

func TestDialingWhatIsGoneFailsAtOnce(t *testing.T) {
	for _, kind := range []Kind{Unix, TCP} {
		t.Run(kind.String(), func(t *testing.T) {
			leaveNoFiles(t)
			from, to := listen(t, settingsFor(kind, "a"), ""), listen(t, settingsFor(kind, "b"), "")
			dial := func(to Address) error {
				return await(t, "Dial", start(func() error { _, err := from.Dial(t.Context(), to); return err }))
			}
			earlier, forged := to.Address(), to.Address()
			earlier.ID[0]++ // as if its successor had got the same port
			wantError(t, "a Dial after a restart", dial(earlier), ErrAbsent, "restarted")
			forged.Key[0]++
			wantError(t, "a Dial with another key", dial(forged), map[Kind]error{Unix: errWrongKey, TCP: ErrAbsent}[kind], "key")
			ranktest.Equal(t, "admissions", len(to.admitted), 0)

			to.Close()
			wantError(t, "a Dial after Close", dial(to.Address()), ErrAbsent, "closed")
			from.Close()
			wantError(t, "a Dial by a closed listener", dial(from.Address()), net.ErrClosed)
		})
	}
}

func TestAForkedChildDoesNotKeepAnEndpointAlive(t *testing.T) {
	p, _ := meetPeer(t, Unix)
	p.order("fork")
	p.kill()
	_, err := listen(t, settingsFor(Unix, ""), "").Dial(t.Context(), p.address)
	wantError(t, "Dial", err, ErrAbsent)
}

func TestDialingAPausedPeerEndsWithTheContextOrClose(t *testing.T) {
	for _, kind := range []Kind{Unix, TCP} {
		t.Run(kind.String(), func(t *testing.T) {
			leaveNoFiles(t)
			p, from := startPeer(t, role{Settings: settingsFor(kind, "b")}), listen(t, settingsFor(kind, "a"), "")
			p.signal(syscall.SIGSTOP)
			_, _ = syscall.Wait4(p.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
			closed := start(func() error { _, err := from.Dial(t.Context(), p.address); return err })
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			defer cancel()
			_, err := from.Dial(ctx, p.address)
			wantError(t, "Dial", err, context.DeadlineExceeded)
			from.Close()
			wantError(t, "Dial", await(t, "Dial", closed), net.ErrClosed)
		})
	}
}

func TestManyDialAtOnce(t *testing.T) {
	leaveNoFiles(t)
	to := listen(t, settingsFor(Unix, ""), "")
	callers := []station{to, listen(t, settingsFor(Unix, ""), ""), listen(t, settingsFor(TCP, "a"), "")}
	var results []<-chan error
	for i := range byte(30) {
		results = append(results, start(func() error {
			k, err := callers[i%3].Dial(t.Context(), to.Address())
			if err != nil {
				return err
			}
			defer k.Close()
			return k.Write([][]byte{{i}})
		}))
	}
	seen := map[byte]bool{}
	for _, result := range results {
		wantError(t, "a caller", await(t, "a caller", result), nil)
		k, i := await(t, "an admission", to.admitted), []byte{0}
		wantError(t, "Read", k.Read([][]byte{i}), nil)
		ranktest.Equal(t, "the stream's caller", k.PeerID, callers[i[0]%3].Address().ID)
		seen[i[0]] = true
		k.Close()
	}
	ranktest.Equal(t, "callers heard", len(seen), len(results))
}

func TestWithoutANetworkOnlyThisHostConnects(t *testing.T) {
	s := settingsFor(Unix, "")
	s.Interface = "nonesuch"
	to := listen(t, s, "")
	ranktest.Equal(t, "its port", to.Address().TCP, netip.AddrPort{})
	k, _ := connect(t, listen(t, s, ""), to)
	wantPath(t, k, Unix, false)
	_, err := listen(t, settingsFor(TCP, "a"), "").Dial(t.Context(), to.Address())
	wantWords(t, ranktest.Failure[error](t, err).Error(), "another host", "no network", "TUTTI_INTERFACE")
}

func TestAnotherUserGetsTCP(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to start a process of another user")
	}
	p := startPeer(t, role{Settings: settingsFor(Unix, ""), User: 65534})
	k := listen(t, settingsFor(Unix, ""), "").dial(t, p.address)
	wantPath(t, k, TCP, true, "this host", "different users")
	p.order("serve")
	wantError(t, "a request", newRequester(k, 100, answerReader(k))(), nil)
}

func TestAnotherContainerGetsTCP(t *testing.T) {
	from, to := listen(t, settingsFor(Unix, ""), ""), listen(t, settingsFor(Unix, ""), "")
	address := to.Address()
	address.Host[15]++ // its network namespace
	a, b := from.dial(t, address), await(t, "an admission", to.admitted)
	defer b.Close()
	wantPath(t, a, TCP, true, "this machine", "container")
	wantPath(t, b, TCP, true, "this machine", "container")
}

func TestUCXFallsBackWithItsReason(t *testing.T) {
	leaveNoFiles(t)
	asks, lacks := settingsFor(UCX, "a"), settingsFor(UCX, "b")
	lacks.UCXLibrary = t.TempDir() + "/libucp.so.0"
	a, b := connect(t, listen(t, asks, ""), listen(t, settingsFor(TCP, "b"), ""))
	wantPath(t, a, TCP, true, "only one", "TUTTI_TRANSPORT")
	wantPath(t, b, TCP, true, "only one", "TUTTI_TRANSPORT")

	a, b = connect(t, listen(t, lacks, ""), listen(t, lacks, ""))
	wantPath(t, a, Unix, false)
	wantPath(t, b, Unix, false)

	asks.UCXLibrary = lacks.UCXLibrary
	a, b = connect(t, listen(t, asks, ""), listen(t, lacks, ""))
	wantPath(t, a, TCP, true, "UCX failed", lacks.UCXLibrary)
	wantCarries(t, a, b)
}

func TestUCXOnOneSideOnly(t *testing.T) {
	needUCX(t)
	warmUCX(t)
	leaveNoFiles(t)
	lacks := settingsFor(UCX, "b")
	lacks.UCXLibrary = t.TempDir() + "/libucp.so.0"
	a, b := connect(t, listen(t, settingsFor(UCX, "a"), ""), listen(t, lacks, ""))
	wantPath(t, a, TCP, true, "UCX failed on the peer's side", lacks.UCXLibrary)
	wantPath(t, b, TCP, true, "UCX failed on this side")
	wantCarries(t, a, b)
}

func TestUCXSaysWhenItHasOnlyTCP(t *testing.T) {
	needUCX(t)
	t.Setenv("UCX_TLS", "tcp")
	a, b := pair(t, UCX)
	wantPath(t, a, UCX, true, "no path to it but TCP")
	wantPath(t, b, UCX, true, "no path to it but TCP")
	wantCarries(t, a, b)
}

func TestUCXWithoutAPathFallsBack(t *testing.T) {
	needUCX(t)
	warmUCX(t)
	leaveNoFiles(t)
	t.Setenv("UCX_TLS", "self")
	a, b := connect(t, listen(t, settingsFor(UCX, "a"), ""), listen(t, settingsFor(UCX, "b"), ""))
	wantPath(t, a, TCP, true, "UCX failed")
	wantPath(t, b, TCP, true, "UCX failed")
	wantCarries(t, a, b)
}
