package remoting

import (
	"io"

	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	minInbox = 4 << 10
	// maxInbox is how far a busy connection's buffer grows; only a frame that is
	// larger takes it further.
	maxInbox = 256 << 10
	// shrinkAfter is how many reads in a row must leave most of the buffer unused.
	shrinkAfter = 64
)

// inbox cuts a stream into frames. Its buffer follows the traffic, and grows
// only when bytes have filled it, never on the word of a declared length.
type inbox struct {
	buf        []byte
	from, to   int // buf[from:to] has been read and not yet taken
	frameSize  int // of the partial frame at from, once known
	smallReads int
}

// fill reads once. Frames taken before it become invalid.
func (in *inbox) fill(r io.Reader) error {
	partial := in.buf[in.from:in.to]
	if size := in.nextSize(); size != len(in.buf) {
		in.buf, in.smallReads = make([]byte, size), 0
		copy(in.buf, partial)
	} else if in.from > 0 {
		copy(in.buf, partial)
	}
	in.from, in.to = 0, len(partial)

	n, err := r.Read(in.buf[in.to:])
	in.to += n
	if in.to < len(in.buf)/4 {
		in.smallReads++
	} else {
		in.smallReads = 0
	}
	if n > 0 {
		return nil // the error will come again
	}
	return err
}

func (in *inbox) nextSize() int {
	size := len(in.buf)
	switch {
	case size > maxInbox && in.from == in.to:
		return minInbox // the connection may now sit idle for hours
	case in.to == size:
		return max(minInbox, size, min(4*size, max(maxInbox, in.frameSize)))
	case in.smallReads >= shrinkAfter:
		return max(minInbox, size/2)
	}
	return size
}

// next takes a whole frame, or returns nil if there is none yet.
func (in *inbox) next() ([]byte, error) {
	unread := in.buf[in.from:in.to]
	in.frameSize = 0
	if len(unread) < wire.PrefixSize {
		return nil, nil
	}
	size, err := wire.FrameSize(unread)
	if err != nil || size > len(unread) {
		in.frameSize = size
		return nil, err
	}
	in.from += size
	return unread[:size], nil
}
