package moe

import (
	"encoding/binary"
	"math"

	"github.com/tutti/tutti/internal/dtype"
)

const scaleChannels = 128

// scales returns how many go with a dispatched row.
func (p *Problem) scales() int {
	if p.Wire == p.Type {
		return 0
	}
	return (p.Hidden + scaleChannels - 1) / scaleChannels
}

// itself stands for the expert in the channels of a token that no expert has answered yet.
const itself = -1

// channels fills a row with a token, or with the answer to it of an expert or a rank. Each element is
// a hash of all of these, of the seed and of its channel.
func (p *Problem) channels(row []byte, sender, index, answerer int) {
	state := mix(p.Seed)
	for _, part := range [...]int{sender, index, answerer} {
		state = mix(state + uint64(part))
	}
	free, fixed := p.masks()
	for ; len(row) >= 8; row = row[8:] {
		state += golden
		binary.LittleEndian.PutUint64(row, mix(state)&free|fixed)
	}
	var last [8]byte
	binary.LittleEndian.PutUint64(last[:], mix(state+golden)&free|fixed)
	copy(row, last[:])
}

const golden = 0x9e3779b97f4a7c15 // 2^64 over the golden ratio

func mix(x uint64) uint64 {
	x = (x ^ x>>32 + 1) * golden
	x = (x ^ x>>29) * golden
	return x ^ x>>32
}

// masks returns the bits that vary, and the others that are set, in a word of elements. Magnitudes lie
// from 2^-7 to 2. With AnyOrder they are multiples of 2^-8 from 1/2, of which float32 can add 1,024
// exactly, each times a weight in sixteenths.
func (p *Problem) masks() (free, fixed uint64) {
	const each16, each32 = 0x0001_0001_0001_0001, 0x0000_0001_0000_0001
	switch {
	case p.Type == dtype.BFloat16 && p.AnyOrder:
		return 0x80ff * each16, 0x3f00 * each16
	case p.Type == dtype.BFloat16:
		return 0x83ff * each16, 0x3c00 * each16
	case p.Type == dtype.Float16 && p.AnyOrder:
		return 0x87f8 * each16, 0x3800 * each16
	case p.Type == dtype.Float16:
		return 0x9fff * each16, 0x2000 * each16
	case p.AnyOrder:
		return 0x80ff_0000 * each32, 0x3f00_0000 * each32
	}
	return 0x83ff_ffff * each32, 0x3c00_0000 * each32
}

// widen gives the values of a row of tokens.
func (p *Problem) widen(values []float32, row []byte) {
	switch p.Type {
	case dtype.BFloat16:
		for i := range values {
			values[i] = dtype.BFloat16ToFloat32(binary.LittleEndian.Uint16(row[2*i:]))
		}
	case dtype.Float16:
		for i := range values {
			values[i] = dtype.Float16ToFloat32(binary.LittleEndian.Uint16(row[2*i:]))
		}
	default:
		for i := range values {
			values[i] = math.Float32frombits(binary.LittleEndian.Uint32(row[4*i:]))
		}
	}
}

// narrow rounds values to a row of tokens.
func (p *Problem) narrow(row []byte, values []float32) {
	for i, v := range values {
		switch p.Type {
		case dtype.BFloat16:
			binary.LittleEndian.PutUint16(row[2*i:], dtype.BFloat16FromFloat32(v))
		case dtype.Float16:
			binary.LittleEndian.PutUint16(row[2*i:], dtype.Float16FromFloat32(v))
		default:
			binary.LittleEndian.PutUint32(row[4*i:], math.Float32bits(v))
		}
	}
}

// scale returns that of a block of channels, and what they are multiplied by.
func (p *Problem) scale(block []float32) (scale, factor float32) {
	top, largest := float32(448), float32(1e-4)
	if p.Wire == dtype.Float8E5M2 {
		top = 57344
	}
	for _, x := range block {
		if magnitude := float32(math.Abs(float64(x))); magnitude > largest {
			largest = magnitude
		}
	}
	if !p.RoundScales {
		return largest / top, top / largest
	}
	scale = float32(math.Exp2(math.Ceil(math.Log2(float64(largest / top)))))
	return scale, 1 / scale
}

// quantize gives a token's channels in FP8, and its scales. Either may be nil.
func (p *Problem) quantize(channels, scales []byte, values []float32) {
	round := dtype.Float8E4M3FromFloat32
	if p.Wire == dtype.Float8E5M2 {
		round = dtype.Float8E5M2FromFloat32
	}
	for first := 0; first < len(values); first += scaleChannels {
		block := values[first:min(first+scaleChannels, len(values))]
		scale, factor := p.scale(block)
		if scales != nil {
			putFloat(scales, first/scaleChannels, scale)
		}
		for i := 0; i < len(block) && channels != nil; i++ {
			channels[first+i] = round(block[i] * factor)
		}
	}
}

func putFloat(row []byte, i int, v float32) { dtype.Float32.Store(row, i, uint64(math.Float32bits(v))) }
