//go:build faults

package faults

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/apogee-mq/apogee/test/faults/simnet"
)

// The replication protocol, as internal/replica/link.go draws it.
const (
	linkPreamble = "APOGEE REPLICA\r\n"
	headerSize   = 21

	droppedFrame, helloFrame, welcomeFrame, dataFrame, confirmFrame = 0, 1, 2, 8, 9
)

type frame struct {
	kind             byte
	position, commit uint64
	payload          []byte
}

func (f frame) encode() []byte {
	be := binary.BigEndian
	return append(be.AppendUint64(be.AppendUint64(be.AppendUint32([]byte{f.kind}, uint32(len(f.payload))), f.position), f.commit), f.payload...)
}

// link is a replication link as a tap sees it.
type link struct{ slave, master netip.Addr }

// tapLinks shows see each frame of the links that are made from now on. It may change
// the frame, and return one for the frame's sender.
func (l *lab) tapLinks(see func(link, *frame) (answer *frame)) {
	l.network.SetTap(func(client, server netip.AddrPort) (toServer, toClient simnet.Filter) {
		if server.Port() != replicationPort {
			return nil, nil
		}
		onLink := func(f *frame) *frame { return see(link{client.Addr(), server.Addr()}, f) }
		return frameFilter(onLink), frameFilter(onLink)
	})
}

func frameFilter(see func(*frame) *frame) simnet.Filter {
	var pending []byte
	return func(sent []byte) (forward, back []byte) {
		if bytes.Equal(sent, []byte(linkPreamble)) {
			return sent, nil
		}
		be := binary.BigEndian
		for pending = append(pending, sent...); len(pending) >= headerSize; {
			size := headerSize + int(be.Uint32(pending[1:]))
			if len(pending) < size {
				break
			}
			f := frame{pending[0], be.Uint64(pending[5:]), be.Uint64(pending[13:]), slices.Clone(pending[headerSize:size])}
			if answer := see(&f); answer != nil {
				back = append(back, answer.encode()...)
			}
			if pending = pending[size:]; f.kind != droppedFrame {
				forward = append(forward, f.encode()...)
			}
		}
		return forward, back
	}
}

// relink has the slaves make new links, for a tap to see.
func (l *lab) relink() {
	for _, m := range l.brokers {
		l.network.Reset(m.ip)
	}
	l.settle()
}
