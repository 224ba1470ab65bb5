package p2p_test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/p2p"
)

// pages returns three pages of noise, of which one is read-only.
func (p *party) pages(readOnly int) []byte {
	page := os.Getpagesize()
	memory := must(unix.Mmap(-1, 0, 3*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))(p)
	copy(memory, noise(1, len(memory)))
	p.OK(unix.Mprotect(memory[readOnly*page:][:page], unix.PROT_READ))
	p.frees = append(p.frees, func() { p.OK(unix.Munmap(memory)) })
	return memory
}

func TestReadOnlyMemoryIsOnlyRead(t *testing.T) {
	each(t, []world{together, spanTCP}, func(p *party) {
		const words = "mapped read-only"
		memory := p.pages(2 * p.Index())
		region := must(p.endpoint.Register(tutti.Host(memory[1:])))(p)
		_, err := region.Advertise(0, region.Len(), p2p.ReadWrite)
		failsWith[*tutti.ArgumentError](p, err, "p2p.Advertise", words)
		if token := p.advertise(region, p2p.ReadOnly); p.owns {
			p.OK(p.conn.Send(p.Ctx, tutti.Host(memory[:4])))
		} else {
			failsWith[*tutti.ArgumentError](p, p.conn.Read(p.Ctx, region.Range(0, 8), token.Range(8, 8)), words)
			failsWith[*tutti.ArgumentError](p, p.conn.StartRecv(p.Ctx, region.Buffer()).Wait(), words)
			got := make([]byte, 4)
			must(p.conn.Recv(p.Ctx, tutti.Host(got)))(p)
			equal(p, "the message", got, noise(1, 4))
		}
		equal(p, "whether the memory is unchanged", string(memory) == string(noise(1, len(memory))), true)
	})
}

func TestAWriteToAReadOnlyPageWithinARegionFails(t *testing.T) {
	t.Parallel()
	each(t, []world{together, apart, spanTCP}, func(p *party) {
		region := must(p.endpoint.Register(tutti.Host(p.pages(1))))(p)
		if token := p.advertise(region, p2p.ReadWrite); !p.owns {
			err := p.conn.Write(p.Ctx, token.Range(os.Getpagesize(), 8), region.Range(0, 8))
			equal(p, "whether the write names its fault", err != nil && strings.Contains(err.Error(), "bad address"), true)
		}
	})
}
