package ep

// SetRoutings pretends that the group has made so many routings.
func (g *Group) SetRoutings(count uint32) { g.routings = count }
