package ctest

import (
	"testing"
	"unsafe"

	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/dist"
)

func TestDispatchAndCombineOnTheHost(t *testing.T) {
	run(t, nil, compile(t, "testdata/ep.c", linking(built(t, dist.LibraryFile))))
}

// Constants and fields that the program above depends on are left to it.
func TestConstantsAndLayoutsAreThoseOfTheHeaderForExperts(t *testing.T) {
	var (
		config capi.EPConfig
		call   capi.EPCall
	)
	const buffer = unsafe.Sizeof(capi.Buffer{})
	agree(t, "tutti_ep.h", map[string]any{
		"TUTTI_EP_HIGH_THROUGHPUT": ep.HighThroughput, "TUTTI_EP_LOW_LATENCY": ep.LowLatency,
		"TUTTI_EP_RANK_MAJOR": ep.RankMajor, "TUTTI_EP_FLAT": ep.Flat, "TUTTI_EP_E4M3": ep.E4M3, "TUTTI_EP_E5M2": ep.E5M2,

		"offsetof(tutti_ep_config, alignment)":    unsafe.Offsetof(config.Alignment),
		"offsetof(tutti_ep_config, algorithm)":    unsafe.Offsetof(config.Algorithm),
		"offsetof(tutti_ep_config, fp8)":          unsafe.Offsetof(config.FP8),
		"offsetof(tutti_ep_config, round_scales)": unsafe.Offsetof(config.RoundScales),
		"offsetof(tutti_ep_call, stream)":         unsafe.Offsetof(call.Stream),
		"offsetof(tutti_ep_buffers, scales)":      capi.EPScales * buffer,
		"offsetof(tutti_ep_buffers, sources)":     capi.EPSources * buffer,
		"offsetof(tutti_ep_buffers, offsets)":     capi.EPOffsets * buffer,
	})
}
