package store_test

import (
	"encoding/binary"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apogee-mq/apogee/internal/disk"
)

// contents returns every file under the store's folder.
func (r *rig) contents() map[string]string {
	files := map[string]string{}
	r.must(filepath.WalkDir(r.config.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

// raiseFormat gives a stamped, checksummed block the next format version.
func raiseFormat(block []byte) []byte {
	block[7]++
	end := len(block) - crc32.Size
	binary.BigEndian.PutUint32(block[end:], crc32.Checksum(block[:end], crc32.MakeTable(crc32.Castagnoli)))
	return block
}

func TestRefusedStartsChangeNothing(t *testing.T) {
	remove := func(r *rig, name string) { r.must(os.RemoveAll(filepath.Join(r.config.Dir, name))) }
	for name, c := range map[string]struct {
		prepare func(*rig)
		says    string
	}{
		"second broker": {(*rig).open, "another broker is using"},
		"stock's folder": {func(r *rig) {
			r.config.Dir = r.t.TempDir()
			r.must(os.Mkdir(filepath.Join(r.config.Dir, "commitlog"), 0o700))
			r.must(os.WriteFile(filepath.Join(r.config.Dir, "commitlog", strings.Repeat("0", 20)), nil, 0o600))
		}, "Apache RocketMQ store"},
		"newer meta": {func(r *rig) {
			r.edit(filepath.Join(r.config.Dir, "meta"), func(data []byte) []byte { return raiseFormat(data[:256]) })
		}, "newer Apogee"},
		"newer snapshot":         {func(r *rig) { r.edit(r.files("snapshots")[1], raiseFormat) }, "newer Apogee"},
		"no log folder":          {func(r *rig) { remove(r, "log") }, "no log segments"},
		"a log and nothing else": {func(r *rig) { remove(r, "meta"); remove(r, "snapshots") }, "no intact meta file"},
		"a trimmed log without snapshots": {func(r *rig) {
			r.expireSoon()
			r.open()
			pass(10 * time.Second)
			r.close()
			remove(r, "snapshots")
		}, "no intact snapshot"},
		"another store's meta": {func(r *rig) {
			ours := r.config.Dir
			r.config.Dir = r.t.TempDir()
			r.open()
			r.close()
			r.must(os.Rename(filepath.Join(r.config.Dir, "meta"), filepath.Join(ours, "meta")))
			r.config.Dir = ours
		}, "belongs to store"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, r *rig) {
				r.config.FS, r.config.Dir = disk.OS, t.TempDir()
				r.start()
				r.fill(40)
				r.close()
				c.prepare(r)
				before := r.contents()
				if err := r.tryOpen(); err == nil || !strings.Contains(err.Error(), c.says) {
					t.Errorf("got %v, want %q", err, c.says)
				}
				if !maps.Equal(before, r.contents()) {
					t.Error("the refusal changed files")
				}
			})
		})
	}
}
