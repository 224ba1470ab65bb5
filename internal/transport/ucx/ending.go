package ucx

import (
	"errors"
	"time"

	"github.com/tutti/tutti/internal/transport/lanekit"
)

// cutPatience is how long UCX may take to fail the requests of an endpoint that was closed.
const cutPatience = time.Second

var (
	errAbandoned = errors.New("this rank abandoned the lane")
	errDestroyed = errors.New("UCX would not let go of a payload, so all of the lane's connections were closed")
)

// finish reads what a condemned link's peer got through, and ends the link.
func (l *lane) finish(k *link) {
	// Other peers may keep the worker busy for ever. This is enough turns for a full window.
	for range 4096 {
		if !l.collect() {
			break
		}
	}
	l.step(k)
	l.cut(k, k.doom)
	l.alarm.Ring() // the caller may have looked at Broken just before
}

// cut ends a link. When it returns, UCX touches none of the link's payloads.
func (l *lane) cut(k *link, why error) {
	k.condemn(why)
	k.err, k.severed = why, k.severed || k.fetching.Len() > 0
	k.unsent = lanekit.Queue[message]{}
	transfers := append(drain(&k.offered), drain(&k.fetching)...)
	flights := append(drain(&k.leaving), drain(&k.arriving)...)
	if l.worker.alive() && !l.stop(k.endpoint, transfers, flights) {
		l.destroy()
	}
	k.endpoint = 0
	for _, t := range transfers {
		l.network.registry.release(t.use)
	}
}

func drain[T any](q *lanekit.Queue[T]) (items []T) {
	for ; q.Len() > 0; q.Pop() {
		items = append(items, *q.At(0))
	}
	return items
}

// stop closes an endpoint, if there is one, and reports whether its transfers have ended. UCX has no
// other way to cancel a send, or a receive that has begun.
func (l *lane) stop(e endpoint, transfers []transfer, flights []flight) bool {
	w := l.worker
	for _, t := range transfers {
		w.cancel(t.request)
	}
	var closing request
	if e != 0 {
		closing = w.disconnect(e)
	}
	ended := func() bool {
		all := w.ended(&closing)
		for i := range transfers {
			all = w.ended(&transfers[i].request) && all
		}
		return all
	}
	for deadline := time.Now().Add(cutPatience); !ended() && time.Now().Before(deadline); {
		if !w.progress() {
			time.Sleep(50 * time.Microsecond)
		}
	}
	for _, f := range flights {
		if !w.ended(&f.request) {
			w.free(f.request)
			l.orphans = append(l.orphans, f.envelope)
		}
	}
	return ended()
}

// destroy is the last resort for stopping a transfer.
func (l *lane) destroy() {
	l.network.log.Warn(errDestroyed.Error())
	l.worker.destroy()
	for _, k := range l.active {
		if k.err == nil {
			l.cut(k, errDestroyed)
		}
	}
}

// Abandon cuts only the links that have a payload in UCX's hands, so that done sends still reach
// the other peers.
func (l *lane) Abandon() {
	l.mu.Lock()
	defer l.leave()
	l.abandoned = true
	for _, k := range l.active {
		if k.offered.Len()+k.fetching.Len() > 0 {
			l.cut(k, errAbandoned)
		}
		k.unsent, k.inbox = lanekit.Queue[message]{}, lanekit.Queue[envelope]{}
	}
}

func (l *lane) sayGoodbye() {
	for _, k := range l.active {
		if k.awaitsFarewell() {
			l.tell(k, goodbye, 0)
			l.list(k)
		}
	}
}

func (l *lane) free() {
	l.alarm.Close()
	l.worker = l.lifelines.worker.Load()
	for _, k := range l.active {
		if k.err == nil {
			l.cut(k, errAbandoned)
		}
	}
	if !l.worker.alive() {
		return
	}
	// UCX would complain of each message that was never received.
	for m, _ := l.worker.probe(0); m != 0; m, _ = l.worker.probe(0) {
		l.worker.discard(m)
	}
	l.worker.destroy()
	l.orphans = nil
}
