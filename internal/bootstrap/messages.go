package bootstrap

import (
	"net/netip"
	"time"
)

// A join goes as follows, where + marks a message that carries descriptors:
//
//	leader                        guest
//	card                        →          over TCP only, as is the next
//	                            ← tcpstore.Greeting
//	challenge                   →
//	                            ← claim
//	countersign                 →
//	                            ← hello+
//	handover+, roster...        →          until all ranks are there
//	handover+..., welcome+      →
//	                            ← ready
//	start                       →          once all ranks are ready
//
// If the ranks span hosts, the welcome gives way to:
//
//	layout                      →
//	                            ← offer    once the rank has joined its host
//	directory                   →
//
// Over TCP there is no handover, and nothing carries descriptors.
// The leader may answer hello with again, and may end the join at any time with a verdict: refusal,
// quit or loss. A guest asks for that with a verdict of its own.
type message interface {
	kind() kind
	fields(c *codec)
}

type kind byte

const (
	// These keep their numbers and fields in every version, so that versions can tell each other apart.
	kindCard kind = iota + 1
	kindChallenge
	kindClaim
	kindCountersign
	kindRefusal

	kindHello
	kindAgain
	kindRoster
	kindHandover
	kindWelcome
	kindReady
	kindStart
	kindQuit
	kindLoss
	kindLayout
	kindOffer
	kindDirectory
)

// blank returns an empty message of the kind, or nil if there is no such kind.
func blank(k kind) message {
	switch k {
	case kindCard:
		return new(card)
	case kindChallenge:
		return new(challenge)
	case kindClaim:
		return new(claim)
	case kindCountersign:
		return new(countersign)
	case kindRefusal:
		return new(refusal)
	case kindHello:
		return new(hello)
	case kindRoster:
		return new(roster)
	case kindHandover:
		return new(handover)
	case kindWelcome:
		return new(welcome)
	case kindQuit:
		return new(quit)
	case kindLoss:
		return new(loss)
	case kindLayout:
		return new(layout)
	case kindOffer:
		return new(offer)
	case kindDirectory:
		return new(directory)
	case kindAgain, kindReady, kindStart:
		return signal(k)
	}
	return nil
}

// A signal is a message without fields.
type signal kind

const (
	again = signal(kindAgain) // the leader has not begun the join that the guest came for
	ready = signal(kindReady) // the guest has all that it needs
	start = signal(kindStart) // the join has succeeded
)

func (s signal) kind() kind  { return kind(s) }
func (signal) fields(*codec) {}

// A card says where the door is.
type card struct {
	Version        int
	Host, HostName string
	Socket         socketName
}

func (*card) kind() kind { return kindCard }
func (m *card) fields(c *codec) {
	number(c, &m.Version)
	c.text(&m.Host)
	c.text(&m.HostName)
	c.bytes(m.Socket[:])
}

type challenge struct{ Nonce [16]byte }

func (*challenge) kind() kind        { return kindChallenge }
func (m *challenge) fields(c *codec) { c.bytes(m.Nonce[:]) }

// A claim answers a challenge and poses one in return.
type claim struct {
	Version, Rank int
	Nonce         [16]byte
	Proof         proof
}

func (*claim) kind() kind { return kindClaim }
func (m *claim) fields(c *codec) {
	number(c, &m.Version)
	number(c, &m.Rank)
	c.bytes(m.Nonce[:])
	c.bytes(m.Proof[:])
}

// A countersign answers a claim. It is all zeros if the claim's proof was wrong.
type countersign struct {
	Proof   proof
	Process processKey
}

func (*countersign) kind() kind { return kindCountersign }
func (m *countersign) fields(c *codec) {
	c.bytes(m.Proof[:])
	c.bytes(m.Process[:])
}

// A refusal becomes a fault.JoinError.
type refusal struct{ Problem, Remedy string }

func (*refusal) kind() kind { return kindRefusal }
func (m *refusal) fields(c *codec) {
	c.text(&m.Problem)
	c.text(&m.Remedy)
}

// A hello says what a rank expects. It carries the guest's lifeline unless the leader shares its process.
type hello struct {
	Size, SegmentBytes int
	Member             Member
	Agree              []setting
}

type setting struct{ Name, Value string }

func (*hello) kind() kind { return kindHello }
func (m *hello) fields(c *codec) {
	number(c, &m.Size)
	number(c, &m.SegmentBytes)
	m.Member.fields(c)
	list(c, &m.Agree, func(s *setting, c *codec) {
		c.text(&s.Name)
		c.text(&s.Value)
	})
}

func (m *Member) fields(c *codec) {
	number(c, &m.PID)
	number(c, &m.JobRank)
	number(c, &m.Generation)
	c.bytes(m.Process[:])
	for i := range m.CPUs {
		number(c, &m.CPUs[i])
	}
	if c.text(&m.Host); len(m.Host) > maxStrangerBytes { // or the list of members would outgrow a message
		c.failed = true
	}
}

// A roster tells a guest who is still awaited.
type roster struct{ Awaited rankSet }

func (*roster) kind() kind        { return kindRoster }
func (m *roster) fields(c *codec) { c.bytes(m.Awaited[:]) }

// A handover carries a lifeline for each of its processes.
type handover struct{ Processes []processKey }

func (*handover) kind() kind { return kindHandover }
func (m *handover) fields(c *codec) {
	list(c, &m.Processes, func(key *processKey, c *codec) { c.bytes(key[:]) })
}

// A welcome carries the segment.
type welcome struct {
	ID      uint64
	Family  [16]byte
	Members []Member
}

func (*welcome) kind() kind { return kindWelcome }
func (m *welcome) fields(c *codec) {
	number(c, &m.ID)
	c.bytes(m.Family[:])
	list(c, &m.Members, (*Member).fields)
}

// A layout tells ranks that they span hosts.
type layout struct {
	ID      uint64
	Nonce   [16]byte   // for the party's key
	Leader  netip.Addr // where a guest from another machine reached the leader's; invalid if there is none
	Members []Member
}

func (*layout) kind() kind { return kindLayout }
func (m *layout) fields(c *codec) {
	number(c, &m.ID)
	c.bytes(m.Nonce[:])
	c.address(&m.Leader)
	list(c, &m.Members, (*Member).fields)
}

// An offer carries the result of a rank's Config.Card.
type offer struct{ Card []byte }

func (*offer) kind() kind        { return kindOffer }
func (m *offer) fields(c *codec) { c.blob(&m.Card, MaxCardBytes) }

// A directory carries those of all ranks.
type directory struct{ Cards [][]byte }

func (*directory) kind() kind { return kindDirectory }
func (m *directory) fields(c *codec) {
	list(c, &m.Cards, func(card *[]byte, c *codec) { c.blob(card, MaxCardBytes) })
}

// A quit says that a rank stopped waiting. The leader fills in Rank and Awaited.
type quit struct {
	Rank    int
	Waited  time.Duration
	Awaited rankSet
}

func (*quit) kind() kind { return kindQuit }
func (m *quit) fields(c *codec) {
	number(c, &m.Rank)
	number(c, &m.Waited)
	c.bytes(m.Awaited[:])
}

// A loss says that a rank died.
type loss struct{ Rank int }

func (*loss) kind() kind        { return kindLoss }
func (m *loss) fields(c *codec) { number(c, &m.Rank) }
