//go:build race

package p2p_test

import (
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/p2p"
)

// Nothing but the reply, which the writer reads itself, orders the owner's reader before this goroutine.
func TestTheRaceDetectorSeesThatAWriteHasEnded(t *testing.T) {
	var endpoints [2]*p2p.Endpoint
	for i, host := range []string{"a", "b"} {
		endpoints[i] = must(p2p.Open(nil, p2p.WithSettings(func(s *settings.Settings) { s.HostID, s.Transport = host, "tcp" })))(t)
		defer endpoints[i].Close(t.Context()) //nolint:errcheck // other tests check it
	}
	dst, src := make([]byte, 8), make([]byte, 8)
	token := must(must(endpoints[0].Register(tutti.Host(dst)))(t).Advertise(0, 8, p2p.ReadWrite))(t)
	region, conn := must(endpoints[1].Register(tutti.Host(src)))(t), must(endpoints[1].Connect(t.Context(), endpoints[0].Metadata()))(t)
	for i := range byte(200) {
		src[0] = i
		if err := conn.Write(t.Context(), token.Range(0, 8), region.Range(0, 8)); err != nil || dst[0] != i {
			t.Fatalf("write %d left %d, with the error %v", i, dst[0], err)
		}
	}
}
