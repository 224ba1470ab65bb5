package gpu

import (
	"errors"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/regcache"
)

// Locate returns the allocations that hold a buffer, and the kind that serves for all.
func (d *Device) Locate(op string, b call.Buffer) (cuda.MemoryKind, []regcache.Segment, error) {
	cur := d.context.Enter()
	defer cur.Exit()
	return d.locate(cur, op, &b, nil)
}

// IsPrivate reports whether a buffer's memory cannot be shared with an engine or another GPU. It does not allocate.
func (d *Device) IsPrivate(b *call.Buffer) (bool, error) {
	cur := d.context.Enter()
	defer cur.Exit()
	var room [4]regcache.Segment
	kind, _, err := d.locate(cur, "a call", b, room[:0])
	return err == nil && kind == cuda.Private, err
}

// SegmentAt returns the allocation that holds an address now. It does not allocate.
func (d *Device) SegmentAt(addr uint64) (regcache.Segment, bool) {
	if own := d.ownAt(addr); own != nil {
		return regcache.Segment{ID: own.ID, Base: addr, Size: own.Size}, true
	}
	cur := d.context.Enter()
	defer cur.Exit()
	a, err := cur.Describe(cuda.Ptr(addr))
	return regcache.Segment{ID: a.ID, Base: uint64(a.Base), Size: a.Size}, err == nil && a.Kind != cuda.Unknown
}

// AddressSpace is equal for the devices of one process, and for no others.
func (d *Device) AddressSpace() uint64 { return d.runtime.addressSpace }

// CanReach returns why this GPU's kernels cannot address the memory of another of this host.
func (d *Device) CanReach(other cuda.UUID) error {
	_, err := d.peerOrdinal(other)
	return err
}

func (d *Device) peerOrdinal(other cuda.UUID) (int, error) {
	driver := d.runtime.driver
	ordinal := slices.IndexFunc(driver.Devices(), func(info cuda.DeviceInfo) bool { return info.UUID == other })
	switch {
	case ordinal < 0:
		return 0, errors.New("CUDA_VISIBLE_DEVICES or a container hides that GPU from this process")
	case ordinal != d.Ordinal() && !driver.CanAccessPeer(d.Ordinal(), ordinal):
		return 0, errors.New("the GPUs have no peer access")
	}
	return ordinal, nil
}

// Reach lets this GPU's kernels address the Legacy memory that this process has on another.
func (d *Device) Reach(other cuda.UUID) error {
	ordinal, err := d.peerOrdinal(other)
	if err != nil || ordinal == d.Ordinal() {
		return err
	}
	peer, err := d.runtime.Device(ordinal)
	if err != nil {
		return err
	}
	cur := d.context.Enter()
	defer cur.Exit()
	return cur.Relaxed(func() error { return cur.EnablePeer(peer.context) })
}
