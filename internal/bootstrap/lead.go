package bootstrap

import (
	"context"
	"errors"
	"sync"

	"github.com/tutti/tutti/internal/fault"
)

// lead is rank 0's join.
func (a *attempt) lead(ctx context.Context) (party *Party, err error) {
	g := newGathering(a)
	if err := a.takeDoor(ctx, g); err != nil {
		return nil, err
	}
	defer func() {
		if party == g.party {
			g.door.finish(party)
		} else {
			g.door.finish(nil)
			defer g.party.Close()
		}
		g.dismiss()
		if party == nil {
			g.landing.abandon()
		}
	}()
	if verdict := g.run(ctx); verdict != nil {
		return nil, a.failure(ctx, verdict)
	}
	if g.landing != nil {
		return g.landing.finish(), nil
	}
	return g.party, nil
}

// sharedDoors maps a doorKey to the *door that this process keeps open there. The environment names
// the same place for every join, so a later join must go through the door of an earlier one.
var sharedDoors sync.Map

type doorKey struct {
	venue  venue
	secret string
}

func (a *attempt) sharingKey() (doorKey, bool) {
	switch a.venue.(type) {
	case jobVenue, portVenue:
		return doorKey{a.venue, a.cfg.Secret}, true
	}
	return doorKey{}, false
}

// takeDoor sets g.door to a door that sends its guests to g.
func (a *attempt) takeDoor(ctx context.Context, g *gathering) error {
	brief, cancel := context.WithTimeout(ctx, a.limits.linger)
	defer cancel()
	for answer := errAgain; ; {
		err := a.tryDoor(ctx, g)
		switch {
		case err == nil:
			return nil
		case !errors.Is(err, errTaken) && ctx.Err() != nil:
			return a.timedOut()
		case !errors.Is(err, errTaken):
			return err
		}
		// The holder may be on its way out, so only a definite answer ends the tries early.
		switch err := a.confront(brief); {
		case errors.Is(err, errEarly):
			answer = err
		case !errors.Is(err, errAgain):
			return err
		}
		if !pause(brief, a.began) {
			return a.venue.taken(answer)
		}
	}
}

func (a *attempt) tryDoor(ctx context.Context, g *gathering) (err error) {
	key, _ := a.sharingKey()
	if open, ok := sharedDoors.Load(key); ok && open.(*door).begin(g) {
		g.door = open.(*door)
		return nil
	}
	if g.door, err = a.venue.open(ctx, a); err != nil {
		return err
	}
	g.door.begin(g)
	if _, shared := a.sharingKey(); shared { // a port may have turned out to be a store
		sharedDoors.Store(key, g.door)
	}
	return nil
}

// confront claims rank 0 at whatever holds this rank's place, so that a fellow rank 0 and its guests
// learn of the conflict too. It returns errAgain if there was no definite answer.
func (a *attempt) confront(ctx context.Context) error {
	_, err := a.knock(ctx) // no door admits a second rank 0
	var s stranger
	switch {
	case errors.As(err, &s):
		return a.venue.taken(s)
	case errors.As(err, new(*fault.JoinError)), errors.Is(err, errAgain):
		return err
	}
	return errAgain
}
