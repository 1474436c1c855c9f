package secure

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"

	"golang.org/x/sys/unix"
)

// counted returns a connection that calls closed at its first Close.
func counted(socket net.Conn, closed func()) net.Conn {
	if tcp, ok := socket.(*net.TCPConn); ok {
		return countedTCP{tcp, sync.OnceFunc(closed)}
	}
	return countedConn{socket, socket, sync.OnceFunc(closed)}
}

// countedTCP keeps the methods by which a socket is read raw and written with writev.
type countedTCP struct {
	*net.TCPConn
	closed func()
}

func (c countedTCP) Close() error {
	c.closed()
	return c.TCPConn.Close()
}

type countedConn struct {
	net.Conn
	in     io.Reader
	closed func()
}

func (c countedConn) Read(p []byte) (int, error) { return c.in.Read(p) }

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

// peek returns the first byte of a counted connection, and one that has yet to read it.
func peek(socket net.Conn) (first byte, unread net.Conn, err error) {
	b := make([]byte, 1)
	if other, ok := socket.(countedConn); ok {
		_, err = io.ReadFull(other, b)
		other.in = io.MultiReader(bytes.NewReader(b), other.Conn)
		return b[0], other, err
	}
	raw, err := socket.(countedTCP).SyscallConn()
	if err != nil {
		return 0, nil, err
	}
	var n int
	err = raw.Read(func(fd uintptr) (done bool) {
		for {
			if n, _, err = unix.Recvfrom(int(fd), b, unix.MSG_PEEK); !errors.Is(err, unix.EINTR) {
				return !errors.Is(err, unix.EAGAIN)
			}
		}
	})
	if err == nil && n <= 0 {
		err = io.EOF
	}
	return b[0], socket, err
}
