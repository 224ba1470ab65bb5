package fault

import (
	"encoding/json"
	"errors"
)

// wire carries a typed error to another process. Exactly one field is set.
type wire struct {
	Peer     *PeerError     `json:",omitempty"`
	Mismatch *MismatchError `json:",omitempty"`
	Deadlock *DeadlockError `json:",omitempty"`
	Timeout  *TimeoutError  `json:",omitempty"`
	Device   *DeviceError   `json:",omitempty"`
}

// MaxEncoded bounds the result of Encode.
const MaxEncoded = 32 << 10

// Encode serialises a failure that rank found, so that Decode gives other ranks the same error.
// An error that only makes sense where it arose becomes a PeerError that quotes it.
func Encode(err error, rank int) []byte {
	var w wire
	switch {
	case errors.As(err, &w.Peer), errors.As(err, &w.Mismatch), errors.As(err, &w.Deadlock), errors.As(err, &w.Timeout):
	case errors.As(err, &w.Device):
		w.Device = &DeviceError{Problem: withCause(w.Device.Problem, w.Device.Err), Remedy: w.Device.Remedy}
	default:
		w.Peer = quote(err, rank)
	}
	data, _ := json.Marshal(w) // these types hold nothing that can fail to marshal
	if len(data) > MaxEncoded {
		data, _ = json.Marshal(wire{Peer: quote(err, rank)})
	}
	return data
}

func quote(err error, rank int) *PeerError {
	text := err.Error()
	return &PeerError{Peer: rank, Cause: "failed: " + text[:min(len(text), 2000)]}
}

// Decode undoes Encode.
func Decode(data []byte) error {
	var w wire
	if json.Unmarshal(data, &w) == nil {
		switch {
		case w.Peer != nil:
			return w.Peer
		case w.Mismatch != nil:
			return w.Mismatch
		case w.Deadlock != nil:
			return w.Deadlock
		case w.Timeout != nil:
			return w.Timeout
		case w.Device != nil:
			return w.Device
		}
	}
	return errors.New("tutti: another rank failed, and its report is unreadable; see that rank's output")
}
