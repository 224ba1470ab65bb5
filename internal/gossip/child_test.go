package gossip

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/transport/gate"
)

const childVariable = "GOSSIP_TEST_CHILD" // holds a childConfig

type childConfig struct {
	Rank    int
	HostOf  []int
	Timeout time.Duration
	Toward  netip.Addr
}

// child is a rank in a process of its own. It prints its address, reads everybody's, and then prints
// its events and obeys commands until its input ends.
func child() {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	var cfg childConfig
	must(json.Unmarshal([]byte(os.Getenv(childVariable)), &cfg))
	on, err := gate.Choose("", cfg.Toward)
	must(err)
	g, err := gate.Listen(on)
	must(err)
	m := &member{Node: New(g, Config{
		Rank: cfg.Rank, HostOf: cfg.HostOf, Timeout: cfg.Timeout,
		OnDeparture: func(rank int, how Departure, _ []byte) { fmt.Println(rank, how) },
		OnUnreachable: func(ranks []int, cause error) {
			if fmt.Println("unreachable", ranks); cause != nil {
				fmt.Println("because", cause)
			}
		},
	})}
	fmt.Println(g.Address())
	input := bufio.NewScanner(os.Stdin)
	input.Scan()
	must(json.Unmarshal(input.Bytes(), &m.addresses))
	m.start()
	for input.Scan() {
		switch input.Text() {
		case "watch":
			for rank := range cfg.HostOf {
				m.Watch(rank)
			}
		case "settle":
			for !m.settled() {
				time.Sleep(20 * time.Millisecond)
			}
			fmt.Println("ok settled")
		case "ask":
			if !slices.ContainsFunc(m.AskAll(context.Background(), nil), func(answer []byte) bool { return answer == nil }) {
				fmt.Println("ok all answered")
			}
		case "close":
			m.leave(Closed)
			os.Exit(0)
		}
	}
	os.Exit(0)
}

func (m *member) settled() bool {
	ranks, settled := m.linked()
	return settled && !slices.ContainsFunc(m.Neighbours(), func(rank int) bool { return !slices.Contains(ranks, rank) })
}
