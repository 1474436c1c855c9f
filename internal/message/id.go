package message

import (
	"crypto/rand"
	"encoding/binary"
	"net/netip"
	"sync/atomic"
	"time"
)

// AppendOffsetID appends a record's offset message id: its store host and log
// position, in hexadecimal.
func AppendOffsetID(dst []byte, storeHost netip.AddrPort, position int64) []byte {
	var raw [28]byte
	return appendHex(dst, binary.BigEndian.AppendUint64(appendHost(raw[:0], storeHost), uint64(position)))
}

var (
	uniqueKeyPrefix  = func() (p [10]byte) { rand.Read(p[:]); return p }()
	uniqueKeyCounter atomic.Uint32
)

// AppendUniqueKey appends a new value for PropUniqueKey. Its layout is stock's,
// because tools read the time back out of it to bound a lookup:
//
//	10 bytes that name the process | u32 ms into the local month | u16 counter
func AppendUniqueKey(dst []byte, now time.Time) []byte {
	month := time.Date(now.Year(), now.Month(), 1, 0, 0, 0, 0, now.Location())
	var raw [16]byte
	copy(raw[:], uniqueKeyPrefix[:])
	binary.BigEndian.PutUint32(raw[10:], uint32(now.Sub(month).Milliseconds()))
	binary.BigEndian.PutUint16(raw[14:], uint16(uniqueKeyCounter.Add(1)))
	return appendHex(dst, raw[:])
}

// appendHex writes upper case, which encoding/hex cannot.
func appendHex(dst, raw []byte) []byte {
	const digits = "0123456789ABCDEF"
	for _, b := range raw {
		dst = append(dst, digits[b>>4], digits[b&15])
	}
	return dst
}
