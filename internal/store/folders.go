package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/apogee-mq/apogee/internal/disk"
)

// folders is where a store keeps its files.
type folders struct{ root, log, index, snapshots string }

func foldersOf(config Config) folders {
	return folders{
		root:      config.Dir,
		log:       cmp.Or(config.LogDir, filepath.Join(config.Dir, "log")),
		index:     filepath.Join(config.Dir, "indexes"),
		snapshots: filepath.Join(config.Dir, "snapshots"),
	}
}

// claim makes the folders ours, or fails without having changed them.
func (f folders) claim(fs disk.FS) (io.Closer, error) {
	if err := f.refuseStock(fs); err != nil {
		return nil, err
	}
	err := fs.MkdirAll(f.root)
	var lock io.Closer
	if err == nil {
		lock, err = fs.Lock(filepath.Join(f.root, "lock"))
	}
	if errors.Is(err, disk.ErrLocked) {
		return nil, fmt.Errorf("another broker is using %s; stop it, or give this one its own storePathRootDir", f.root)
	}
	if err != nil {
		return nil, unwritable(f.root, err)
	}
	// Other failures are for recovery to report.
	if _, _, err := readMeta(fs, filepath.Join(f.root, metaName)); errors.Is(err, errTooRecent) {
		return nil, errors.Join(err, lock.Close())
	}
	for _, dir := range []string{f.log, f.index, f.snapshots} {
		if err := fs.MkdirAll(dir); err != nil {
			return nil, errors.Join(unwritable(dir, err), lock.Close())
		}
	}
	return lock, nil
}

func unwritable(dir string, cause error) error {
	return fmt.Errorf("cannot write to %s: %w; fix its permissions or choose another folder", dir, cause)
}

var stockFile = regexp.MustCompile(`^(\d{20}|topics\.json|consumequeue|checkpoint)$`)

func (f folders) refuseStock(fs disk.FS) error {
	for _, dir := range []string{f.root, f.log, filepath.Join(f.root, "commitlog"), filepath.Join(f.root, "config")} {
		names, err := fs.List(dir)
		if err != nil {
			return unwritable(dir, err)
		}
		if i := slices.IndexFunc(names, stockFile.MatchString); i >= 0 {
			return fmt.Errorf("%s is part of an Apache RocketMQ store, whose format Apogee does not read; "+
				"point storePathRootDir (and storePathCommitLog, if set) at a new folder", filepath.Join(dir, names[i]))
		}
	}
	return nil
}
