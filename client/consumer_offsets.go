package client

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"

	"github.com/apogee-mq/apogee/internal/wire"
)

// localOffsets keeps offsets in memory and, if it has a path, in a file. The file has
// the form of a Java consumer's offsets.json.
type localOffsets struct {
	path   string
	lock   *flock.Flock
	saving sync.Mutex

	mu      sync.Mutex
	offsets map[wire.Queue]int64
	changes int
	saved   int // the changes that the file has; guarded by saving
}

func openLocalOffsets(path string) (*localOffsets, error) {
	o := &localOffsets{path: path, offsets: map[wire.Queue]int64{}}
	if path == "" {
		return o, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, fmt.Errorf("cannot make the folder of the offset file: %w", err)
	}
	o.lock = flock.New(path + ".lock")
	if locked, err := o.lock.TryLock(); err != nil {
		return nil, fmt.Errorf("cannot lock the offset file: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("another consumer is using the offset file %s; give each its own", path)
	}
	text, err := os.ReadFile(path)
	if err == nil {
		err = o.load(bytes.TrimPrefix(text, []byte("\ufeff")))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		_ = o.lock.Unlock() // the first failure is the one to report
		return nil, fmt.Errorf("cannot read the offset file %s; repair it, or delete it to start afresh: %w", path, err)
	}
	return o, nil
}

func (o *localOffsets) load(text []byte) (err error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil
	}
	if !bytes.Contains(text, []byte(`"offsetTable"`)) { // it would be overwritten
		return errors.New("it has no offsetTable")
	}
	o.offsets, err = wire.UnmarshalOffsetTable[int64](text)
	return err
}

func (o *localOffsets) get(queue wire.Queue) (offset int64, found bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	offset, found = o.offsets[queue]
	return offset, found
}

func (o *localOffsets) set(queue wire.Queue, offset int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if old, found := o.offsets[queue]; !found || old != offset {
		o.offsets[queue] = offset
		o.changes++
	}
}

func (o *localOffsets) save() error {
	o.saving.Lock()
	defer o.saving.Unlock()
	o.mu.Lock()
	if o.path == "" || o.changes == o.saved || !o.lock.Locked() {
		o.mu.Unlock()
		return nil
	}
	changes, text := o.changes, wire.MarshalOffsetTable(o.offsets)
	o.mu.Unlock()
	if err := replaceFile(o.path, append(text, '\n')); err != nil {
		return fmt.Errorf("cannot write the offset file: %w", err)
	}
	o.saved = changes
	return nil
}

// replaceFile leaves the old content or the new one after a crash, never a part.
func replaceFile(path string, content []byte) error {
	file, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func (o *localOffsets) close() error {
	if o.path == "" {
		return nil
	}
	return errors.Join(o.save(), o.lock.Unlock())
}
