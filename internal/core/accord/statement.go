package accord

import (
	"encoding/binary"
	"math"
	"math/big"

	"github.com/tutti/tutti/internal/gossip"
)

// A Forum holds one statement for each rank of a communicator, and works after that has failed.
// Whoever sees that a rank has said goodbye also sees its last statement.
type Forum interface {
	// State replaces this rank's statement.
	State(statement []byte)
	// Survey returns what is known of each rank.
	Survey() []gossip.Status
}

// A stage is one try at a new communicator. At each rank, members only leave it and attempt only rises.
type stage struct {
	attempt uint32
	members *big.Int // a bit for each rank; never changed in place
}

func (s stage) has(rank int) bool { return s.members.Bit(rank) == 1 }

func (s stage) equal(t stage) bool { return s.attempt == t.attempt && s.members.Cmp(t.members) == 0 }

func (s stage) ranks() (ranks []int) {
	for rank := range s.members.BitLen() {
		if s.has(rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

type phase uint8

const (
	silent    phase = iota // the rank has stated nothing
	entered                // it will form the stage's communicator once all members have entered
	formed                 // it holds that communicator
	committed              // it goes on with it
	quit                   // it goes on with none
	disowned               // it has dropped the very communicator that this forum belongs to
)

// lastSession ends a communicator, so it overrules the sessions that some ranks may still be in.
const lastSession = math.MaxUint32

type statement struct {
	session uint32 // counts the agreements on one communicator from 1
	phase   phase
	stage
	failure []byte // why the rank last quit, in this session or an earlier one
}

type header struct {
	Session, Attempt uint32
	Phase            phase
	MembersBytes     uint8
}

func (s statement) encode() []byte {
	members := s.members.Bytes()
	encoded, _ := binary.Append(nil, binary.LittleEndian, header{s.session, s.attempt, s.phase, uint8(len(members))}) // of fixed size
	return append(append(encoded, members...), s.failure...)
}

// decode takes anything malformed for silence.
func decode(encoded []byte) statement {
	var h header
	n, err := binary.Decode(encoded, binary.LittleEndian, &h)
	if err != nil || len(encoded)-n < int(h.MembersBytes) {
		return statement{stage: stage{members: new(big.Int)}}
	}
	rest := encoded[n:]
	return statement{h.Session, h.Phase, stage{h.Attempt, new(big.Int).SetBytes(rest[:h.MembersBytes])}, rest[h.MembersBytes:]}
}
