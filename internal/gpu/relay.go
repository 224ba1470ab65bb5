package gpu

import (
	"context"
	"encoding/binary"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu/wire"
)

// A transfer with another host is a series of host transfers with its tag: a notice, and then the
// data in pieces. The pieces take turns in the halves of a pad, so that the GPU copies one while the
// network carries another.
const pieceBytes = 1 << 20

// A notice holds what a receive must agree with.
type notice [10]byte

func noticeOf(s call.Signature) (n notice) {
	binary.LittleEndian.PutUint64(n[:], s.Count)
	n[8], n[9] = byte(s.Type), byte(s.Memory)
	return n
}

func (n *notice) signature() call.Signature {
	s := call.Signature{Kind: call.Send, Count: binary.LittleEndian.Uint64(n[:]), Type: dtype.Type(n[8]), Memory: call.GPU}
	if call.Memory(n[9]) == call.Captured {
		s.Memory = call.Captured
	}
	return s
}

// A relay is one run of such a transfer.
type relay struct {
	*proxy
	errand *errand
	pad    *pad
	nbytes int
	part   call.Call // the host transfer
}

func (p *proxy) transfer(e *errand) (err error) {
	c, peer := &e.call, e.call.Peer
	if c.From != nil {
		if peer, err = p.chooseSender(e); err != nil || p.roster.IsLocal(peer) {
			e.stayedHome.Store(err == nil)
			return err
		}
	}
	r := &relay{proxy: p, errand: e, nbytes: c.Signature.BlockBytes(), part: call.Call{Kind: c.Kind, Peer: peer, Tag: c.Tag}}
	if c.ScalarAt != 0 {
		r.nbytes = int(min(uint64(uint32(e.Scalar.Load()))*c.Scalar, uint64(r.nbytes)))
	}
	if err = r.agree(); err != nil || r.nbytes == 0 {
		return err
	}
	if r.pad, err = p.pads.take(min(r.nbytes, 2*pieceBytes)); err != nil {
		return err
	}
	defer p.pads.give(r.pad)
	if c.Kind == call.Send {
		err = r.send()
	} else {
		err = r.receive()
	}
	if err != nil {
		return p.roster.Raise(err) // before the pad is given back
	}
	return nil
}

// agree sends the notice, or receives and compares it.
func (r *relay) agree() error {
	c := &r.errand.call
	if c.Kind == call.Send {
		n := noticeOf(c.Signature)
		return r.carry(r.errand.ctx, &r.part, n[:])
	}
	n, kept := r.notices.take(r.part.Peer, c.Tag)
	if !kept {
		if err := r.carry(r.errand.ctx, &r.part, n.notice[:]); err != nil {
			return err
		}
	}
	return call.CompareTransfer(n.signature(), c.Signature, r.part.Peer, r.roster.Rank, c.Tag, r.roster.Global)
}

func (r *relay) send() error {
	r.copy(0)
	for offset := 0; offset < r.nbytes; offset += pieceBytes {
		if err := r.pad.wait(r.errand.ctx); err != nil {
			return err
		}
		if offset+pieceBytes < r.nbytes {
			r.copy(offset + pieceBytes)
		}
		if err := r.carry(r.errand.ctx, &r.part, r.piece(offset)); err != nil {
			return err
		}
	}
	return nil
}

func (r *relay) receive() error {
	for offset := 0; offset < r.nbytes; offset += pieceBytes {
		if err := r.carry(r.errand.ctx, &r.part, r.piece(offset)); err != nil {
			return err
		}
		if err := r.pad.wait(r.errand.ctx); err != nil {
			return err
		}
		r.copy(offset)
	}
	return r.pad.wait(r.errand.ctx)
}

// piece returns the place in the pad of the piece at an offset.
func (r *relay) piece(offset int) []byte {
	return r.pad.memory[offset%(2*pieceBytes):][:min(pieceBytes, r.nbytes-offset)]
}

// copy starts to move a piece between the pad and the GPU.
func (r *relay) copy(offset int) {
	r.pad.start(r.errand, []wire.Move{{
		Rank: int32(r.roster.Rank), Fetch: r.errand.call.Kind == call.Send,
		Offset: uint64(offset), At: uint32(offset % (2 * pieceBytes)), Bytes: uint32(len(r.piece(offset))),
	}}, dtype.Reduction{})
}

// carry makes a host transfer of message.
func (p *proxy) carry(ctx context.Context, k *call.Call, message []byte) error {
	if b := call.HostBuffer(message, dtype.Uint8); k.Kind == call.Send {
		k.Src = b
	} else {
		k.Dst = b
	}
	if err := k.Check(p.roster.Rank, p.roster.Size()); err != nil {
		return err
	}
	return p.span.Transfer(ctx, k)
}
