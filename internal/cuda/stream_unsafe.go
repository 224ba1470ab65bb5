package cuda

import (
	"errors"
	"fmt"
	"structs"
	"unsafe"
)

func (e *entry) NewStream() (Stream, error) {
	const nonBlocking = 1
	return create[Stream](e, cuStreamCreate, nonBlocking)
}

func (e *entry) DestroyStream(s Stream) error      { return e.call(cuStreamDestroy, uintptr(s)) }
func (e *entry) StreamIdle(s Stream) (bool, error) { return e.query(cuStreamQuery, uintptr(s)) }
func (e *entry) SyncStream(s Stream) error         { return e.call(cuStreamSynchronize, uintptr(s)) }
func (e *entry) SyncAll() error                    { return e.call(cuCtxSynchronize) }

func (e *entry) StreamDevice(s Stream) (int, error) {
	if err := e.call(cuStreamGetCtx, uintptr(s), e.outAddr(0)); err != nil {
		return 0, err
	}
	owner := uintptr(e.out[0])
	if owner == e.context.handle {
		return e.context.device.info.Ordinal, nil
	}
	if err := e.call(cuCtxPushCurrent, owner); err != nil {
		return 0, err
	}
	handle, err := create[uint64](e, cuCtxGetDevice)
	if err := errors.Join(err, e.call(cuCtxPopCurrent, e.outAddr(0))); err != nil {
		return 0, err
	}
	for ordinal, dev := range e.context.driver.devices {
		if dev.handle == int32(handle) {
			return ordinal, nil
		}
	}
	return 0, fmt.Errorf("cuda: stream %#x is on no visible GPU: %w", s, ErrInvalidHandle)
}

// memOpsPerBatch is the most that cuStreamBatchMemOp takes.
const memOpsPerBatch = 255

// memOpParams is CUstreamBatchMemOpParams.
type memOpParams struct {
	_         structs.HostLayout
	operation uint32
	addr      Ptr
	value     uint64
	flags     uint32
	_         [2]uint64
}

const (
	opWrite32 = 2 // CU_STREAM_MEM_OP_WRITE_VALUE_32, which by default follows a memory fence
	opWait64  = 4 // CU_STREAM_MEM_OP_WAIT_VALUE_64
	waitAnd   = 2 // CU_STREAM_WAIT_VALUE_AND
)

func (e *entry) MemOps(s Stream, ops []MemOp) error {
	for len(ops) > 0 {
		n := min(len(ops), memOpsPerBatch)
		for i, op := range ops[:n] {
			switch op.Kind {
			case Write32:
				e.memOps[i] = memOpParams{operation: opWrite32, addr: op.Addr, value: uint64(uint32(op.Value))}
			case WaitAny64:
				e.memOps[i] = memOpParams{operation: opWait64, addr: op.Addr, value: op.Value, flags: waitAnd}
			default:
				return fmt.Errorf("cuda: unknown stream memory operation %d: %w", op.Kind, ErrInvalidValue)
			}
		}
		if err := e.call(cuStreamBatchMemOp, uintptr(s), uintptr(n), uintptr(unsafe.Pointer(&e.memOps)), 0); err != nil {
			return err
		}
		ops = ops[n:]
	}
	return nil
}

func (e *entry) NewEvent() (Event, error) {
	const disableTiming = 2
	return create[Event](e, cuEventCreate, disableTiming)
}

func (e *entry) DestroyEvent(event Event) error      { return e.call(cuEventDestroy, uintptr(event)) }
func (e *entry) EventDone(event Event) (bool, error) { return e.query(cuEventQuery, uintptr(event)) }

func (e *entry) Record(event Event, s Stream) error {
	return e.call(cuEventRecord, uintptr(event), uintptr(s))
}

func (e *entry) WaitEvent(s Stream, event Event) error {
	return e.call(cuStreamWaitEvent, uintptr(s), uintptr(event), 0)
}
