//go:build race

package transporttest

// The race detector makes sync.Pool drop items, and so allocate.
const raceDetector = true
