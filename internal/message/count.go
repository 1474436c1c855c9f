package message

import "encoding/binary"

// CountRecords returns how many records data holds, going by their sizes alone.
func CountRecords(data []byte) (count int) {
	for len(data) >= fixedSize {
		size := int64(binary.BigEndian.Uint32(data))
		if size < fixedSize || size > int64(len(data)) {
			break
		}
		data, count = data[size:], count+1
	}
	return count
}
