package p2p

import (
	"cmp"
	"context"
	"errors"

	"github.com/tutti/tutti/p2p/internal/blocks"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// A framer cuts a job into frames for the peer to serve, and keeps its memory from job to job.
type framer struct {
	frame    []byte
	pieces   []blocks.Piece
	finished chan *request
	spare    []*request
	underWay int
	moved    bool // a frame has succeeded
	err      error

	ctx    context.Context // the job's, with the endpoint's timeout once it is armed
	disarm func()          // nil until then

	// A job in the background leaves replies to the reader, since other jobs may be waiting for its thread.
	background bool
}

// arm must precede any wait that the peer could prolong. It starts the timeout and the guard, which are
// put off because a new timer wakes a thread, and a short transfer is over in less time than that takes.
func (j *job) arm() {
	if f := &j.framer; f.disarm == nil {
		ctx, cancel := j.conn.e.limit(j.ctx)
		over := j.conn.guard(ctx)
		f.ctx, f.disarm = ctx, func() { over(); cancel() }
	}
}

// moveInFrames returns only when every frame that it has sent is answered, or the connection has ended.
func (j *job) moveInFrames() error {
	c, f := j.conn, &j.framer
	if f.moved, f.err = false, nil; f.finished == nil {
		f.finished = make(chan *request, wire.Window)
	}
	f.ctx = j.ctx
	defer func() {
		if f.disarm != nil {
			f.disarm()
		}
		f.ctx, f.disarm = nil, nil
	}()

	here, there := j.local.Start(), j.remote.Start()
	for left := j.nbytes; left > 0 && f.err == nil; {
		if f.ctx.Err() != nil {
			f.err = c.interrupted(f.ctx)
			break
		}
		if j.enterWindow(left == j.nbytes) {
			if left -= j.sendFrame(&here, &there); !f.moved && len(j.leases) > fewTokens {
				j.settleNext()
			}
		}
	}
	for f.underWay > 0 {
		j.settleNext()
	}
	if _, refused := errors.AsType[*TokenError](f.err); refused && f.moved {
		return &TokenError{c.Peer(), cutShort}
	}
	return f.err
}

// enterWindow waits for a place, and returns false if a reply or the end of the context comes first.
func (j *job) enterWindow(firstFrame bool) bool {
	window, f := j.conn.requests.window, &j.framer
	if firstFrame {
		select {
		case window <- struct{}{}:
			return true
		default:
		}
	}
	j.arm()
	select {
	case window <- struct{}{}:
		return true
	case r := <-f.finished:
		j.settle(r)
	case <-f.ctx.Done():
	}
	return false
}

// sendFrame has a place in the window.
func (j *job) sendFrame(here, there *blocks.Cursor) (nbytes uint64) {
	c, f := j.conn, &j.framer
	for f.pieces = f.pieces[:0]; len(f.pieces) < wire.MaxPieces && there.Available(wire.MaxPayload-nbytes) > 0; {
		p := there.Next(wire.MaxPayload - nbytes)
		f.pieces, nbytes = append(f.pieces, p), nbytes+p.Bytes
	}
	f.frame = append(f.frame[:0], make([]byte, wire.HeaderBytes)...)
	h := wire.Header{Kind: wire.Read, Grants: j.listGrants(), Pieces: uint32(len(f.pieces))}
	for _, p := range f.pieces {
		f.frame = wire.AppendPiece(f.frame, p)
	}
	if len(f.spare) == 0 {
		f.spare = append(f.spare, new(request))
	}
	r := f.spare[len(f.spare)-1]
	f.spare, *r = f.spare[:len(f.spare)-1], request{finished: f.finished}
	data := payload{*here, nbytes, j.regions[0].onGPU()}
	here.Skip(nbytes)
	if j.writes {
		h.Kind, h.Payload = wire.Write, uint32(nbytes)
	} else {
		r.into, data = data, payload{}
	}
	var err error
	if h.ID, err = c.enlist(r); err != nil {
		r.err = err
		f.finished <- r
	} else {
		h.Put(f.frame)
		j.write(&data)
	}
	f.underWay++
	return nbytes
}

// A frame lists all of a transfer's tokens until one frame has succeeded, so a token that is gone refuses
// them all. With more than fewTokens, that would cost more than waiting for the first frame's reply.
const fewTokens = 64

// listGrants adds the frame's grants, and has its pieces number them.
func (j *job) listGrants() (count uint32) {
	f := &j.framer
	if !f.moved || len(j.leases) <= fewTokens {
		for _, l := range j.leases {
			f.frame = wire.AppendGrant(f.frame, l.token.Grant)
		}
		return uint32(len(j.leases))
	}
	numbers := map[uint32]uint32{}
	for i, p := range f.pieces {
		number, listed := numbers[p.Memory]
		if !listed {
			number, count = count, count+1
			numbers[p.Memory], f.frame = number, wire.AppendGrant(f.frame, j.leases[p.Memory].token.Grant)
		}
		f.pieces[i].Memory = number
	}
	return count
}

func (j *job) write(p *payload) {
	c, frame := j.conn, j.framer.frame
	if !c.users.enter() {
		return
	}
	defer c.users.leave()
	switch c.offer(frame, p) {
	case notBegun:
		j.arm()
		c.write(frame, p, nil)
	case begun:
		j.arm()
		c.finishWrite(p, nil)
	case sent:
	}
}

func (j *job) settleNext() {
	if !j.conn.comesSoon(j.framer.finished, j.writes && !j.framer.background) {
		j.arm()
	}
	j.settle(<-j.framer.finished)
}

func (j *job) settle(r *request) {
	f := &j.framer
	<-j.conn.requests.window
	f.underWay--
	f.moved, f.err = f.moved || r.err == nil, cmp.Or(f.err, r.err)
	*r = request{}
	f.spare = append(f.spare, r)
}
