package capi

import (
	"structs"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
)

// EPConfig is tutti_ep_config. Its constants have the values of package ep's.
type EPConfig struct {
	_                                                     structs.HostLayout
	Experts, TopK, Hidden, MaxTokens, Alignment, Capacity int64
	Type, Algorithm, Layout, FP8                          uint8
	RoundScales, Weighted, Masking                        uint8
	Reserved                                              [73]uint8
}

// EPShape is tutti_ep_shape.
type EPShape struct {
	_          structs.HostLayout
	Type, NDim int32
	Dims       [4]int64
}

// EPShapes is tutti_ep_shapes.
type EPShapes [12]EPShape

func (c *EPConfig) translate() (ep.Config, error) {
	if c.Reserved != [len(c.Reserved)]uint8{} {
		return ep.Config{}, refuseReserved("ep.Config")
	}
	return ep.Config{
		Algorithm: ep.Algorithm(c.Algorithm), Layout: ep.Layout(c.Layout), Type: tutti.Type(c.Type), FP8: ep.FP8(c.FP8),
		Experts: int(c.Experts), TopK: int(c.TopK), Hidden: int(c.Hidden), MaxTokens: int(c.MaxTokens),
		Alignment: int(c.Alignment), Capacity: int(c.Capacity),
		RoundScales: c.RoundScales != 0, Weighted: c.Weighted != 0, Masking: c.Masking != 0,
	}, nil
}

// Shapes is tutti_ep_get_shapes.
func (c *EPConfig) Shapes(ranks int, into *EPShapes) error {
	config, err := c.translate()
	if err != nil {
		return err
	}
	s, err := config.Shapes(ranks)
	*into = EPShapes{}
	for i, shape := range []ep.Shape{s.Tokens, s.Scales, s.Weights, s.Experts, s.Counts, s.Sources, s.Offsets, s.Combined} {
		into[i].Type, into[i].NDim = int32(shape.Type), int32(len(shape.Dims))
		for axis, length := range shape.Dims {
			into[i].Dims[axis] = int64(length)
		}
	}
	return err
}
