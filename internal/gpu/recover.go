package gpu

// Attached returns the GPU on which the member uses the engine, or nil if it does not.
func (m *Member) Attached() *Device {
	if m.attachment.Load() == nil {
		return nil
	}
	return m.device.Load()
}
