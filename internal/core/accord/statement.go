package accord

import (
	"encoding/binary"
	"math"
	"math/big"
	"slices"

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

// headerBytes hold the session, the attempt, the phase and the length of the members.
const headerBytes = 10

func (s statement) encode() []byte {
	members := s.members.Bytes()
	header := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, s.session), s.attempt)
	return slices.Concat(header, []byte{byte(s.phase), byte(len(members))}, members, s.failure)
}

// decode takes anything malformed for silence.
func decode(b []byte) statement {
	s := statement{stage: stage{members: new(big.Int)}}
	if len(b) < headerBytes || len(b) < headerBytes+int(b[9]) {
		return s
	}
	end := headerBytes + int(b[9])
	s.session, s.attempt, s.phase, s.failure = binary.LittleEndian.Uint32(b), binary.LittleEndian.Uint32(b[4:]), phase(b[8]), b[end:]
	s.members.SetBytes(b[headerBytes:end])
	return s
}
