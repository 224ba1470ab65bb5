package regcache

import "github.com/tutti/tutti/internal/debuglog"

// A journal tells the debug log of registrations. It is guarded by Cache.changing.
type journal struct {
	memory, purpose string
	logged          map[uint64]debuglog.Block // by key
}

// LogAs says what the debug log is to call the cache's registrations. It comes before any is made.
func (c *Cache) LogAs(memory, purpose string) {
	c.journal = journal{memory, purpose, map[uint64]debuglog.Block{}}
}

func (j *journal) registered(e *entry, kind claim) {
	if log := debuglog.Latest(); j.logged != nil && log.On(debuglog.Reg) {
		j.logged[e.Key] = debuglog.Block{Memory: j.memory, Purpose: j.purpose, Address: e.Base, Bytes: e.size, Dynamic: kind == pin}
		log.Register(j.logged[e.Key])
	}
}

func (j *journal) deregistered(key uint64) {
	if block, ok := j.logged[key]; ok {
		delete(j.logged, key)
		debuglog.Latest().Deregister(block)
	}
}
