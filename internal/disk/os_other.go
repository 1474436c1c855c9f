//go:build !linux

package disk

// Allocate only extends the file here, so a full disk shows at the write.
func (f *osFile) Allocate(_, to int64) error { return f.Truncate(to) }
