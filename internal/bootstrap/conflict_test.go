package bootstrap

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/transcript"
)

func TestConflictsReachEveryRank(t *testing.T) {
	cases := []struct {
		name   string
		change func(m *Meeting, cfg *Config)
		want   string
	}{
		{"size", func(m *Meeting, _ *Config) { m.Size = 2 }, "world size: rank 11 has 2, but rank 10 has 3"},
		{"version", func(m *Meeting, _ *Config) { m.version = 77 }, "protocol version: rank 11 has 77, but rank 10 has"},
		{"setting", func(_ *Meeting, cfg *Config) { cfg.Agree = map[string]string{"COLOUR": "blue"} }, `COLOUR: rank 11 has "blue", but rank 10 has "red"`},
		{"no setting", func(_ *Meeting, cfg *Config) { cfg.Agree = nil }, `COLOUR: rank 11 has no value`},
		{"segment", func(_ *Meeting, cfg *Config) { cfg.SegmentBytes = fixed(8) }, "rank 11 has 8, but rank 10 has 0"},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			inPlaces(t, everywhere, func(t *testing.T, at place) {
				cfg := Config{Global: []int{10, 11, 12}, Agree: map[string]string{"COLOUR": "red"}}
				leader := begin(t, lingering(at(0, 3), forever), cfg)
				odd, oddCfg := at(1, 3), Config{Agree: cfg.Agree}
				c.change(&odd, &oddCfg)
				failed[*fault.JoinError](begin(t, odd, oddCfg), c.want)
				failed[*fault.JoinError](begin(t, at(2, 3), cfg), c.want) // arrives after the conflict
				failed[*fault.JoinError](leader, c.want)
			})
		})
	}
}

func TestRankOutOfRange(t *testing.T) {
	checkLeaks(t)
	at := byID()
	leader, beyond := begin(t, lingering(at(0, 2), time.Millisecond), Config{}), begin(t, lingering(at(2, 2), forever), Config{})
	failed[*fault.JoinError](leader, "rank 2 is out of range for a world size of 2", "from 0 to 1")
	failed[*fault.JoinError](beyond, "rank 2 is out of range for a world size of 2")
}

func TestIDOfAnotherVersion(t *testing.T) {
	checkLeaks(t)
	id := NewID()
	id[len(idMagic)] = 77
	for _, c := range []*call{begin(t, FromID(id, 1, 2), Config{}), begin(t, lingering(FromID(id, 0, 2), forever), Config{})} {
		failed[*fault.JoinError](c, "made with protocol version 77")
	}
}

func TestRankClaimedTwice(t *testing.T) {
	inPlaces(t, everywhere, func(t *testing.T, at place) {
		leader := begin(t, lingering(at(0, 3), forever), Config{})
		for _, twin := range []*call{begin(t, at(1, 3), Config{}), begin(t, at(1, 3), Config{})} {
			failed[*fault.JoinError](twin, "rank 1 was claimed twice")
		}
		failed[*fault.JoinError](begin(t, at(2, 3), Config{}), "rank 1 was claimed twice")
		failed[*fault.JoinError](leader, "rank 1 was claimed twice")
	})
}

func TestRankZeroClaimedTwice(t *testing.T) {
	inPlaces(t, everywhere, func(t *testing.T, at place) {
		m := lingering(at(0, 2), 200*time.Millisecond)
		for _, twin := range []*call{begin(t, m, Config{}), begin(t, m, Config{})} {
			failed[*fault.JoinError](twin, "rank 0 was claimed twice")
		}
	})
}

func TestLateUseOfAnID(t *testing.T) {
	checkLeaks(t)
	at := byID()
	joinAll(t, at, 2, Config{})
	failed[*fault.JoinError](begin(t, at(0, 2), Config{}), "rank 0 was claimed twice", "fresh id")
	failed[*fault.JoinError](begin(t, at(1, 2), Config{}), "rank 1 was claimed twice", "fresh id")
	failed[*fault.JoinError](begin(t, at(2, 3), Config{}), "rank 2 has 3, but rank 0 has 2")
}

func TestAnotherJobCannotDisturb(t *testing.T) {
	inPlaces(t, "job port", func(t *testing.T, at place) {
		var log transcript.Buffer
		ours, theirs := Config{Secret: "ours", Log: log.Logger()}, Config{Secret: "theirs"}
		leader := begin(t, at(0, 2), ours)
		failed[*fault.JoinError](begin(t, at(1, 5), theirs), "another job", "TUTTI_SECRET")
		failed[*fault.JoinError](begin(t, at(1, 2), Config{}), "another job")
		err := errorOf[*fault.JoinError](begin(t, at(0, 2), theirs), "another job")
		if _, ok := at(0, 2).venue.(portVenue); ok {
			wantText(t, err.Error(), "in use by another Tutti rank 0", "MASTER_PORT")
		}
		checkParties(t, []*Party{1: begin(t, at(1, 2), ours).joined(), 0: leader.joined()}, 0)
		eventually(t, "a warning", func() bool { return log.String() != "" })
		if strings.Count(log.String(), "refused") != 1 {
			t.Errorf("want one warning, got %q", log.String())
		}
	})
}

func TestStrayConnections(t *testing.T) {
	checkLeaks(t)
	address := freeAddress()
	at := atPort(address)
	m := at(0, 2)
	m.limits.silence = time.Hour // so that waiting for any stray would fail the test
	leader := begin(t, m, Config{})
	socket := gatheringAt(t, at, "").door.socket

	valid := encode(&claim{Version: protocolVersion, Rank: 1})
	huge := append([]byte(frameMagic), byte(kindClaim), 0xff, 0xff, 0xff, 0x7f)
	var conns []net.Conn
	for _, bytes := range [][]byte{nil, valid[:3], valid[:20], valid, huge, encode(start), []byte("GET / HTTP/1.0\r\n\r\n")} {
		for _, conn := range []net.Conn{must(net.Dial("unix", socket.String())), must(net.Dial("tcp", address))} {
			_, _ = conn.Write(bytes)
			conns = append(conns, conn)
		}
	}
	checkParties(t, []*Party{1: begin(t, at(1, 2), Config{}).joined(), 0: leader.joined()}, 0)
	leader.party.Close()
	for i, conn := range conns {
		_ = conn.SetDeadline(time.Now().Add(forever))
		var timeout net.Error
		if _, err := io.Copy(io.Discard, conn); errors.As(err, &timeout) && timeout.Timeout() {
			t.Errorf("stray %d was never dropped", i)
		}
		_ = conn.Close()
	}
}

// mockServer answers each connection on a loopback port with greeting, and hangs up if told to.
func mockServer(t *testing.T, greeting []byte, hangUp bool) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var server sync.WaitGroup
	server.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if _, _ = conn.Write(greeting); !hangUp {
				_, _ = io.Copy(io.Discard, conn)
			}
			_ = conn.Close()
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		server.Wait()
	})
	return listener.Addr().String()
}

func TestAnotherProgramOnThePort(t *testing.T) {
	checkLeaks(t)
	for name, address := range map[string]string{
		"talkative": mockServer(t, []byte("220 ready for mail\r\n"), false),
		"silent":    mockServer(t, nil, false),
		"rude":      mockServer(t, nil, true),
	} {
		t.Run(name, func(t *testing.T) {
			for rank := range 2 {
				m := atPort(address)(rank, 2)
				m.limits = limits{linger: 20 * time.Millisecond, silence: 30 * time.Millisecond}
				failed[*fault.JoinError](begin(t, m, Config{}), address+" is in use by another program", "MASTER_PORT")
			}
		})
	}
}

func TestUnansweringHolderOfTheSocket(t *testing.T) {
	checkLeaks(t)
	job := newJob()
	defer stopListening(must(net.Listen("unix", newJobVenue(job).socket.String())))
	failed[*fault.JoinError](begin(t, lingering(atJob(job)(0, 2), tick), Config{}), "holds this job's socket", "forked")
}

func TestLeaderOnAnotherMachine(t *testing.T) {
	checkLeaks(t)
	address := mockServer(t, encode(&card{Version: protocolVersion, Host: "elsewhere", HostName: "far"}), true)
	failed[*fault.JoinError](begin(t, atPort(address)(1, 2), Config{}), "far", "loopback address")
}
