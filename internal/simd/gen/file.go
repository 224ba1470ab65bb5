package main

import (
	"bytes"
	"fmt"
	"go/token"
	"go/types"
	"regexp"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

const vectorBytes = 32

type (
	// A vector is a YMM register.
	vector = reg.VecVirtual
	// A source is a vector or a memory operand.
	source = operand.Op
	// An instruction emits itself with the given operands.
	instruction = func(...operand.Op)
	// A binary emits acc = acc OP x.
	binary = func(x source, acc vector)
)

// A file is an assembly file under construction. Operands are in Go's order: destination last.
type file struct {
	*build.Context
	constants map[uint64]operand.Mem
}

func newFile() *file {
	return &file{Context: build.NewContext(), constants: map[uint64]operand.Mem{}}
}

// begin starts a function that has no results.
func (f *file) begin(name string, params ...*types.Var) {
	f.Function(name)
	f.Attributes(attr.NOSPLIT)
	f.Signature(gotypes.NewSignature(nil, types.NewSignatureType(nil, nil, nil, types.NewTuple(params...), nil, false)))
}

// beginWith starts a function whose argument s points to a struct, and returns its Go declaration.
func (f *file) beginWith(name, structure string) string {
	f.begin(name, param("s", types.NewPointer(types.NewNamed(
		types.NewTypeName(token.NoPos, nil, structure, nil), types.NewStruct(nil, nil), nil))))
	return fmt.Sprintf("func %s(s *%s)", name, structure)
}

// end returns from a function, after a fence if the flag says that its stores were streaming.
func (f *file) end(streaming operand.Mem) {
	f.CMPB(streaming, operand.U8(0))
	f.JE(operand.LabelRef("done"))
	f.SFENCE()
	f.Label("done")
	f.VZEROUPPER()
	f.RET()
}

// branch emits two alternatives, between which a flag in memory picks.
func (f *file) branch(name string, flag operand.Mem, ifSet, ifClear func()) {
	f.CMPB(flag, operand.U8(0))
	f.JE(operand.LabelRef(name + "Else"))
	ifSet()
	f.JMP(operand.LabelRef(name + "End"))
	f.Label(name + "Else")
	ifClear()
	f.Label(name + "End")
}

// field addresses a field of a struct, by the offset that the compiler writes to go_asm.h.
func field(base reg.Register, structure, name string) operand.Mem {
	return operand.Mem{Symbol: operand.Symbol{Name: structure + "_" + name}, Base: base}
}

func param(name string, t types.Type) *types.Var { return types.NewParam(token.NoPos, nil, name, t) }

// argument loads a word-sized parameter.
func (f *file) argument(name string) reg.GPVirtual {
	resolved, err := f.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return f.word(resolved.Addr)
}

// word loads a new general register.
func (f *file) word(from operand.Op) reg.GPVirtual {
	r := f.GP64()
	f.MOVQ(from, r)
	return r
}

// apply emits an instruction whose destination is a new vector, and returns that.
func (f *file) apply(emit instruction, inputs ...operand.Op) vector {
	v := f.YMM()
	emit(append(inputs, v)...)
	return v
}

// zero returns a new vector of zeros.
func (f *file) zero() vector {
	v := f.YMM()
	f.VPXOR(v, v, v)
	return v
}

// inPlace makes a binary of an instruction with two inputs.
func inPlace(emit instruction) binary {
	return func(x source, acc vector) { emit(x, acc, acc) }
}

// fixed2 and fixed3 adapt the instructions that avo declares with a fixed number of operands.
func fixed2(emit func(a, b operand.Op)) instruction {
	return func(ops ...operand.Op) { emit(ops[0], ops[1]) }
}

func fixed3(emit func(a, b, c operand.Op)) instruction {
	return func(ops ...operand.Op) { emit(ops[0], ops[1], ops[2]) }
}

// inRegister loads s unless it is a vector already.
func (f *file) inRegister(s source) vector {
	if v, ok := s.(vector); ok {
		return v
	}
	return f.apply(fixed2(f.VMOVDQU), s)
}

// splat64 returns a read-only vector in memory with v in every lane.
func (f *file) splat64(v uint64) operand.Mem {
	m, ok := f.constants[v]
	if !ok {
		m = f.StaticGlobal(fmt.Sprintf("x%016x", v))
		f.DataAttributes(attr.RODATA | attr.NOPTR)
		for range vectorBytes / 8 {
			f.AppendDatum(operand.U64(v))
		}
		f.constants[v] = m
	}
	return m
}

func (f *file) splat32(v uint32) operand.Mem { return f.splat64(uint64(v) * 0x1_00000001) }
func (f *file) splat16(v uint16) operand.Mem { return f.splat32(uint32(v) * 0x1_0001) }

// beyondAVX2 matches registers that exist only with AVX-512. Avo hands them out, without a
// warning, once the first sixteen are taken.
var beyondAVX2 = regexp.MustCompile(`\b[XY](1[6-9]|[23]\d)\b`)

func (f *file) render() ([]byte, error) {
	program, err := f.Result()
	if err != nil {
		return nil, err
	}
	program.Includes = append(program.Includes, "go_asm.h")
	if err := pass.Compile.Execute(program); err != nil {
		return nil, err
	}
	text, err := printer.NewGoAsm(printer.Config{Name: "internal/simd/gen"}).Print(program)
	if err != nil {
		return nil, err
	}
	if at := beyondAVX2.FindIndex(text); at != nil {
		line := 1 + bytes.Count(text[:at[0]], []byte("\n"))
		return nil, fmt.Errorf("line %d needs more than 16 vector registers; unroll less", line)
	}
	return text, nil
}
