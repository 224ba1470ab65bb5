package main

import (
	"bytes"
	"fmt"
	gofmt "go/format"
	"strings"
)

const dispatchPreamble = `
package simd

import (
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

// run calls the kernel for a type and an op. It switches because the arguments of a call through
// a table of functions would escape to the heap.
func (s *span) run(t dtype.Type, op dtype.Op) {
	const stride = dtype.NumOps
	switch int(t)*stride + int(op) {
`

const dispatchEnd = `default:
		panic("simd: no kernel for " + op.String() + " of " + t.String())
	}
}

//go:noescape
func copyAVX2(dst, src unsafe.Pointer, nbytes int)

//go:noescape
func copyStreamingAVX2(dst, src unsafe.Pointer, nbytes int, ahead uintptr)

//go:noescape
func copyUnfencedAVX2(dst, src unsafe.Pointer, nbytes int, ahead uintptr)

func fenceStores()
`

// renderDispatch returns the Go file that declares the assembly functions and chooses among them.
func renderDispatch(kernels []kernel, declarations []string) ([]byte, error) {
	text := bytes.NewBufferString(header + dispatchPreamble)
	for _, k := range kernels {
		var cases []string
		for _, t := range k.types {
			for _, op := range k.ops {
				cases = append(cases, fmt.Sprintf("int(dtype.%s)*stride + int(dtype.%s)", t, op))
			}
		}
		fmt.Fprintf(text, "case %s:\n%s(s)\n", strings.Join(cases, ",\n"), k.name)
	}
	text.WriteString(dispatchEnd)
	for _, declaration := range declarations {
		fmt.Fprintf(text, "\n//go:noescape\n%s\n", declaration)
	}
	return gofmt.Source(text.Bytes())
}
