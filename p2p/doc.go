// Package p2p reads and writes the memory of processes that share no communicator, such as a KV
// cache between prefill and decode.
//
// An owner registers memory with its [Endpoint] and advertises it. It hands its metadata and the
// [Token] to a peer by any means, and takes no further part:
//
//	owner, err := p2p.Open(device) // a nil device is the host
//	region, err := owner.Register(cache)
//	token, err := region.Advertise(0, region.Len(), p2p.ReadOnly)
//
//	conn, err := endpoint.Connect(ctx, metadata) // in the peer
//	err = conn.Read(ctx, mine.Range(0, n), token.Range(offset, n)) // dst, then src
//
// Every transfer ends, in success or in an error. One that is refused changes no byte, and one that
// fails later may have moved any part of its data. Transfers are not ordered among themselves.
// Offsets and lengths are in bytes. Everything is safe for concurrent use.
package p2p
