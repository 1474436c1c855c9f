package client

import (
	"bytes"
	"compress/zlib"
	"io"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/apogee-mq/apogee/internal/message"
)

func compress(t *testing.T, codec int32, plain []byte) []byte {
	var body bytes.Buffer
	var w io.WriteCloser
	switch codec {
	case codecLZ4:
		w = lz4.NewWriter(&body)
	case codecZstd:
		w, _ = zstd.NewWriter(&body)
	default:
		w, _ = zlib.NewWriterLevel(&body, zlib.BestSpeed)
	}
	if _, err := w.Write(plain); err != nil || w.Close() != nil {
		t.Fatal("cannot compress", err)
	}
	return body.Bytes()
}

func TestDecompress(t *testing.T) {
	plain, huge := bytes.Repeat([]byte("hello "), 1000), make([]byte, maxInflatedSize+1)
	for _, codec := range []int32{codecUnnamed, codecZlib, codecLZ4, codecZstd} {
		flag, body := message.FlagCompressed|codec, compress(t, codec, plain)
		if got, err := decompress(body, flag); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("codec %#x: got %d bytes, %v", codec, len(got), err)
		}
		for name, bad := range map[string][]byte{"cut": body[:len(body)/2], "plain": plain, "huge": compress(t, codec, huge)} {
			if _, err := decompress(bad, flag); err == nil {
				t.Errorf("codec %#x: a %s body is accepted", codec, name)
			}
		}
	}
	if _, err := decompress(plain, message.FlagCompressed|0x700); err == nil {
		t.Error("an unknown codec is accepted")
	}
}
