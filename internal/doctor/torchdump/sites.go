package torchdump

import (
	"encoding/binary"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/tree"
)

// maxFrames bounds a stack; its innermost frames are kept.
const maxFrames = 256

// site returns a stack, building it only the first time.
func (r *Reader) site(list tree.Value) *evidence.Site {
	frames := r.doc.List(list)
	var ids [4 * maxFrames]byte
	key := ids[:0]
	for _, frame := range frames[:min(len(frames), maxFrames)] {
		if frame.Kind() != tree.Dict {
			continue
		}
		id := &r.frameCache[frame.Index()] // a pickle has each frame once, and refers to it from then on
		if *id == 0 {
			*id = r.frameID(frame)
		}
		key = binary.LittleEndian.AppendUint32(key, *id)
	}
	site := r.sites[string(key)]
	if site == nil && len(key) > 0 {
		site = &evidence.Site{Frames: make([]evidence.Frame, len(key)/4)}
		for i := range site.Frames {
			site.Frames[i] = r.frames[binary.LittleEndian.Uint32(key[4*i:])-1]
		}
		r.sites[string(key)] = site
	}
	return site
}

func (r *Reader) frameID(frame tree.Value) uint32 {
	const longest = 1024 // C++ templates have longer names, which nobody reads to the end
	function, file := r.doc.Bytes(r.doc.Get(frame, "name")), r.doc.Bytes(r.doc.Get(frame, "filename"))
	function, file = function[:min(len(function), longest)], file[max(0, len(file)-longest):]
	line, _ := r.integer(r.doc.Get(frame, "line"))
	r.key = binary.AppendVarint(appendText(appendText(r.key[:0], function), file), line)
	id := r.frameIDs[string(r.key)]
	if id == 0 {
		r.frames = append(r.frames, evidence.Frame{Function: string(function), File: string(file), Line: int(line)})
		id = uint32(len(r.frames))
		r.frameIDs[string(r.key)] = id
	}
	return id
}
