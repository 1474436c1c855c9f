package load

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"time"

	"github.com/apogee-mq/apogee/internal/message"
	"github.com/apogee-mq/apogee/internal/wire"
)

// keyMark ends a unique key until a message's id, in hexadecimal, replaces it.
const keyMark = "################"

// A sendFrame is an encoded send that lacks only its message.
type sendFrame struct {
	header []byte
	keyAt  int
}

// newSendFrame fills in the fields and properties that the Java client does.
func (t *Topic) newSendFrame(queue int, opaque int32) sendFrame {
	properties := message.Properties(nil).
		Add(message.PropUniqueKey, []byte("7F00000100000000"+keyMark)).
		Add(message.PropWait, []byte("true"))
	req := wire.NewRequest(wire.SendV2,
		"a", group, "b", t.name, "c", wire.TemplateTopic, "d", "4", "e", strconv.Itoa(queue), "f", "0",
		"g", strconv.FormatInt(time.Now().UnixMilli(), 10), "h", "0", "i", string(properties),
		"j", "0", "k", "false", "m", "false")
	req.Opaque = opaque
	header := req.AppendHeader(nil, bodySize)
	return sendFrame{header, bytes.Index(header, []byte(keyMark))}
}

func (f sendFrame) appendWith(dst []byte, id uint64) []byte {
	start := len(dst)
	dst = appendBody(append(dst, f.header...), id)
	var raw [idSize]byte
	binary.BigEndian.PutUint64(raw[:], id)
	hex.Encode(dst[start+f.keyAt:], raw[:])
	return dst
}
