package accord

import (
	"context"
	"math/big"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/gossip"
)

// These speak in the forum of the new communicator, to ranks that cannot hear the agreement.

// Disown makes every agreement in a forum fail. A rank that committed to its communicator, and was
// then cut off, would otherwise see the others leave and go on alone.
func Disown(f Forum) {
	f.State(statement{phase: disowned, stage: stage{members: new(big.Int)}}.encode())
}

// Admit tells the newcomers that this rank has committed.
func Admit(f Forum) {
	f.State(statement{phase: committed, stage: stage{members: new(big.Int)}}.encode())
}

// AwaitAdmission returns true once all the survivors have called Admit, and false if that may never happen.
// If ctx ends first, it returns those that have not.
func AwaitAdmission(ctx context.Context, f Forum, survivors []int) (admitted bool, awaited []int) {
	for began := time.Now(); ; time.Sleep(pause(began, len(survivors))) {
		survey := f.Survey()
		awaited = slices.DeleteFunc(slices.Clone(survivors), func(rank int) bool {
			p := decode(survey[rank].Statement).phase
			return p != silent && p != disowned
		})
		switch {
		case len(awaited) == 0:
			return true, nil
		case slices.ContainsFunc(survey, func(s gossip.Status) bool { return s.Gone }):
			return false, nil
		case ctx.Err() != nil:
			return false, awaited
		}
	}
}
