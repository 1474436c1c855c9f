package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Evict drops the files under dir from the page cache, but for the pages that a
// process has mapped and touched.
func Evict(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			err = evictFile(path)
		}
		if errors.Is(err, fs.ErrNotExist) { // its server has replaced it meanwhile
			return nil
		}
		return err
	})
}

func evictFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); err != nil { // dirty pages would stay
		return err
	}
	return os.NewSyscallError("fadvise", unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}
