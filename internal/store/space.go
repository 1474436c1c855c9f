package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/apogee-mq/apogee/internal/disk"
	"github.com/apogee-mq/apogee/internal/wait"
)

const (
	maxSetAside = 4 << 20
	ballastName = "ballast"
	// maxHoldersNamed keeps a remark short.
	maxHoldersNamed = 10
)

// space decides whether the disk has room for sends. It keeps two kinds of room
// from them, so that a full disk can always be freed: the end of the open segment,
// for offsets and trims, and a ballast file, for a snapshot.
type space struct {
	fs       disk.FS
	dir      string
	setAside int64
	ballast  string
	starved  chan struct{} // signalled when a write finds no room

	size    atomic.Int64
	full    atomic.Bool
	holders atomic.Pointer[[]string] // who keeps retention from making room
}

func newSpace(config Config, dirs folders) *space {
	s := &space{
		fs: config.FS, dir: dirs.log, ballast: filepath.Join(dirs.root, ballastName),
		setAside: min(maxSetAside, config.SegmentSize/4), starved: make(chan struct{}, 1),
	}
	s.holders.Store(new([]string))
	return s
}

func (s *space) noteStarved() { wait.Poke(s.starved) }

// refusal returns why sends are refused, if they are.
func (s *space) refusal() error {
	if s.full.Load() {
		return s.fullError()
	}
	return nil
}

// explain turns a failure to make room for an entry into a refusal.
func (s *space) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case disk.IsFull(err):
		s.noteStarved()
		return s.fullError()
	}
	return fmt.Errorf("%w: %w", ErrRefused, err)
}

func (s *space) fullError() error {
	holders := *s.holders.Load()
	if len(holders) == 0 {
		return fmt.Errorf("%w: the disk of %s is full; free some space", ErrRefused, s.dir)
	}
	return fmt.Errorf("%w: the disk of %s is full, and its oldest messages are still unread (%s); "+
		"consume them, delete the group or topic, free some space, or set cleanFileForciblyEnable=true",
		ErrRefused, s.dir, summarize(holders))
}

func summarize(holders []string) string {
	text := strings.Join(holders[:min(len(holders), maxHoldersNamed)], ", ")
	if more := len(holders) - maxHoldersNamed; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

func (s *space) usage() (disk.Usage, error) {
	usage, err := s.fs.Usage(s.dir)
	if err == nil {
		s.size.Store(usage.Used + usage.Free)
	}
	return usage, err
}

// keepBallast makes sure that the ballast file has its size.
func (s *space) keepBallast() error {
	file, err := s.fs.Open(s.ballast)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = s.fs.Create(s.ballast)
	}
	if err != nil {
		return err
	}
	size, err := file.Size()
	if want := 4 * s.setAside; err == nil && size < want {
		if err = file.Allocate(0, want); err != nil {
			err = errors.Join(err, file.Truncate(0))
		}
	}
	return errors.Join(err, file.Close())
}

// insist runs write and, if the disk is full, drops the ballast and runs it again.
func (s *space) insist(write func() error) error {
	err := write()
	if disk.IsFull(err) && s.fs.Remove(s.ballast) == nil {
		s.full.Store(true)
		err = write()
	}
	return err
}
