package p2p

import (
	"cmp"
	"errors"

	"github.com/tutti/tutti/p2p/internal/blocks"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// A framer cuts a job into frames for the peer to serve, and keeps its memory from job to job.
type framer struct {
	frame    []byte
	finished chan *request
	spare    []*request
	underWay int
	moved    bool // a frame has succeeded
	err      error
}

// moveInFrames returns only when every frame that it has sent is answered, or the connection has ended.
func (j *job) moveInFrames() error {
	c, f := j.conn, &j.framer
	if f.moved, f.err = false, nil; f.finished == nil {
		f.finished = make(chan *request, wire.Window)
	}
	ctx, cancel := c.e.limit(j.ctx)
	defer cancel()
	defer c.guard(ctx)()

	f.frame = append(f.frame[:0], make([]byte, wire.HeaderBytes)...)
	for _, l := range j.leases {
		f.frame = wire.AppendGrant(f.frame, l.token.Grant)
	}
	here, there := j.local.Start(), j.remote.Start()
	for left := j.nbytes; left > 0 && f.err == nil; {
		if ctx.Err() != nil {
			f.err = c.interrupted(ctx)
			break
		}
		select {
		case c.requests.window <- struct{}{}:
			left -= j.sendFrame(&here, &there)
		case r := <-f.finished:
			j.settle(r)
		case <-ctx.Done():
		}
	}
	for f.underWay > 0 {
		j.settle(receiveSoon(f.finished))
	}
	if _, refused := errors.AsType[*TokenError](f.err); refused && f.moved {
		return &TokenError{c.Peer(), cutShort}
	}
	return f.err
}

// sendFrame has a place in the window.
func (j *job) sendFrame(here, there *blocks.Cursor) (nbytes uint64) {
	c, f := j.conn, &j.framer
	h := wire.Header{Kind: wire.Read, Grants: uint32(len(j.leases))}
	f.frame = f.frame[:wire.HeaderBytes+h.ListBytes()]
	for ; h.Pieces < wire.MaxPieces && there.Available(wire.MaxPayload-nbytes) > 0; h.Pieces++ {
		p := there.Next(wire.MaxPayload - nbytes)
		f.frame, nbytes = wire.AppendPiece(f.frame, p), nbytes+p.Bytes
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
		c.write(f.frame, &data, nil)
	}
	f.underWay++
	return nbytes
}

func (j *job) settle(r *request) {
	f := &j.framer
	<-j.conn.requests.window
	f.underWay--
	f.moved, f.err = f.moved || r.err == nil, cmp.Or(f.err, r.err)
	*r = request{}
	f.spare = append(f.spare, r)
}
