package load

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	// linkBuffer holds a pull's 32 messages several times over.
	linkBuffer = 256 << 10
	// smallBuffer holds one message, for links that come in thousands.
	smallBuffer = 4 << 10
)

// A link is a connection whose user reads it directly. That saves the copy and
// the goroutine switch that remoting.Conn spends on each reply.
type link struct {
	net.Conn
	in    *bufio.Reader
	large []byte // the last frame that did not fit in's buffer
	reply wire.Command
}

func dial(ctx context.Context, addr string, buffer int) (*link, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return &link{Conn: conn, in: bufio.NewReaderSize(conn, buffer)}, nil
}

// withLink runs use on a new connection, which ctx can cut.
func withLink(ctx context.Context, addr string, use func(*link) error) error {
	l, err := dial(ctx, addr, linkBuffer)
	if err != nil {
		return err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { l.Close() })()
	err = use(l)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// onLinks runs work on n connections at once, and adds up their tallies.
func onLinks(ctx context.Context, addr string, n int, work func(l *link, index int) (Tally, error)) (Tally, error) {
	tallies := make([]Tally, n)
	workers, ctx := errgroup.WithContext(ctx)
	for i := range n {
		workers.Go(func() error {
			return withLink(ctx, addr, func(l *link) (err error) {
				tallies[i], err = work(l, i)
				return err
			})
		})
	}
	err := workers.Wait()
	var sum Tally
	for _, tally := range tallies {
		sum.add(tally)
	}
	return sum, err
}

// read returns the next reply, which is valid until the next read.
func (l *link) read() (*wire.Command, error) {
	frame, err := l.nextFrame()
	if err != nil {
		return nil, fmt.Errorf("read a reply from %s: %w", l.RemoteAddr(), err)
	}
	return &l.reply, l.reply.Decode(frame)
}

// call makes one request, which must succeed.
func (l *link) call(req *wire.Command) (*wire.Command, error) {
	return l.exchange(req.AppendFrame(nil))
}

func (l *link) exchange(frame []byte) (*wire.Command, error) {
	if _, err := l.Write(frame); err != nil {
		return nil, err
	}
	reply, err := l.read()
	if err != nil {
		return nil, err
	}
	return reply, reply.Err()
}

func (l *link) nextFrame() ([]byte, error) {
	prefix, err := l.in.Peek(wire.PrefixSize)
	if err != nil {
		return nil, err
	}
	size, err := wire.FrameSize(prefix)
	if err != nil {
		return nil, err
	}
	if size > l.in.Size() {
		l.large = slices.Grow(l.large[:0], size)[:size]
		_, err := io.ReadFull(l.in, l.large)
		return l.large, err
	}
	frame, err := l.in.Peek(size)
	_, _ = l.in.Discard(len(frame)) // cannot fail: the bytes are buffered
	return frame, err
}

// drained reports whether the next read would go to the socket.
func (l *link) drained() bool { return l.in.Buffered() == 0 }
