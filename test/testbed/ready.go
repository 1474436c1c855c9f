package testbed

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"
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
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(probeTimeout))
	const header = `{"code":106,"language":"GO","version":513,"opaque":1,"flag":0}`
	frame := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(header)))
	if _, err := conn.Write(append(frame, header...)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(conn, int64(size)))
}
