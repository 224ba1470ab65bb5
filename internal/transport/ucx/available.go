package ucx

// Load reports whether the library at a path, or by default the system's, can be used.
func Load(path string) error {
	_, err := load(path)
	return err
}
