//go:build !amd64

package simd

import (
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

const noAVX2 = "simd: AVX2 kernel selected on another architecture"

func hasAVX2() bool        { return false }
func hasFastStrings() bool { return false }

func (*job) reduceAVX2(int, bool)                             { panic(noAVX2) }
func copyString(_, _ unsafe.Pointer, _ int)                   { panic(noAVX2) }
func copyUnfencedAVX2(_, _ unsafe.Pointer, _ int, _ uintptr)  { panic(noAVX2) }
func fenceStores()                                            { panic(noAVX2) }
func copyAVX2(_, _ unsafe.Pointer, _ int)                     { panic(noAVX2) }
func copyStreamingAVX2(_, _ unsafe.Pointer, _ int, _ uintptr) { panic(noAVX2) }

func weightedSumAVX2(unsafe.Pointer, bool, dtype.Type, []Term, int, bool) { panic(noAVX2) }
func quantizeAVX2(_, _, _ unsafe.Pointer, _, _ dtype.Type, _ int, _ bool) { panic(noAVX2) }

func hasFMA() bool                                    { return false }
func (*Block) attendAVX2(_ []Softmax, _, _ []float32) { panic(noAVX2) }
func blendAVX2(*blendSpan)                            { panic(noAVX2) }
