// Package clustertest joins ranks under real launchers, on hosts made of namespaces. Each test skips
// without root or the launcher that it needs, or fails if REQUIRE_CLUSTER is 1.
package clustertest

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transport/gate"
)

// With rankArgument first, the test binary is a rank. These variables change what it does.
const (
	rankArgument = "rank"

	idVariable    = "TEST_ID"    // join by this id, and not from the environment
	storeVariable = "TEST_STORE" // join through this folder
	// The last rank fails once, and makes this file to remember that. The others then wait to be stopped.
	crashVariable = "TEST_CRASH"
)

const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != rankArgument {
		os.Exit(m.Run())
	}
	if err := runRank(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// runRank joins twice from the environment and once by an id from rank 0, as a program's groups would.
func runRank() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	s, err := settings.FromEnvironment()
	if err != nil {
		return err
	}
	meeting, err := findMeeting(s)
	if err != nil {
		return err
	}
	crash := os.Getenv(crashVariable)
	_, crashed := os.Stat(crash)
	var reports []string
	for round := range 3 {
		report, id, err := join(ctx, meeting, s)
		if err != nil {
			return err
		}
		if reports = append(reports, report); round == 1 || os.Getenv(idVariable) != "" {
			meeting = bootstrap.FromID(id, meeting.Rank, meeting.Size)
		}
	}
	if crash != "" && crashed != nil {
		if meeting.Rank < meeting.Size-1 {
			<-ctx.Done()
		}
		return errors.Join(errors.New("failing on purpose"), os.WriteFile(crash, nil, 0o600))
	}
	fmt.Printf("rank %d (%d in the job, restart %s) joined %s.\n", meeting.Rank, bootstrap.JobRank(),
		cmp.Or(os.Getenv("TORCHELASTIC_RESTART_COUNT"), "0"), strings.Join(slices.Compact(reports), ", then "))
	return nil
}

func findMeeting(s settings.Settings) (bootstrap.Meeting, error) {
	var rank, size int
	_, _ = fmt.Sscan(strings.Join(os.Args[2:], " "), &rank, &size) // only given without a launcher
	if text := os.Getenv(idVariable); text != "" {
		var id bootstrap.ID
		_, err := hex.Decode(id[:], []byte(text))
		return bootstrap.FromID(id, rank, size), err
	}
	if dir := os.Getenv(storeVariable); dir != "" {
		return bootstrap.FromStore(folderStore(dir), rank, size), nil
	}
	return bootstrap.FromEnvironment(s)
}

// join checks that every rank can be reached where its card says. It returns an id made by rank 0.
func join(ctx context.Context, meeting bootstrap.Meeting, s settings.Settings) (report string, id bootstrap.ID, err error) {
	id = bootstrap.NewID()
	cfg := bootstrap.Config{
		SegmentBytes: func(int) int { return len(id) },
		Prepare:      func(segment []byte, _ int) { copy(segment, id[:]) },
		Card: func(on gate.Interface) ([]byte, error) {
			listener, err := net.Listen("tcp", net.JoinHostPort(on.Addr.String(), "0"))
			if err != nil {
				return nil, err
			}
			kept = append(kept, listener)
			return fmt.Append(id[:], listener.Addr()), nil
		},
		HostID: s.HostID, Interface: s.Interface, Secret: s.Secret, WarnAfter: s.WarnAfter, HeartbeatTimeout: s.HeartbeatTimeout,
	}
	if os.Getenv(settings.TimeoutVariable) != "" {
		ctx, cfg.Timeout = context.WithoutCancel(ctx), s.Timeout
	}
	p, err := meeting.Join(ctx, cfg)
	if err != nil {
		return "", id, err
	}
	if p.Cards == nil {
		return fmt.Sprint("hosts ", p.HostOf), bootstrap.ID(p.Segment), nil
	}
	for _, card := range p.Cards {
		// A rank that has finished refuses, which also shows that its address leads to it.
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", string(card[len(id):]))
		if err == nil {
			_ = conn.Close()
		} else if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ECONNRESET) {
			return "", id, err
		}
	}
	return fmt.Sprint("hosts ", p.HostOf, " on ", p.Interface), bootstrap.ID(p.Cards[0]), nil
}

var kept []net.Listener // until the process ends

type folderStore string

func (s folderStore) path(key string) string {
	return string(s) + "/" + strings.ReplaceAll(key, "/", "-")
}

func (s folderStore) Set(_ context.Context, key string, value []byte) error {
	draft := s.path(fmt.Sprint("draft", os.Getpid()))
	return errors.Join(os.WriteFile(draft, value, 0o600), os.Rename(draft, s.path(key)))
}

func (s folderStore) Get(ctx context.Context, key string) ([]byte, error) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		if value, err := os.ReadFile(s.path(key)); err == nil {
			return value, nil
		}
	}
	return nil, ctx.Err()
}
