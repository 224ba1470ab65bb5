package torchdump

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/tree"
)

// batchEnd is the operation of the entry that follows a coalesced batch.
const batchEnd = "coalesced"

// operations maps PyTorch's many names to the usual ones.
var operations = map[string]string{
	"all_reduce_barrier": "barrier", "allreduce_coalesced": "all_reduce", "all_reduce_coalesced": "all_reduce",
	"_broadcast_oop": "broadcast", "_reduce_oop": "reduce",
	"_all_gather_base": "all_gather", "all_gather_base": "all_gather", "all_gather_single": "all_gather",
	"all_gather_into_tensor_coalesced": "all_gather", "all_gather_v": "all_gather",
	"_reduce_scatter_base": "reduce_scatter", "reduce_scatter_single": "reduce_scatter",
	"reduce_scatter_tensor_coalesced": "reduce_scatter", "reduce_scatter_v": "reduce_scatter",
	"all_to_allv": "all_to_all", "all_to_all_single": "all_to_all", "all_to_all_v_single": "all_to_all",
	"ALLGATHER_coalesced": batchEnd, "REDUCE_SCATTER_coalesced": batchEnd,
}

// types maps the names that differ from the usual ones by more than case.
var types = map[string]string{
	"Float": "float32", "Double": "float64", "Half": "float16", "Byte": "uint8", "Char": "int8", "Short": "int16",
	"Int": "int32", "Long": "int64", "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}

// shape returns what an entry asks for, building it only the first time.
func (r *Reader) shape(e *entry) (*evidence.Shape, error) {
	key := appendText(append(r.key[:0], byte(e[nameField].Kind())), r.doc.Bytes(e[nameField]))
	for _, sizes := range [...]tree.Value{e[inputsField], e[outputsField]} {
		ok := sizes.Kind() == tree.List
		key = binary.AppendUvarint(key, uint64(len(r.doc.List(sizes))))
		for _, tensor := range r.doc.List(sizes) {
			ok = ok && tensor.Kind() == tree.List
			key = binary.AppendUvarint(key, uint64(len(r.doc.List(tensor))))
			for _, dimension := range r.doc.List(tensor) {
				n, whole := r.integer(dimension)
				key, ok = binary.AppendVarint(key, n), ok && whole && n >= 0
			}
		}
		if !ok || len(key) > maxKeyBytes {
			return nil, fmt.Errorf("input_sizes or output_sizes is not a list of shapes, of at most %d MiB", maxKeyBytes>>20)
		}
	}
	for _, names := range [...]tree.Value{e[inTypesField], e[outTypesField]} {
		key = binary.AppendUvarint(key, uint64(len(r.doc.List(names))))
		for _, name := range r.doc.List(names) {
			if key = appendText(key, r.doc.Bytes(name)); len(key) > 2*maxKeyBytes {
				return nil, fmt.Errorf("the names of its types exceed %d MiB", maxKeyBytes>>20)
			}
		}
	}
	r.key = key
	if shape := r.shapes[string(key)]; shape != nil {
		return shape, nil
	}
	shape, err := r.newShape(e)
	if err == nil {
		r.shapes[string(key)] = shape
	}
	return shape, err
}

// maxKeyBytes bounds what one entry can cost. An all-to-all of 100,000 tensors fits.
const maxKeyBytes = 1 << 20

func appendText(key, text []byte) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

// title matches "nccl:all_reduce", "nccl:send 0->1" and the like. PyTorch leaves a few calls untitled.
var title = regexp.MustCompile(`^(?:\w+:(\w+)(?: ([[:print:]]+))?)?$`)

func (r *Reader) newShape(e *entry) (*evidence.Shape, error) {
	parts := title.FindStringSubmatch(string(r.doc.Bytes(e[nameField])))
	if parts == nil || e[nameField].Kind() != tree.String {
		return nil, errors.New("profiling_name is not a backend and an operation")
	}
	name, ends := parts[1], parts[2]
	s := &evidence.Shape{Op: name, Peer: evidence.Unknown, Tag: evidence.Unknown, Inputs: r.tensors(e[inputsField]), Outputs: r.tensors(e[outputsField])}
	if usual, ok := operations[name]; ok {
		s.Op = usual
	}
	s.Uneven = s.Op == "all_to_all" || strings.HasSuffix(name, "_v")
	names := e[inTypesField]
	// Buffers that only the root has, or that stand in for nothing, are left out.
	switch s.Op {
	case "barrier":
		s.Inputs, s.Outputs, names = nil, nil, 0
	case "gather":
		s.Outputs = nil
	case "scatter":
		s.Inputs, names = nil, e[outTypesField]
	case "send":
		s.Kind, s.Peer, s.Outputs = evidence.Send, peer(ends, "->"), nil
	case "recv", "recvAnySource":
		s.Op, s.Kind, s.Peer = "recv", evidence.Recv, peer(ends, "<-")
		if len(s.Outputs) > 0 {
			names = e[outTypesField]
		} else {
			s.Outputs = s.Inputs
		}
		s.Inputs = nil
	}
	s.Type = r.typeName(names)
	return s, nil
}

func peer(ends, arrow string) int {
	_, other, _ := strings.Cut(ends, arrow)
	if rank, err := strconv.Atoi(other); err == nil && 0 <= rank && rank < MaxRanks {
		return rank
	}
	return evidence.Unknown
}

func (r *Reader) tensors(sizes tree.Value) (tensors [][]int64) {
	for _, tensor := range r.doc.List(sizes) {
		dimensions := make([]int64, len(r.doc.List(tensor)))
		for i, dimension := range r.doc.List(tensor) {
			dimensions[i], _ = r.integer(dimension)
		}
		tensors = append(tensors, dimensions)
	}
	return tensors
}

func (r *Reader) typeName(list tree.Value) string {
	var names []string
	for _, item := range r.doc.List(list) {
		name, ok := types[string(r.doc.Bytes(item))]
		if !ok {
			name = strings.ToLower(string(r.doc.Bytes(item)))
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ",")
}
