package ctest

import (
	"testing"
	"unsafe"

	"github.com/tutti/tutti/internal/capi"
)

// The functions are left to python/tests/test_p2p.py, which does not read the header.
func TestConstantsAndLayoutsAreThoseOfTheHeaderForTransfers(t *testing.T) {
	var (
		o capi.P2POptions
		r capi.P2PRange
		c capi.P2PCall
	)
	agree(t, "tutti_p2p.h", map[string]any{
		"TUTTI_ERROR_TOKEN": capi.ErrorToken, "TUTTI_ERROR_FALLBACK": capi.ErrorFallback,
		"TUTTI_P2P_READ": capi.P2PRead, "TUTTI_P2P_WRITE": capi.P2PWrite, "TUTTI_P2P_SEND": capi.P2PSend, "TUTTI_P2P_RECV": capi.P2PRecv,

		"offsetof(tutti_p2p_options, device)":     unsafe.Offsetof(o.Device),
		"offsetof(tutti_p2p_options, interrupt)":  unsafe.Offsetof(o.Interrupt),
		"offsetof(tutti_p2p_options, strict)":     unsafe.Offsetof(o.Strict),
		"offsetof(tutti_p2p_range, token)":        unsafe.Offsetof(r.Token),
		"offsetof(tutti_p2p_range, nbytes)":       unsafe.Offsetof(r.Bytes),
		"offsetof(tutti_p2p_range, stride)":       unsafe.Offsetof(r.Stride),
		"offsetof(tutti_p2p_call, stream_device)": unsafe.Offsetof(c.StreamDevice),
		"offsetof(tutti_p2p_call, stream)":        unsafe.Offsetof(c.Stream),
		"offsetof(tutti_p2p_call, notify)":        unsafe.Offsetof(c.Notify),
		"offsetof(tutti_p2p_call, remote)":        unsafe.Offsetof(c.Remote),
		"offsetof(tutti_p2p_call, remote_blocks)": unsafe.Offsetof(c.RemoteBlocks),
		"offsetof(tutti_p2p_call, buffer)":        unsafe.Offsetof(c.Buffer),
	})
}
