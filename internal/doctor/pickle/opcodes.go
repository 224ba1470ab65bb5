package pickle

import "fmt"

// The opcodes that describe plain data.
const (
	opMark            = '('
	opEmptyTuple      = ')'
	opStop            = '.'
	opBinBytes        = 'B'
	opShortBinBytes   = 'C'
	opBinFloat        = 'G'
	opBinInt          = 'J'
	opBinInt1         = 'K'
	opBinInt2         = 'M'
	opNone            = 'N'
	opBinUnicode      = 'X'
	opEmptyList       = ']'
	opAppend          = 'a'
	opAppends         = 'e'
	opBinGet          = 'h'
	opLongBinGet      = 'j'
	opBinPut          = 'q'
	opLongBinPut      = 'r'
	opSetItem         = 's'
	opTuple           = 't'
	opSetItems        = 'u'
	opEmptyDict       = '}'
	opProto           = 0x80
	opTuple1          = 0x85
	opTuple2          = 0x86
	opTuple3          = 0x87
	opNewTrue         = 0x88
	opNewFalse        = 0x89
	opLong1           = 0x8a
	opShortBinUnicode = 0x8c
	opBinUnicode8     = 0x8d
	opMemoize         = 0x94
	opFrame           = 0x95
)

// argumentBytes is the size of the little-endian number that follows each opcode.
var argumentBytes = [256]uint8{
	opShortBinBytes: 1, opBinInt1: 1, opBinGet: 1, opBinPut: 1, opProto: 1, opLong1: 1, opShortBinUnicode: 1,
	opBinInt2:  2,
	opBinBytes: 4, opBinInt: 4, opBinUnicode: 4, opLongBinGet: 4, opLongBinPut: 4,
	opBinFloat: 8, opBinUnicode8: 8, opFrame: 8,
}

// dangerous names the opcodes that make Python import, call or build something.
var dangerous = map[byte]string{
	'c': "GLOBAL", 0x93: "STACK_GLOBAL", 'R': "REDUCE", 'b': "BUILD", 'i': "INST", 'o': "OBJ", 0x81: "NEWOBJ",
	0x92: "NEWOBJ_EX", 0x82: "EXT1", 0x83: "EXT2", 0x84: "EXT4", 'P': "PERSID", 'Q': "BINPERSID",
}

// foreign names the remaining opcodes, which no dump needs.
var foreign = map[byte]string{
	'0': "POP", '1': "POP_MARK", '2': "DUP", 'F': "FLOAT", 'I': "INT", 'L': "LONG", 'S': "STRING", 'T': "BINSTRING",
	'U': "SHORT_BINSTRING", 'V': "UNICODE", 'd': "DICT", 'g': "GET", 'l': "LIST", 'p': "PUT", 0x8b: "LONG4",
	0x8e: "BINBYTES8", 0x8f: "EMPTY_SET", 0x90: "ADDITEMS", 0x91: "FROZENSET", 0x96: "BYTEARRAY8",
	0x97: "NEXT_BUFFER", 0x98: "READONLY_BUFFER",
}

func refuse(opcode byte, offset int) error {
	if name, ok := dangerous[opcode]; ok {
		return fmt.Errorf("the pickle is refused: opcode %s at byte %d builds an object, and a dump is plain data; nothing was executed", name, offset)
	}
	if name, ok := foreign[opcode]; ok {
		return fmt.Errorf("the pickle is refused: opcode %s at byte %d is in no dump of protocol 2 to 5", name, offset)
	}
	return damaged(offset, fmt.Sprintf("%#02x is not an opcode", opcode))
}

func damaged(offset int, cause string) error {
	return fmt.Errorf("the pickle is damaged at byte %d: %s", offset, cause)
}
