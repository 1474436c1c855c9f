package client

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/apogee-mq/apogee/internal/message"
)

// The values of a record's message.FlagCodec bits.
const (
	codecUnnamed = 0 // zlib, from clients that know no other
	codecLZ4     = 0x100
	codecZstd    = 0x200
	codecZlib    = 0x300
)

// maxInflatedSize keeps one small message from taking all of a reader's memory.
const maxInflatedSize = 64 << 20

func decompress(body []byte, sysFlag int32) (_ []byte, err error) {
	if sysFlag&message.FlagCompressed == 0 {
		return body, nil
	}
	var inflater io.Reader
	switch codec := sysFlag & message.FlagCodec; codec {
	case codecUnnamed, codecZlib:
		if inflater, err = zlib.NewReader(bytes.NewReader(body)); err != nil {
			return nil, err
		}
	case codecLZ4:
		inflater = lz4.NewReader(bytes.NewReader(body))
	case codecZstd:
		decoder, err := zstd.NewReader(bytes.NewReader(body), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxInflatedSize))
		if err != nil {
			return nil, err
		}
		defer decoder.Close()
		inflater = decoder
	default:
		return nil, fmt.Errorf("codec %#x is unknown", codec)
	}
	plain, err := io.ReadAll(io.LimitReader(inflater, maxInflatedSize+1))
	if len(plain) > maxInflatedSize {
		return nil, fmt.Errorf("it inflates to more than %d bytes", maxInflatedSize)
	}
	return plain, err
}
