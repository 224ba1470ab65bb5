package bootstrap

import (
	"bytes"
	"net/netip"
	"reflect"
	"testing"
	"time"
)

func samples() []message {
	member := Member{PID: 7, Process: processKey{1, 2}, Host: "host"}
	member.CPUs.Set(1000)
	return []message{
		&card{Version: 3, Host: "host", HostName: "name", Socket: socketName{9}},
		&challenge{[16]byte{1}},
		&claim{Version: 1, Rank: -5, Nonce: [16]byte{2}, Proof: proof{3}},
		&countersign{proof{4}, processKey{5}},
		&refusal{"problem", "remedy"},
		&hello{Size: 2, SegmentBytes: 1 << 40, Member: member, Agree: []setting{{"a", ""}, {"b", "c"}}},
		&roster{guestsOf(MaxRanks)},
		&handover{[]processKey{{1}, {2}}},
		&welcome{ID: 1 << 63, Family: [16]byte{6}, Members: []Member{member, {}}},
		&quit{Rank: 4, Waited: time.Minute, Awaited: guestsOf(3)},
		&loss{8},
		&layout{ID: 1, Nonce: [16]byte{7}, Leader: netip.MustParseAddr("fe80::1%eth0"), Members: []Member{member}},
		&layout{Members: []Member{}},
		&offer{[]byte("card")},
		&directory{[][]byte{{1}, nil, {2, 3}}},
		again, ready, start,
	}
}

func TestMessagesSurviveCoding(t *testing.T) {
	for _, m := range samples() {
		frame := encode(m)
		if got, err := readMessage(bytes.NewReader(frame), maxBodyBytes); err != nil || !reflect.DeepEqual(got, m) {
			t.Errorf("%+v came back as %+v, %v", m, got, err)
		}
		for n := range len(frame) {
			if _, err := readMessage(bytes.NewReader(frame[:n]), maxBodyBytes); err == nil {
				t.Errorf("%d of the %d bytes of a %T were accepted", n, len(frame), m)
			}
		}
	}
}

// FuzzReadMessage checks that the decoder accepts only what the encoder writes, and keeps its limit.
func FuzzReadMessage(f *testing.F) {
	for _, m := range samples() {
		f.Add(encode(m))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		m, err := readMessage(r, maxStrangerBytes)
		read := data[:len(data)-r.Len()]
		if len(read) > frameHeaderBytes+maxStrangerBytes {
			t.Errorf("read %d bytes", len(read))
		}
		if err == nil && !bytes.Equal(encode(m), read) {
			t.Errorf("%x decodes to %+v, which encodes to %x", read, m, encode(m))
		}
	})
}
