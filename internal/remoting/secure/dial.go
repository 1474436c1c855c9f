package secure

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/apogee-mq/apogee/internal/remoting"
)

// Dialer is how one server reaches another.
type Dialer struct {
	Base remoting.Dialer
	// Secret, if set, is proved by both sides.
	Secret *Secret
	// Foreign, if set, lets the peer be one that knows of no secret, such as RocketMQ's
	// name server, and hears of each. Such a peer is dialed as if there were no secret.
	Foreign func(address string)
	// TLS, if set, is used where the secret is not.
	TLS *tls.Config
}

// DialContext implements remoting.Dialer.
func (d Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if d.Secret == nil {
		return d.ordinary(ctx, network, address)
	}
	conn, err := d.member(ctx, network, address)
	if d.Foreign == nil || !errors.Is(err, errNoSecret) {
		return conn, err
	}
	// A server that stops in mid-handshake looks foreign too. To ask again while the
	// ordinary connection is open makes sure that both reach the same process.
	ordinary, ordinaryErr := d.ordinary(ctx, network, address)
	if conn, err = d.member(ctx, network, address); errors.Is(err, errNoSecret) {
		if ordinaryErr == nil {
			d.Foreign(address)
		}
		return ordinary, ordinaryErr
	}
	if ordinaryErr == nil {
		ordinary.Close()
	}
	return conn, err
}

func (d Dialer) ordinary(ctx context.Context, network, address string) (net.Conn, error) {
	socket, err := d.Base.DialContext(ctx, network, address)
	if err != nil || d.TLS == nil {
		return socket, err
	}
	config := d.TLS.Clone()
	config.ServerName, _, _ = net.SplitHostPort(address) // it has been dialed, so it splits
	conn := tls.Client(socket, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		socket.Close()
		return nil, fmt.Errorf("TLS with %s: %w", address, err)
	}
	return tlsConn{Conn: conn}, nil
}

func (d Dialer) member(ctx context.Context, network, address string) (net.Conn, error) {
	socket, err := d.Base.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	stopWatch := context.AfterFunc(ctx, func() { socket.Close() })
	conn := tls.Client(socket, d.Secret.config())
	if err = conn.Handshake(); err != nil && !errors.Is(err, errOtherSecret) {
		err = errNoSecret
	} else if err == nil {
		// In TLS 1.3 a client finishes before the server has judged it.
		if _, err = io.ReadFull(conn, make([]byte, len(welcome))); err != nil {
			err = fmt.Errorf("it did not accept the first secret of this server's clusterSecretFile: %w", err)
		}
	}
	if !stopWatch() {
		err = context.Cause(ctx)
	}
	if err != nil {
		socket.Close()
		return nil, fmt.Errorf("cannot agree on the cluster's secret with %s: %w", address, err)
	}
	return tlsConn{conn, true}, nil
}
