package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// cachePath returns a path in the user's cache and creates its parent.
func cachePath(elem ...string) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "apogee", filepath.Join(elem...))
	return path, os.MkdirAll(filepath.Dir(path), 0o750)
}

// withLock runs do while no other goroutine or process holds path's lock.
func withLock(ctx context.Context, path string, do func() error) error {
	lock := flock.New(path + ".lock")
	defer lock.Close()
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return fmt.Errorf("wait for %s: %w", lock.Path(), err)
	}
	return do()
}

// fillOnce makes sure that dir exists. The first caller fills a scratch folder
// and renames it, so that an interrupted fill is never taken for a whole one.
func fillOnce(ctx context.Context, dir string, fill func(scratch string) error) error {
	return withLock(ctx, dir, func() error {
		if _, err := os.Stat(dir); err == nil {
			return nil
		}
		scratch := dir + ".partial"
		if err := os.RemoveAll(scratch); err != nil {
			return err
		}
		if err := os.Mkdir(scratch, 0o750); err != nil {
			return err
		}
		if err := fill(scratch); err != nil {
			return err
		}
		return os.Rename(scratch, dir)
	})
}

// runTool runs a build tool, and puts its output in the error if it fails.
func runTool(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
