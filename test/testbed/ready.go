package testbed

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/apogee-mq/apogee/internal/remoting"
	"github.com/apogee-mq/apogee/internal/wire"
)

const (
	readyTimeout = 2 * time.Minute
	probeTimeout = 2 * time.Second
	probePeriod  = 20 * time.Millisecond
)

// WaitReady waits until a name server answers, or until a broker answers and
// is listed by each of its name servers that is running; a paused name server
// holds it up. It fails at once if the server exits, and after two minutes.
func (p *Process) WaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	for {
		if err := p.Err(); err != nil {
			return err
		}
		obstacle := p.probe(ctx)
		if obstacle == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return p.withLog(fmt.Errorf("is not ready (%w): %w", obstacle, ctx.Err()))
		case <-time.After(probePeriod):
		}
	}
}

func (p *Process) probe(ctx context.Context) error {
	// A broker refuses this request, which shows just as well that it is serving.
	if _, err := askClusterInfo(ctx, p.Addr()); err != nil {
		return err
	}
	for _, nameServer := range p.nameServers {
		if nameServer.running() == nil {
			continue
		}
		info, err := askClusterInfo(ctx, nameServer.Addr())
		if err != nil {
			return err
		}
		if !bytes.Contains(info, []byte(strconv.Quote(p.Addr()))) {
			return fmt.Errorf("%s does not list it", nameServer)
		}
	}
	return nil
}

func askClusterInfo(ctx context.Context, addr string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := remoting.Dial(ctx, new(net.Dialer), addr, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	resp, err := conn.Call(ctx, wire.NewRequest(wire.GetClusterInfo))
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}
