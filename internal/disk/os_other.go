//go:build !linux

package disk

func (osFS) Boot() string { return "" }

// Allocate only extends the file here, so a full disk shows at the write.
func (f *osFile) Allocate(_, to int64) error { return f.Truncate(to) }

func (*osFile) Prefetch(int64, int) {}
