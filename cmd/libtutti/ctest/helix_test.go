package ctest

import (
	"testing"
	"unsafe"

	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/dist"
)

func TestAttentionOnTheHost(t *testing.T) {
	run(t, nil, compile(t, "testdata/helix.c", linking(built(t, dist.LibraryFile)), []string{"-lm"}))
}

func TestWindowsAndPoolsOnTheHost(t *testing.T) {
	run(t, nil, compile(t, "testdata/window.c", linking(built(t, dist.LibraryFile))))
}

// Constants and fields that the programs above depend on are left to them.
func TestConstantsAndLayoutsAreThoseOfTheHeaderForHelix(t *testing.T) {
	var config capi.HelixConfig
	agree(t, "tutti_helix.h", map[string]any{
		"TUTTI_HELIX_ALL_TO_ALL":                   helix.AllToAll,
		"offsetof(tutti_helix_config, latent)":     unsafe.Offsetof(config.Latent),
		"offsetof(tutti_helix_config, threads)":    unsafe.Offsetof(config.Threads),
		"offsetof(tutti_helix_config, head_major)": unsafe.Offsetof(config.HeadMajor),
		"offsetof(tutti_helix_config, medium)":     unsafe.Offsetof(config.Medium),
	})
}
