package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/tutti/tutti/internal/fault"
)

// A storeVenue is the place of an ID that the leader publishes. Guests read the key anew at every try,
// so an ID left there by an earlier join, or by the job before a restart, does no harm. The key has no
// restart count in it, since torchrun's agents each count only their own workers' failures.
type storeVenue struct {
	store Store

	// For PyTorch's store, which a launcher named.
	host   netip.Addr // where it is, and most likely the leader too
	public bool       // see portVenue
}

const storeKey = "tutti/id"

// In a program's own store, a guest on another machine sets this key, and only then does the leader listen.
func travellerKey(id *ID) string { return fmt.Sprintf("tutti/remote/%x", derive("travellers", id[:])) }

const no, yes = "no", "yes"

func (v storeVenue) check() error {
	if v.store != nil {
		return nil
	}
	return &fault.ArgumentError{Op: "join", Problem: "the store is nil", Remedy: "give every rank the same store"}
}

func (v storeVenue) open(ctx context.Context, a *attempt) (*door, error) {
	a.published = newID(a.ownAddresses())
	d, err := newDoor(a.published.socket(), a.published.token(), a)
	if err != nil {
		return nil, err
	}
	if !v.host.IsValid() {
		err = v.set(ctx, travellerKey(&a.published), []byte(no))
	}
	if err == nil {
		err = v.set(ctx, storeKey, a.published[:])
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (v storeVenue) dial(ctx context.Context, a *attempt) (line, error) {
	id, err := v.readID(ctx)
	if err != nil {
		return line{}, err
	}
	if l, err := a.dialUnix(id.socket(), id.token()); !errors.Is(err, errAgain) {
		return l, err
	}
	addresses := a.elsewhere(&id, v.host)
	if len(addresses) > 0 && !v.host.IsValid() && a.called != id {
		if err := v.set(ctx, travellerKey(&id), []byte(yes)); err != nil {
			return line{}, err
		}
		a.called = id
	}
	return a.travel(ctx, &id, addresses, "check that it is joining, and that no firewall is in the way")
}

func (v storeVenue) travellers(ctx context.Context, a *attempt) *ID {
	expected := v.public
	if !v.host.IsValid() {
		brief, cancel := context.WithTimeout(ctx, a.limits.silence)
		defer cancel()
		value, _ := v.store.Get(brief, travellerKey(&a.published)) // the next patrol asks again
		expected = string(value) == yes
	}
	if !expected {
		return nil
	}
	return &a.published
}

func (v storeVenue) readID(ctx context.Context) (id ID, err error) {
	value, err := v.store.Get(ctx, storeKey)
	if err != nil {
		return id, storeError("get", storeKey, err)
	}
	if copy(id[:], value); len(value) != len(id) || !id.valid() {
		return id, &fault.JoinError{
			Problem: fmt.Sprintf("the store's key %q holds %d bytes that are not an id", storeKey, len(value)),
			Remedy:  "leave that key to Tutti, and make the store's Get wait until the key is set",
		}
	}
	return id, nil
}

func (v storeVenue) set(ctx context.Context, key string, value []byte) error {
	if err := v.store.Set(ctx, key, value); err != nil {
		return storeError("set", key, err)
	}
	return nil
}

func (storeVenue) taken(cause error) error { return idVenue{}.taken(cause) }

func storeError(verb, key string, err error) error {
	return &fault.JoinError{
		Problem: fmt.Sprintf("cannot %s the store's key %q", verb, key),
		Err:     err,
		Remedy:  "check that every rank can reach the store",
	}
}

// supplanted returns a refusal if another rank 0 has replaced this one's ID in the store. That is
// the only sign of it, since each has a door of its own.
func (g *gathering) supplanted(ctx context.Context) *refusal {
	v, ok := g.venue.(storeVenue)
	if !ok || time.Since(g.storeChecked) < g.limits.linger/2 {
		return nil
	}
	g.storeChecked = time.Now()
	brief, cancel := context.WithTimeout(ctx, g.limits.linger)
	defer cancel()
	if id, err := v.readID(brief); err != nil || id == g.published {
		return nil
	}
	_ = g.confront(brief)
	return g.claimedTwice(0, "in one store")
}
