package routing

import "github.com/tutti/tutti/internal/call"

// A Leg is one rank's end of the parcels that a sender exchanges with its relay.
type Leg struct {
	Kind   call.Kind // Send or Recv
	Other  int       // the rank at the other end
	Box    int
	Sender int // whose sheet has the number of parcels
	Island int // the relay's
}

// Legs yields a rank's transfers in a round of a dispatch or a combine.
func (t *Topology) Legs(combines bool, yield func(Leg)) {
	outward := call.Send
	if combines {
		outward = call.Recv
	}
	for box, relay := range t.Outward {
		yield(Leg{outward, relay, box, t.Rank, t.IslandOf[relay]})
	}
	for i, sender := range t.Relayed {
		if !t.Masked(sender) {
			yield(Leg{outward.Opposite(), sender, len(t.Outward) + i, sender, t.IslandOf[t.Rank]})
		}
	}
}

// Transfer returns the call that moves a leg's parcels.
func (t *Topology) Transfer(l Leg, parcels call.Buffer) call.Call {
	if l.Kind == call.Send {
		return call.Call{Kind: l.Kind, Peer: t.Peer[l.Other], Src: parcels}
	}
	return call.Call{Kind: l.Kind, Peer: t.Peer[l.Other], Dst: parcels}
}

// ShareSheets returns the call that fills a table with the sheets of all ranks that are not masked.
// It uses scratch, which has room for one buffer for each.
func (t *Topology) ShareSheets(l *Layout, table call.Buffer, scratch []call.Buffer) call.Call {
	sheets := table.Slice(l.Sheets, table.Count)
	own := sheets.Slice(t.Rank*l.SheetWords, (t.Rank+1)*l.SheetWords)
	scratch = scratch[:0]
	for rank := range t.Peer {
		if !t.Masked(rank) {
			scratch = append(scratch, sheets.Slice(rank*l.SheetWords, (rank+1)*l.SheetWords))
		}
	}
	if len(scratch) == len(t.Peer) {
		return call.Call{Kind: call.AllGather, Dst: sheets, Src: own}
	}
	return call.Call{Kind: call.AllGatherV, Dsts: scratch, Src: own}
}
