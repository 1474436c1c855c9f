package message

import (
	"encoding/binary"
	"errors"
)

// BatchItem is one message in the body of a batch send:
//
//	i32 size | i32 0 | i32 0 | i32 flag | i32 n, body | i16 n, properties
type BatchItem struct {
	Flag       int32
	Body       []byte
	Properties Properties
}

const batchItemFixedSize = 22

var errBatch = errors.New("malformed batch")

// Append appends the encoded item.
func (b *BatchItem) Append(dst []byte) []byte {
	be := binary.BigEndian
	dst = be.AppendUint32(dst, uint32(batchItemFixedSize+len(b.Body)+len(b.Properties)))
	dst = be.AppendUint64(dst, 0)
	dst = be.AppendUint32(dst, uint32(b.Flag))
	dst = append(be.AppendUint32(dst, uint32(len(b.Body))), b.Body...)
	return append(be.AppendUint16(dst, uint16(len(b.Properties))), b.Properties...)
}

// Decode sets b from the item that data starts with, and returns the rest.
func (b *BatchItem) Decode(data []byte) (rest []byte, err error) {
	in := reader{data: data}
	in.bytes(12) // stock does not check the size, so some client may get it wrong
	b.Flag = in.int32()
	b.Body = in.bytes(int(in.int32()))
	b.Properties = in.bytes(in.uint16())
	if in.failed {
		return nil, errBatch
	}
	return in.data, nil
}
