package store

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/apogee-mq/apogee/internal/disk"
	"github.com/apogee-mq/apogee/internal/store/journal"
)

// formatVersion changes with any change to the files that an older Apogee could
// misread.
const formatVersion = 1

// ID tells one broker group's log from every other.
type ID [16]byte

func newID() (id ID) {
	rand.Read(id[:])
	return id
}

func (id ID) String() string     { return hex.EncodeToString(id[:]) }
func (id ID) salt() journal.Salt { return journal.Salt(be.Uint64(id[:])) }

// stamp begins the meta file's slots and each snapshot, big-endian:
//
//	"APOGEE" | u16 format version | 16 bytes store id | i64 position
//
// Both end with a CRC-32C of all before it.
type stamp struct {
	id       ID
	position int64
}

const (
	magic     = "APOGEE"
	stampSize = 32
)

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	errChecksum  = errors.New("its checksum is wrong")
	errTooRecent = errors.New("it was written by a newer Apogee; upgrade this one")
)

func (s stamp) seal(body []byte) []byte {
	data := append(be.AppendUint16([]byte(magic), formatVersion), s.id[:]...)
	data = append(be.AppendUint64(data, uint64(s.position)), body...)
	return be.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

func unseal(data []byte) (s stamp, body []byte, err error) {
	end := len(data) - crc32.Size
	if end < stampSize || !bytes.HasPrefix(data, []byte(magic)) || be.Uint32(data[end:]) != crc32.Checksum(data[:end], castagnoli) {
		return s, nil, errChecksum
	}
	if version := be.Uint16(data[len(magic):]); version > formatVersion {
		return s, nil, fmt.Errorf("its format is %d, and this Apogee reads up to %d: %w", version, formatVersion, errTooRecent)
	}
	return stamp{ID(data[8:24]), int64(be.Uint64(data[24:]))}, data[stampSize:end], nil
}

// The meta file has the store's id and its durable position, in two slots that are
// written in turn. The position is written after every fsync of the log but synced
// only now and then, so it may lag; it never leads.
const (
	metaName     = "meta"
	metaSlotSize = stampSize + crc32.Size
	metaSlotGap  = 4096
)

type metaFile struct {
	file     disk.File
	recorded stamp
	writes   int64
	synced   int64 // writes, at the last sync
}

// readMeta returns the later of the intact slots, if there is one.
func readMeta(files disk.FS, path string) (latest stamp, found bool, err error) {
	data, err := disk.ReadFile(files, path)
	if errors.Is(err, fs.ErrNotExist) {
		return latest, false, nil
	}
	for at := 0; err == nil && at+metaSlotSize <= len(data); at += metaSlotGap {
		slot, _, problem := unseal(data[at : at+metaSlotSize])
		if errors.Is(problem, errTooRecent) {
			err = fmt.Errorf("cannot read %s: %w", path, problem)
		} else if problem == nil && slot.position >= latest.position {
			latest, found = slot, true
		}
	}
	return latest, found, err
}

// openMeta opens the meta file, first writing it unless an intact one exists.
func openMeta(files disk.FS, path string, s stamp, exists bool) (*metaFile, error) {
	slot := s.seal(nil)
	both := append(append(bytes.Clone(slot), make([]byte, metaSlotGap-metaSlotSize)...), slot...)
	var err error
	if exists { // a first start may have been killed before its name was durable
		err = files.SyncDir(filepath.Dir(path))
	} else {
		err = disk.WriteFile(files, path, func(w io.Writer) error {
			_, err := w.Write(both)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	file, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	return &metaFile{file: file, recorded: s}, nil
}

func (m *metaFile) record(durable int64) error {
	if durable == m.recorded.position {
		return nil
	}
	m.recorded.position = durable
	m.writes++
	_, err := m.file.WriteAt(m.recorded.seal(nil), m.writes%2*metaSlotGap)
	return err
}

func (m *metaFile) sync() error {
	if m.synced == m.writes {
		return nil
	}
	m.synced = m.writes
	return m.file.Sync()
}
