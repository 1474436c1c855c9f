package message

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func fromHex(text string) []byte {
	raw, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		panic(err)
	}
	return raw
}

var (
	goldenRecord = Record{
		Topic: []byte("t"), QueueID: 1, Flag: 2, QueueOffset: 3, Position: 4, SysFlag: FlagCompressed,
		BornTime: 5, BornHost: netip.MustParseAddrPort("10.0.0.1:50000"),
		StoreTime: 6, StoreHost: netip.MustParseAddrPort("10.0.0.2:10911"),
		ReconsumeTimes: 7, PreparedPosition: 8,
		Body: []byte("123456789"), BodyCRC: Checksum([]byte("123456789")), Properties: Properties("k\x01v"),
	}
	goldenBytes = fromHex(`00000068 daa320a7 4bf43926 00000001 00000002 0000000000000003 0000000000000004 00000001
		0000000000000005 0a000001 0000c350 0000000000000006 0a000002 00002a9f 00000007 0000000000000008
		00000009 313233343536373839 01 74 0003 6b0176`)
)

// someBytes never draws nil, which would differ from a decoded empty slice.
func someBytes(maxSize int) *rapid.Generator[[]byte] {
	return rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, maxSize), func(b []byte) []byte { return append([]byte{}, b...) })
}

func drawHost(t *rapid.T) netip.AddrPort {
	size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
	ip, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "ip"))
	return netip.AddrPortFrom(ip, rapid.Uint16().Draw(t, "port"))
}

func TestRecordBytes(t *testing.T) {
	if got := goldenRecord.Append(nil); !bytes.Equal(got, goldenBytes) {
		t.Errorf("got  %x\nwant %x", got, goldenBytes)
	}
}

func TestRecordsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.SliceOfN(rapid.Int64(), 10, 10).Draw(t, "numbers")
		want := Record{
			Topic: someBytes(MaxTopicLength).Draw(t, "topic"), Body: someBytes(999).Draw(t, "body"), Properties: someBytes(999).Draw(t, "properties"),
			QueueID: int32(n[0]), QueueOffset: n[1], Position: n[2], Flag: int32(n[3]), SysFlag: int32(n[4]),
			BornTime: n[5], StoreTime: n[6], ReconsumeTimes: int32(n[7]), PreparedPosition: n[8], BodyCRC: uint32(n[9]),
			BornHost: drawHost(t), StoreHost: drawHost(t),
		}
		var got Record
		encoded := want.Append(nil)
		rest, err := got.Decode(append(encoded, "rest"...))
		if err != nil || string(rest) != "rest" || len(encoded) != want.Size() {
			t.Fatalf("%d bytes for a size of %d; rest %q; error %v", len(encoded), want.Size(), rest, err)
		}
		// The hosts decide the IPv6 flags, whatever the producer set.
		want.SysFlag &^= 0x30
		if want.BornHost.Addr().Is6() {
			want.SysFlag |= 0x10
		}
		if want.StoreHost.Addr().Is6() {
			want.SysFlag |= 0x20
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got  %+v\nwant %+v", got, want)
		}
	})
}

func TestARecordWithATwoByteTopicLength(t *testing.T) {
	data := slices.Insert(slices.Clone(goldenBytes), len(goldenBytes)-7, 0)
	data[3], data[7] = data[3]+1, 0xAB
	var got Record
	if _, err := got.Decode(data); err != nil || !reflect.DeepEqual(got, goldenRecord) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDamagedRecordsAreRefused(t *testing.T) {
	for size := range goldenBytes {
		if _, err := new(Record).Decode(goldenBytes[:size]); err == nil {
			t.Errorf("the first %d bytes are accepted", size)
		}
	}
	for part, at := range map[string]int{"size": 3, "magic": 4, "body length": 84} {
		data := slices.Clone(goldenBytes)
		data[at] ^= 0x80
		if _, err := new(Record).Decode(data); err == nil {
			t.Errorf("a wrong %s is accepted", part)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(goldenBytes)
	f.Add((&Record{BornHost: netip.MustParseAddrPort("[::1]:1"), StoreHost: netip.MustParseAddrPort("[::2]:2")}).Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Record
		if _, err := first.Decode(data); err != nil || len(first.Topic) > MaxTopicLength {
			return
		}
		if _, err := second.Decode(first.Append(nil)); err != nil || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v became %+v, %v", first, second, err)
		}
	})
}
