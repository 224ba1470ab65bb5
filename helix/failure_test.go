package helix_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/bench/decode"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

// poke sets one element of a table, or of lengths.
func (l *layer) poke(b tutti.Buffer, i int, value int32) {
	l.set(b.Slice(i, i+1), tutti.Host([]int32{value}))
}

// onlyFirstIsRight checks the result of two sequences, of which the second had a fault.
func (l *layer) onlyFirstIsRight() {
	l.r.Helper()
	half := l.out.Output.Len() / 2
	l.r.OK(l.compare(helix.Result{Output: l.out.Output.Slice(0, half)}, l.reference()[:2]))
	spoilt := must(decode.Values(l.out.Output.Slice(half, 2*half)))(l.r)
	equal(l.r, "the numbers in the spoilt rows", len(slices.DeleteFunc(spoilt, math.IsNaN)), 0)
}

// The ranks are numbered backwards, since errors must name global ones.
func TestEveryRankLearnsOfABadTable(t *testing.T) {
	worlds.Each(t, usualWorlds, 3, func(r *rank) {
		comm, p := must(r.Split(r.Ctx, 0, -r.Rank()))(r), small(3, 7, 24)
		defer comm.Abort()
		for _, medium := range media(r) {
			l := newLayer(r, comm, p, medium)
			for _, c := range []struct {
				words string
				want  helix.TableError
				spoil func()
			}{
				{"entry 1 of sequence 1 on rank 0 is 3", helix.TableError{Length: 24, Entry: 1, Page: 3}, func() { l.poke(l.cache.Table, 4, 3) }},
				{"entry 0 of sequence 1 on rank 0 is -1", helix.TableError{Length: 24, Page: -1}, func() { l.poke(l.cache.Table, 3, -1) }},
				{"needs 2 pages for its length of 24, but the table's rows have 1", helix.TableError{Length: 24, Entry: 1}, func() { l.cache.Table = l.cache.Table.Slice(2, 4) }},
				{"has the length -3", helix.TableError{Length: -3, Entry: -1}, func() { l.poke(l.cache.Lengths, 1, -3) }},
			} {
				if l.load(p, 0); r.Rank() == 0 {
					c.spoil()
				}
				e := ranktest.Failure[*helix.TableError](r, l.attend(), c.words)
				equal(r, "the fields", fmt.Sprint(e.Rank, e.Sequence, e.Length, e.Entry, e.Page), fmt.Sprint(0, 1, c.want.Length, c.want.Entry, c.want.Page))
				l.onlyFirstIsRight()
				r.OK(l.Err())
			}
			if l.load(p, 0); r.Rank() == 1 {
				l.poke(l.cache.Lengths, 1, 23)
			}
			failsWith[*tutti.MismatchError](r, l.attend(), "length of sequence 1", "rank 1 gave 23", "rank 2 gave 24")
			l.onlyFirstIsRight()
			l.load(p, 0)
			l.verify(l.attend())
			l.close()
		}
		r.OK(comm.Close())
	})
}

func TestAppendReportsABadPageOnItsOwnRank(t *testing.T) {
	worlds.Each(t, kernelWorlds, 2, func(r *rank) {
		l := newLayer(r, r.Comm, small(2, 6), helix.Auto)
		defer l.close()
		l.poke(l.cache.Table, 0, 50)
		keys := r.Bytes(l.cache.Keys)
		if err := l.settle(l.appendLast(1)); r.Rank() == 1 {
			failsWith[*helix.TableError](r, err, "entry 0 of sequence 0 on rank 1 is 50")
		} else {
			r.OK(err)
		}
		equal(r, "the cache", r.Bytes(l.cache.Keys), keys)
	})
}

// failingLayer is for tests that end the communicator.
func failingLayer(r *rank, comm *tutti.Comm, medium helix.Medium) *layer {
	l := newLayer(r, comm, small(r.Size(), 9, 14), medium)
	l.verify(l.attend())
	r.OK(r.Barrier(r.Ctx))
	return l
}

func TestCallsThatDifferAreAnError(t *testing.T) {
	for name, c := range map[string]struct {
		words []string
		odd   func(l *layer) error
	}{
		"batch": {[]string{"rank 2 gave a batch of 1", "a batch of 2"}, func(l *layer) error {
			l.load(small(3, 9), 0)
			return l.attend()
		}},
		"empty": {[]string{"rank 2 gave a batch of 0"}, func(l *layer) error {
			l.load(small(3), 0)
			return l.attend()
		}},
		"merge": {[]string{"rank 2 gave merge of attention"}, func(l *layer) error {
			return l.settle(l.Merge(l.r.Ctx, l.out, partialOf(l.r, third(l.p, 0), l.p.Type, forms[0])))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			eachMedium(t, usualWorlds, 3, func(r *rank, comm *tutti.Comm, medium helix.Medium) {
				l, call := failingLayer(r, comm, medium), (*layer).attend
				if r.Rank() == 2 {
					call = c.odd
				}
				failsWith[*tutti.MismatchError](r, call(l), c.words...)
				failsWith[*tutti.MismatchError](r, l.Err(), c.words...)
				_ = l.Close()
			})
		})
	}
}

// A rank often closes while the others are still merging from its window.
func TestARankMayCloseAsSoonAsItHasItsResult(t *testing.T) {
	worlds.Each(t, []world{host}, 3, func(r *rank) {
		const heads, size = 3, 1 << 15
		ones, logs := tutti.Host(slices.Repeat([]float32{1}, heads*size)), tutti.Host(make([]float32, heads))
		for range 20 {
			group := must(helix.NewGroup(r.Ctx, r.Comm, nil, helix.Config{Heads: heads, HeadSize: size, MaxBatch: 1, Medium: helix.Windows}))(r)
			out := make([]float32, size)
			r.OK(group.Merge(r.Ctx, helix.Result{Output: tutti.Host(out)}, helix.Partial{Output: ones, LogSumExp: logs}))
			r.OK(group.Close())
			equal(r, "the least output is near 1", slices.Min(out) > 0.999, true)
		}
	})
}

func TestSwappedGroupsAreAnError(t *testing.T) {
	eachMedium(t, usualWorlds, 2, func(r *rank, comm *tutti.Comm, medium helix.Medium) {
		layers := []*layer{failingLayer(r, comm, medium), failingLayer(r, comm, medium)}
		failsWith[*tutti.MismatchError](r, layers[r.Rank()].attend(), "disagree on the group")
		r.OK(r.Barrier(r.Ctx))
		_, _ = layers[0].Close(), layers[1].Close()
	})
}

func TestACallThatWasGivenUpInventsNoFault(t *testing.T) {
	eachMedium(t, []world{fakeProcesses, cardProcesses}, 2, func(r *rank, comm *tutti.Comm, medium helix.Medium) {
		l := newLayer(r, comm, small(2, 9), medium)
		if r.Rank() == 0 {
			r.OK(l.Attend(r.Ctx, l.out, l.cache, l.queries))
			comm.Abort()
			r.OK(l.Close())
		}
		r.OK(r.Barrier(r.Ctx))
		_ = l.Close()
	})
}

func TestAllRanksMayRefuseWithNoReason(t *testing.T) {
	worlds.Each(t, []world{host}, 2, func(r *rank) {
		l := newLayer(r, r.Comm, small(2, 9), helix.Auto)
		l.Refuse(nil)
		l.verify(l.attend())
		l.close()
	})
}

func TestOneRanksRefusalIsAnErrorOnAll(t *testing.T) {
	for words, refuse := range map[string]func(l *layer){
		"queries has 64 elements": func(l *layer) {
			l.queries = l.queries.Slice(0, 64)
			failsWith[*tutti.ArgumentError](l.r, l.attend())
		},
		"out of pages": func(l *layer) { l.Refuse(errors.New("out of pages")) },
		"group is closed": func(l *layer) {
			l.r.OK(l.Close())
			equal(l.r, "whether it is ErrClosed", errors.Is(l.attend(), tutti.ErrClosed), true)
		},
		"context canceled": func(l *layer) {
			ctx, cancel := context.WithCancel(l.r.Ctx)
			cancel()
			equal(l.r, "whether it is cancelled", errors.Is(l.Attend(ctx, l.out, l.cache, l.queries), context.Canceled), true)
		},
	} {
		t.Run(words, func(t *testing.T) {
			eachMedium(t, usualWorlds, 2, func(r *rank, comm *tutti.Comm, medium helix.Medium) {
				l := failingLayer(r, comm, medium)
				if r.Rank() == 1 {
					refuse(l)
				} else {
					failsWith[*tutti.PeerError](r, l.attend(), "rank 1", words)
				}
				_ = l.Close()
			})
		})
	}
}

func TestTheEndOfAContextEndsACall(t *testing.T) {
	eachMedium(t, usualWorlds, 2, func(r *rank, comm *tutti.Comm, medium helix.Medium) {
		l := failingLayer(r, comm, medium)
		if r.Rank() == 0 {
			ctx, cancel := context.WithTimeout(r.Ctx, 20*time.Millisecond)
			defer cancel()
			err := l.On(nil).Attend(ctx, l.out, l.cache, l.queries)
			equal(r, fmt.Sprint("whether this is a timeout: ", err), errors.Is(err, context.DeadlineExceeded), true)
		}
		r.OK(r.Barrier(r.Ctx))
		_ = l.Close()
	})
}

func TestADeadRankIsNamed(t *testing.T) {
	worlds.Each(t, []world{hostProcesses, spanProcesses, cardProcesses, cardSpan}, 3, func(r *rank) {
		l := failingLayer(r, r.Comm, helix.Auto)
		if r.Rank() == 2 {
			time.Sleep(20 * time.Millisecond)
			ranktest.Die(r)
		}
		equal(r, "the peer", ranktest.Failure[*tutti.PeerError](r, l.attend(), "rank 2").Peer, 2)
		failsWith[*tutti.PeerError](r, l.Err(), "rank 2")
		_ = l.Close()
		r.Comm = must(r.Shrink(r.Ctx))(r)
	})
}

func TestARankThatAbortsIsNamed(t *testing.T) {
	eachMedium(t, usualWorlds, 2, func(r *rank, comm *tutti.Comm, medium helix.Medium) {
		l := failingLayer(r, comm, medium)
		if r.Rank() == 1 {
			comm.Abort()
			equal(r, "whether it is ErrAborted", errors.Is(l.attend(), tutti.ErrAborted), true)
		} else {
			failsWith[*tutti.PeerError](r, l.attend(), "rank 1", "aborted")
		}
		_ = l.Close()
	})
}

func TestCallsAfterCloseAreRefused(t *testing.T) {
	for _, size := range []int{1, 2} {
		worlds.Each(t, kernelWorlds, size, func(r *rank) {
			comm := must(r.Split(r.Ctx, 0, r.Rank()))(r)
			defer comm.Abort()
			closed, orphan := failingLayer(r, comm, helix.Auto), failingLayer(r, comm, helix.Auto)
			view := closed.On(nil)
			r.OK(closed.Close())
			r.OK(view.Close())
			errs := []error{closed.attend(), closed.appendLast(1), view.Merge(r.Ctx, closed.out, helix.Partial{}), view.Err()}
			orphan.verify(orphan.attend())
			r.OK(r.Barrier(r.Ctx))
			r.OK(comm.Close())
			for i, err := range append(errs, orphan.attend(), orphan.Err()) {
				equal(r, fmt.Sprintf("whether error %d (%v) is ErrClosed", i, err), errors.Is(err, tutti.ErrClosed), true)
			}
			r.OK(orphan.Close())
		})
	}
}

// The first rank to finish frees its window, from which the other may still be merging.
func TestClosingAtOnceTakesNothingFromOtherRanks(t *testing.T) {
	worlds.Each(t, []world{host, hostProcesses}, 2, func(r *rank) {
		for range 10 {
			l := newLayer(r, r.Comm, small(2, 9, 14), helix.Windows)
			err := l.attend()
			l.close()
			l.verify(err)
		}
	})
}

func TestCloseReturnsTheFailureOfAQueuedCall(t *testing.T) {
	eachMedium(t, []world{fakeProcesses, cardProcesses}, 2, func(r *rank, comm *tutti.Comm, medium helix.Medium) {
		l := failingLayer(r, comm, medium)
		if r.Rank() == 0 {
			r.OK(l.Attend(r.Ctx, l.out, l.cache, l.queries))
		}
		if r.OK(r.Barrier(r.Ctx)); r.Rank() == 0 {
			failsWith[*tutti.PeerError](r, l.Close(), "rank 1", "aborted")
		} else {
			comm.Abort()
			r.OK(l.Close())
		}
	})
}

func TestAMismatchInTheProgramsOwnAllToAllKeepsItsWords(t *testing.T) {
	eachMedium(t, []world{host}, 2, func(r *rank, comm *tutti.Comm, medium helix.Medium) {
		l, data := failingLayer(r, comm, medium), tutti.Host(make([]float32, 4+2*r.Rank()))
		failsWith[*tutti.MismatchError](r, comm.AllToAll(r.Ctx, data, data))
		failsWith[*tutti.MismatchError](r, l.attend(), "all-to-all", "3 elements")
		_ = l.Close()
	})
}
