package cpu

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
)

// fenced returns a copy of b that ends where memory does, after skipped elements that fault when touched.
func fenced(t *testing.T, b call.Buffer, skipped int) call.Buffer {
	page, nbytes := os.Getpagesize(), (skipped+b.Count)*b.Type.Size()
	end := (nbytes/page + 1) * page
	memory, err := unix.Mmap(-1, 0, end+page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(memory)) })
	must(t, unix.Mprotect(memory[(end-b.Bytes())/page*page:end], unix.PROT_READ|unix.PROT_WRITE))
	copy(memory[end-b.Bytes():], b.HostBytes())
	return call.Buffer{Data: start(memory[end-nbytes:]), Count: skipped + b.Count, Type: b.Type, Given: true}
}

// The pages in use are the last of a cache of more than 2^32 elements, and a sequence's last token ends it.
func TestStaysInsideAHugeCache(t *testing.T) {
	geometries := []shard.Geometry{mla(dtype.BFloat16, 1, 6, 5)}
	for i, typ := range types {
		geometries = append(geometries, gqa(typ, 1, 2, 2, 64, 5), headMajor(gqa(typ, 1, 2*(2+i), 2, 128, 5)))
	}
	for _, g := range geometries {
		s := newScene(g, 35)
		want, skipped := s.reference(), 1<<32/g.PageElements()+1
		s.keys, s.values, s.queries = fenced(t, s.keys, 0), fenced(t, s.values, 0), fenced(t, s.queries, 0)
		for _, k := range sets {
			ranks := s.emptyRanks(t, k, 1)
			r, c := ranks[0], &ranks[0].cache
			c.Width, c.Pages = 7, skipped+7
			c.Table, c.Lengths, r.messages = fenced(t, c.Table.Slice(0, 7), 0), fenced(t, c.Lengths, 0), fenced(t, r.messages, 0)
			for entry := range c.Width {
				set(c.Table, entry, float64(skipped+entry))
			}
			pages := poisoned(g.Type, 7*g.PageElements())
			c.Keys = fenced(t, pages, skipped*g.PageElements())
			if c.Values = c.Keys; !g.Latent {
				c.Values = fenced(t, pages, skipped*g.PageElements())
			}
			must(t, r.Append(nil, c, s.keys, s.values, s.longest))
			s.check(t, s.attend(t, ranks), want)
		}
	}
}
