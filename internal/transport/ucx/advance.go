package ucx

import "fmt"

// advance drives UCX once, and reports whether anything moved.
func (l *lane) advance() (moved bool) {
	if moved = l.lifelines.news.Load(); moved {
		l.lifelines.news.Store(false)
		l.worker = l.lifelines.worker.Load()
		for _, k := range l.active {
			l.consult(k)
		}
	}
	if !l.worker.alive() {
		return moved
	}
	moved = l.collect() || moved
	// Ending a link may list others, and may destroy the worker.
	for i := 0; i < len(l.busy) && l.worker.alive(); i++ {
		k := l.busy[i]
		moved = l.step(k) || moved
		if k.doom != nil && k.err == nil {
			l.finish(k)
			moved = true
		}
	}
	still := l.busy[:0]
	for _, k := range l.busy {
		if k.listed = k.unfinished(); k.listed {
			still = append(still, k)
		}
	}
	l.busy = still
	return moved
}

// collect drives the worker, and starts to receive every envelope that it has seen.
func (l *lane) collect() (moved bool) {
	for moved = l.worker.progress(); ; moved = true {
		m, info := l.worker.probe(payloadTag)
		if m == 0 {
			return moved
		}
		if info.tag >= uint64(len(l.links)) || int(info.tag) == l.network.rank {
			l.worker.discard(m)
			continue
		}
		k := l.link(int(info.tag))
		switch {
		case k.err != nil || k.severed:
			l.worker.discard(m)
		case info.length > uint64(maxEnvelopeBytes) || k.charged+charge(int(info.length)) > windowBytes:
			l.worker.discard(m)
			k.condemn(errMalformed)
			k.charged = 2 * windowBytes // so that nothing behind it is let in
		default:
			e := l.pool.get(int(info.length))
			k.charged += charge(len(e))
			*k.arriving.Push() = flight{l.worker.receiveProbed(m, e), e}
		}
		l.list(k)
	}
}

// succeeded reports whether a request has ended well, and condemns the link if it has ended badly.
func (l *lane) succeeded(k *link, r *request) bool {
	if !l.worker.ended(r) {
		return false
	}
	if *r != request(statusOK) && k.doom == nil {
		k.condemn(fmt.Errorf("the peer closed, died or cannot be reached: %w", l.worker.lib.check("UCX", uintptr(*r))))
	}
	return *r == request(statusOK)
}

// step acts on a link's requests that have ended.
func (l *lane) step(k *link) (moved bool) {
	for k.arriving.Len() > 0 && l.succeeded(k, &k.arriving.At(0).request) {
		if err := l.open(k, k.arriving.At(0).envelope); err != nil {
			k.condemn(err)
			break
		}
		k.arriving.Pop()
		moved = true
	}
	for k.fetching.Len() > 0 && l.succeeded(k, &k.fetching.At(0).request) && k.commits > 0 {
		l.complete(k.fetching.At(0))
		k.fetching.Pop()
		k.commits--
		moved = true
	}
	for k.offered.Len() > 0 && l.succeeded(k, &k.offered.At(0).request) {
		l.tell(k, commit, 0)
		l.complete(k.offered.At(0))
		k.offered.Pop()
		moved = true
	}
	for k.leaving.Len() > 0 && l.succeeded(k, &k.leaving.At(0).request) {
		l.pool.put(k.leaving.At(0).envelope)
		k.leaving.Pop()
		moved = true
	}
	if k.parting && k.usable() && (k.commits == 0 || k.fetching.Len() == 0) {
		k.parting = false
		l.tell(k, farewell, 0)
	}
	return moved
}

func (l *lane) complete(t *transfer) {
	l.network.registry.release(t.use)
	l.completed = append(l.completed, t.op)
}

// open acts on an envelope that has arrived. Unless it fails, it takes the envelope over.
func (l *lane) open(k *link, e envelope) error {
	kind, number, err := e.decode()
	if err != nil {
		return err
	}
	switch kind {
	case whole, offer:
		if !l.abandoned {
			*k.inbox.Push() = e
			return nil
		}
	case commit:
		k.commits++
	case credit:
		if k.window+number > windowBytes {
			return errMalformed
		}
		k.window += number
		l.issue(k)
	case goodbye:
		k.parting = true
	case farewell:
		k.hasSent = false
	}
	l.pool.put(e)
	return nil
}
